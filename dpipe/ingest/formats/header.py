"""Finding the header among the first rows of a sheet or a text file."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import median

from dpipe.errors import InputError
from dpipe.ingest.formats.table import Request, check_width, empty_table, shown
from dpipe.space import numbers
from dpipe.space.times import dates
from dpipe.space.values import MISSING, SPACES, fold

Row = Sequence[str]

TOP_ROWS = 500
MOST_TITLE_ROWS = 50
# A possible title is compared with this many of the rows that follow it.
COMPARED_ROWS = 3
# A cell of only these counts as empty. Saving a file again with another separator leaves such cells.
FILLER = f"{SPACES},;"


@dataclass(frozen=True)
class Header:
    names: list[str]  # "" where a column has none
    places: list[int]  # the positions of the columns that hold anything
    start: int  # the first row below it
    is_given: bool  # False if the table has no header, so that the names are made up
    notes: tuple[str, ...]


def find_header(top: Sequence[Row], request: Request) -> Header:
    check_width(request.where, max(map(filled, top), default=0))
    rows = {number: [cell.strip(FILLER) for cell in row] for number, row in enumerate(top) if filled(row)}
    if not rows:
        raise empty_table(request.where)
    first = next(iter(rows))
    notes = []
    if request.reading.header is None:
        at = _first_below_titles(rows)
        at = _with_expected_names(rows, at, request.names)
        is_given = not _is_data(rows, at, request.names)
        if at != first:
            notes.append(
                f"{request.where}: the table is read from row {at + 1}, below {shown(rows[first])}. "
                "If that is wrong, give the header's row with --header."
            )
        if not is_given:
            notes.append(
                f"{request.where} starts with values, so its columns are called column1, column2 and so on. "
                f"If row {at + 1} is a header, give --header {at + 1}."
            )
    else:
        at = max(request.reading.header - 1, 0)
        is_given = request.reading.header > 0
        if is_given and at not in rows:
            raise InputError(f"{request.where} has nothing in row {at + 1}. Check --header.")
    below = [row for number, row in rows.items() if number >= at + is_given]
    header = rows[at] if is_given else []
    places = sorted({place for row in [header, *below] for place, cell in enumerate(row) if cell})
    if is_given:
        names = [header[place] if place < len(header) else "" for place in places]
    else:
        names = [f"column{place + 1}" for place in places]
    return Header(names, places, at + is_given, is_given, tuple(notes))


def filled(row: Row) -> int:
    """Count the cells that hold anything."""
    return sum(bool(cell.strip(FILLER)) for cell in row)


def is_value(cell: str) -> bool:
    """Tell whether a cell is a number, a date or a missing value, and so is unlikely to be a name."""
    return cell.lower() in MISSING or numbers.readings(cell) is not None or bool(dates.readings(cell))


def _first_below_titles(rows: dict[int, list[str]]) -> int:
    """Find the first row that is not a title. A title has fewer cells and names than the header."""
    numbered = list(rows)
    usual = median(map(filled, rows.values()))
    for index, at in enumerate(numbered[:MOST_TITLE_ROWS]):
        row = rows[at]
        following = numbered[index + 1 : index + 1 + COMPARED_ROWS]
        # pandas leaves the first name empty, above its index.
        own = filled(row) + (not row[0] and filled(row) > 1)
        has_better_row = any(
            filled(rows[r]) > own and _count_names(rows, r) > max(own, _count_names(rows, at))
            for r in following
        )
        if not (has_better_row or 2 * own <= usual or _labels_column_groups(rows, at, following)):
            return at
    return numbered[0]


def _labels_column_groups(rows: dict[int, list[str]], at: int, below: Sequence[int]) -> bool:
    """Tell whether a row repeats its labels above a row of distinct names, which is above values."""
    cells = [cell for cell in rows[at] if cell]
    if len(below) < 2 or len(set(cells)) == len(cells):
        return False
    names, first = (rows[number] for number in below[:2])
    has_values = any(cell and is_value(cell) for cell in first)
    return has_values and len(cells) <= _count_names(rows, below[0]) == len(set(names) - {""})


def _with_expected_names(rows: dict[int, list[str]], at: int, expected: Sequence[str]) -> int:
    """Return `at`, unless only a later row of names holds any of the expected names."""
    known = set(map(fold, expected))
    for number in [number for number in rows if number >= at][:MOST_TITLE_ROWS] if known else ():
        has_one = not known.isdisjoint(map(fold, rows[number]))
        if has_one and (number == at or _count_names(rows, number) == filled(rows[number])):
            return number
    return at


def _count_names(rows: dict[int, list[str]], at: int) -> int:
    """Count the cells that could name a column: those that are not values and do not recur below."""
    return sum(not is_value(cell) and not _recurs(rows, at, place) for place, cell in enumerate(rows[at]))


def _recurs(rows: dict[int, list[str]], at: int, place: int) -> bool:
    header = rows[at]
    cell = rows[at][place : place + 1]
    return any(
        row[place : place + 1] == cell and row != header for number, row in rows.items() if number > at
    )


def _is_data(rows: dict[int, list[str]], at: int, expected: Sequence[str]) -> bool:
    """Tell whether a row is data. Numbers in order, such as years or wavelengths, may be names."""
    cells = [cell for cell in rows[at] if cell]
    known = set(map(fold, expected))
    if 2 * sum(fold(cell) in known for cell in cells) >= len(cells) or 2 * _count_names(rows, at) >= len(
        cells
    ):
        return False
    read = (numbers.as_number(cell) if numbers.is_plain(cell) else dates.as_moment(cell) for cell in cells)
    series = [value for value in read if value is not None]
    steps = {(left < right) - (left > right) for left, right in pairwise(series)}
    is_ordered = len(series) > 2 and steps in ({1}, {-1})
    words = [place for place, cell in enumerate(rows[at]) if not is_value(cell)]
    return not is_ordered or any(_recurs(rows, at, place) for place in words)

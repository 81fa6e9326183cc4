"""Workbooks. A sheet is read whole, as its format demands, and its cells become text as in a CSV file."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import pyarrow as pa
import python_calamine as calamine

from dpipe.errors import InputError
from dpipe.ingest.blocks import piece_rows
from dpipe.ingest.formats.body import body
from dpipe.ingest.formats.header import MOST_TITLE_ROWS, TOP_ROWS, Header, Row, find_header
from dpipe.ingest.formats.table import UNSAVED_FORMULAS, Arrays, Marks, Note, Request, Table, empty_table
from dpipe.ingest.formats.xlsx import Outline, cell_name, is_xlsx, outline_of
from dpipe.location import Location
from dpipe.messages import listed
from dpipe.space.values import fold, rename, spell
from dpipe_storage.backends.files import Stat

MOST_WORKBOOK_BYTES = 200_000_000
# A sheet with less than this share of the largest one's cells is taken for notes.
NOTES_SHARE = 0.1
# A sheet may span this many cells, or as many as a file of its size could fill.
FREE_CELLS = 2_000_000
MOST_CELLS_PER_BYTE = 20

_typed_number = re.compile(r"[0-9],[0-9]|[0-9]\.[0-9]{3}(?![0-9])").search
_like_thousands = re.compile(r"-?[0-9]{1,3}\.[0-9]{3}").fullmatch


@dataclass(frozen=True)
class _Sheet:
    name: str
    top: Sequence[Row]
    rows: int
    cells: int
    left: int  # the first column that holds anything
    has_typed_numbers: bool
    outline: Outline


def open_workbook(location: Location, request: Request) -> Table:
    stat = location.stat()
    if stat.size > MOST_WORKBOOK_BYTES:
        raise InputError(
            f"{request.where} is larger than {MOST_WORKBOOK_BYTES // 10**6} MB. Save its table as CSV or "
            "Parquet."
        )
    try:
        sheets = _candidate_sheets(location, request.where, request.reading.sheet, stat)
    except (calamine.CalamineError, BadZipFile) as error:
        if "Cell limit" in str(error):
            raise _too_sparse(request.where, "a sheet reaches far beyond its table") from error
        raise InputError(
            f"{request.where} cannot be read as a workbook: {str(error).rstrip('.')}. Check that it is "
            "whole, has no password, and is not a text file under another name."
        ) from error
    sheet = _choose(sheets, request)
    header = find_header(sheet.top, request)

    def pieces(note: Note) -> Iterator[Arrays]:
        if request.reading.sheet is None and len(sheets) > 1:
            note(f"{request.where}: the sheet {sheet.name!r} is read. To read another, give --sheet.")
        if sheet.outline.summaries:
            note(f"{request.where}: rows whose formulas sum up the column above them are skipped.")
        return body(lambda _: _pieces(location, sheet, header), header, request, note)

    unreadable = {
        index: UNSAVED_FORMULAS
        for index, place in enumerate(header.places)
        if sheet.outline.unsaved.get(sheet.left + place, -1) >= header.start
    }
    marks: Marks = "unknown" if sheet.has_typed_numbers else "native"
    return Table(header.names, pieces, lambda: sheet.rows, marks, unreadable)


@lru_cache(maxsize=4)
def _candidate_sheets(location: Location, where: str, named: str | None, state: Stat) -> list[_Sheet]:
    """Return the named sheet. Without a name, return the visible sheets with data, or else the hidden."""
    with location.on_disk() as path, calamine.CalamineWorkbook.from_path(path) as book:
        found = [about for about in book.sheets_metadata if about.typ == calamine.SheetTypeEnum.WorkSheet]
        names = [about.name for about in found]
        if named is not None:
            if (name := rename([named], names)[0]) not in names:
                raise InputError(f"{where} has no sheet {name!r}. Give --sheet one of {listed(names, 20)}.")
            return _read_tops(path, where, book, [name])
        visible = [about.name for about in found if about.visible == calamine.SheetVisibleEnum.Visible]
        return _read_tops(path, where, book, visible) or _read_tops(path, where, book, names)


def _read_tops(path: Path, where: str, book: calamine.CalamineWorkbook, names: Sequence[str]) -> list[_Sheet]:
    sheets = []
    for name in names:
        outline = outline_of(path, name) if is_xlsx(path) else Outline()
        _check_extent(path, where, name, outline.last_row, outline.last_column)
        sheet = book.get_sheet_by_name(name)
        if sheet.start is None or sheet.end is None:
            continue
        _check_extent(path, where, name, *sheet.end)
        top = [list(map(_spelled, row)) for row in islice(_rows(sheet), TOP_ROWS)]
        typed = any(
            isinstance(cell, str) and _typed_number(cell) for row in sheet.iter_rows() for cell in row
        )
        sheets.append(
            _Sheet(name, top, sheet.height, sheet.height * sheet.width, sheet.start[1], typed, outline)
        )
    return sheets


def _check_extent(path: Path, where: str, sheet: str, last_row: int, last_column: int) -> None:
    """Refuse a huge and nearly empty sheet, because calamine would hold even its empty cells in memory."""
    if (last_row + 1) * (last_column + 1) > max(FREE_CELLS, MOST_CELLS_PER_BYTE * path.stat().st_size):
        raise _too_sparse(
            where, f"the sheet {sheet!r} is nearly empty up to {cell_name(last_row, last_column)}"
        )


def _too_sparse(where: str, cause: str) -> InputError:
    return InputError(
        f"{where} would take too much memory: {cause}. Delete the rows and columns beyond the table, which "
        "may hold a stray space. Or name another sheet with --sheet."
    )


def _choose(sheets: list[_Sheet], request: Request) -> _Sheet:
    if not sheets:
        raise empty_table(request.where)
    wanted = set(map(fold, request.names))

    def most_wanted(sheet: _Sheet) -> int:
        return max(len(wanted.intersection(map(fold, row))) for row in sheet.top[:MOST_TITLE_ROWS])

    best = max(map(most_wanted, sheets))
    likely = [sheet for sheet in sheets if most_wanted(sheet) == best]
    likely = [sheet for sheet in likely if sheet.cells >= NOTES_SHARE * max(each.cells for each in likely)]
    if len(likely) > 1:
        raise InputError(
            f"{request.where} has tables in the sheets {listed([sheet.name for sheet in likely], 20)}. "
            "Say which to read with --sheet."
        )
    return likely[0]


def _rows(sheet: Any) -> Iterator[list[object]]:
    """Yield a sheet's rows. A cell that is merged downwards is repeated in each of its rows."""
    left = sheet.start[1]
    merged: dict[int, list[tuple[int, int]]] = {}
    for (first, column), (last, last_column) in sheet.merged_cell_ranges or ():
        if column == last_column:
            merged.setdefault(first, []).append((column - left, last))
    spans: list[tuple[int, int, object]] = []
    for number, row in enumerate(sheet.iter_rows()):
        spans += [
            (column, last, row[column]) for column, last in merged.get(number, ()) if 0 <= column < len(row)
        ]
        spans = [span for span in spans if span[1] >= number]
        for column, _, value in spans:
            row[column] = value
        yield row


def _pieces(location: Location, sheet: _Sheet, header: Header) -> Iterator[Arrays]:
    def cells(column: Sequence[object]) -> pa.Array:
        texts = (_spelled(cell, sheet.has_typed_numbers) or None for cell in column)
        return pa.array(texts, pa.string(), size=len(column))

    with location.on_disk() as path, calamine.CalamineWorkbook.from_path(path) as book:
        numbered = islice(enumerate(_rows(book.get_sheet_by_name(sheet.name))), header.start, None)
        rows = (row for number, row in numbered if number not in sheet.outline.summaries)
        while piece := list(islice(rows, piece_rows(len(header.places)))):
            columns = list(zip(*piece, strict=True))
            yield [cells(columns[place]) for place in header.places]


def _spelled(cell: object, beside_typed_numbers: bool = False) -> str:
    if isinstance(cell, str):
        return cell
    if not isinstance(cell, float):
        return spell(cell)
    text = repr(cell).removesuffix(".0")
    # A fourth decimal keeps the number 1.234 from being read as thousands.
    return text + "0" if beside_typed_numbers and _like_thousands(text) else text

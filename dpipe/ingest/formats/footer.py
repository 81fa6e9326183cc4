"""Deciding whether a table's last rows are a footer. A row that only looks like one is kept.

A row of totals or means must agree with the numbers above it. A remark must be text that is unlike anything
in its column.
"""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from enum import IntEnum
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dpipe.ingest.columns import matches, read_moments, read_numbers, trimmed
from dpipe.ingest.formats.header import FILLER, Row, filled, is_value
from dpipe.ingest.formats.table import Arrays, shown
from dpipe.space import numbers
from dpipe.space.points import Floats
from dpipe.space.values import MISSING, fold
from dpipe_storage.experiences.contents import Notation

FOOTER_ROWS = 12
# With fewer numbers above it, a cell may equal their mean or median by chance.
LEAST_NUMBERS = 5
# A value that fills over this share of its column may also equal a statistic by chance.
COMMON_SHARE = 0.1
# A mean may be rounded by at most this share of a standard deviation.
MEAN_ROUNDING = 0.05
# A row with no label and no sum must hold this many statistics to be a footer.
LEAST_UNLABELLED = 3

Statistic = Literal["sum", "mean", "median", "count", "positives", "min", "max", "deviation"]
TOTALS = frozenset({"total", "totals", "grand total", "subtotal", "sum", "summe", "gesamt"})
SUMMARIES: dict[str, Statistic] = {
    **dict.fromkeys(TOTALS, "sum"),
    **dict.fromkeys(("average", "avg", "mean"), "mean"),
    **dict.fromkeys(("min", "minimum"), "min"),
    **dict.fromkeys(("max", "maximum"), "max"),
    **dict.fromkeys(("sd", "std", "stdev", "standard deviation"), "deviation"),
    "median": "median",
    "count": "count",
}
# How notes begin, and what databases and printers end a table with.
_NOTE = r"(?:(?:source|note|notes|legend|key|generated|exported|updated):|[#*†©] ?\w+ ).*|\(?[0-9]+ rows.*"
_is_note = re.compile(_NOTE, re.IGNORECASE).fullmatch


class _Proof(IntEnum):
    NONE = 0
    FITS = 1  # it can belong to a footer that another row proves
    PROVEN = 2


def footer_note(where: str, rows: Sequence[Row]) -> str:
    last = "row is" if len(rows) == 1 else f"{len(rows)} rows are"
    return f"{where}: its last {last} left out as totals or notes, from {shown(rows[0])}."


def is_total(row: Row) -> bool:
    """Tell whether the row's only word is a label such as "Total"."""
    return _statistic(row) == "sum"


def is_summary(row: Row) -> bool:
    """Tell whether the row's only word names a statistic, such as "Total" or "Mean"."""
    return _statistic(row) is not None


def is_remark(row: Row) -> bool:
    """Tell whether the row begins like a note, or holds one sentence and nothing else."""
    cell = next((cell.strip(FILLER) for cell in row if cell.strip(FILLER)), "")
    return bool(_is_note(cell)) or (filled(row) == 1 and len(cell.split()) > 2 and not is_value(cell))


def footer_start(
    rows: Sequence[Row], follows_gap: Sequence[bool], above: Callable[[], Iterable[Arrays]]
) -> int:
    """Find where the footer starts among a table's last `rows`. `above` reads the earlier rows again."""
    first = len(rows)
    while first and _may_be_footer(rows[first - 1], any(follows_gap[:first])):
        first -= 1
    if not any(map(filled, rows[first:])):
        return len(rows)
    columns = {
        place: _Column(cells) for place, cells in enumerate(zip(*rows[first:], strict=True)) if any(cells)
    }
    for arrays in above():
        for place, column in columns.items():
            column.add(arrays[place])
    for start, row in enumerate(rows):
        if start >= first and _is_footer(rows[start:], follows_gap[start], columns):
            return start
        for place, column in columns.items():
            column.add(pa.array([row[place]]))
    return len(rows)


def _words(row: Row) -> list[str]:
    return [cell for cell in (cell.strip(FILLER) for cell in row) if not is_value(cell)]


def _statistic(row: Row) -> Statistic | None:
    words = _words(row)
    return SUMMARIES.get(fold(words[0]).rstrip(":")) if len(words) == 1 else None


def _may_be_footer(row: Row, is_below_gap: bool) -> bool:
    if not (words := _words(row)):
        return is_below_gap or not row[0]
    return is_summary(row) or is_remark(row) or (filled(row) == 1 and " " in words[0])


def _is_footer(rows: Sequence[Row], follows_gap: bool, columns: dict[int, "_Column"]) -> bool:
    rows = [row for row in rows if filled(row)]
    proofs = [_proof(row, follows_gap, columns) for row in rows]
    if not rows or _Proof.NONE in proofs or _Proof.PROVEN not in proofs:
        return False
    is_set_apart = follows_gap and not _words(rows[0]) and filled(rows[0]) >= LEAST_UNLABELLED
    return proofs[0] == _Proof.PROVEN or is_summary(rows[0]) or is_set_apart


def _proof(row: Row, follows_gap: bool, columns: dict[int, "_Column"]) -> _Proof:
    cells = [(columns[place], cell) for place, cell in enumerate(row) if cell.lower() not in MISSING]
    statistic = _statistic(row)
    if _words(row) and not statistic:
        column, cell = cells[0]
        is_unlike_column = not column.holds_words or (follows_gap and len(cell.split()) > column.most_words)
        is_proven = is_remark(row) and (is_unlike_column or (_is_note(cell) and not column.holds_notes))
        return _Proof.PROVEN if is_proven and column.cells else _Proof.FITS
    found = [column.statistics(cell) for column, cell in cells if is_value(cell)]
    if statistic == "sum":
        # A row of totals has averages and ratios too.
        is_summed = any(each.get("sum") for each in found)
        return _Proof.PROVEN if is_summed and 2 * sum(map(bool, found)) >= len(found) else _Proof.NONE
    if statistic:
        is_new_label = not any(cell in column.repeated for column, cell in cells if not is_value(cell))
        if not (is_new_label and found and all(statistic in each for each in found)):
            return _Proof.NONE
        return _Proof.PROVEN if any(each[statistic] for each in found) else _Proof.FITS
    if not all(found):
        return _Proof.NONE
    is_summed = any(
        each.get("sum") and column.has_large_sum for (column, _), each in zip(cells, found, strict=True)
    )
    is_significant = follows_gap and sum(any(each.values()) for each in found) >= LEAST_UNLABELLED
    return _Proof.PROVEN if is_summed or is_significant else _Proof.FITS


class _Column:
    """A running summary of a column, against which the `cells` of a possible footer are tested."""

    def __init__(self, cells: Sequence[str]) -> None:
        self._labels = {cell for cell in cells if not is_value(cell)}
        self._readings = {cell: _readings(cell) for cell in cells}
        self._numbers: dict[Notation, _Numbers] = {}
        for readings in self._readings.values():
            for notation, value in readings.items():
                self._numbers.setdefault(notation, _Numbers({})).ranks[value] = (0, 0)
        self.cells = 0
        self.most_words = 0
        self.holds_words = False
        self.holds_notes = False
        self.repeated: set[str] = set()

    def add(self, column: pa.Array) -> None:
        text = trimmed(column)
        self.cells += pc.not_equal(text, "").true_count
        for notation, gathered in self._numbers.items():
            values, _ = read_numbers(column, notation)
            gathered.add(values[np.isfinite(values)])
        if self._labels and len(text):
            text = text.unique()
            self.most_words = max(self.most_words, pc.max(pc.count_substring(text, " ")).as_py() + 1)
            self.holds_notes |= bool(matches(text, _NOTE).any())
            self.holds_words = self.holds_words or _holds_words(text)
            lower = pc.utf8_lower(text)
            self.repeated |= {cell for cell in self._labels if pc.equal(lower, cell.lower()).true_count}

    @property
    def has_large_sum(self) -> bool:
        """Whether the column's sum is too large to be just one more of its numbers."""
        return any(abs(each.total) > 2 * max(-each.low, each.high) > 0 for each in self._numbers.values())

    def statistics(self, cell: str) -> dict[Statistic, bool]:
        """Return the statistics that the cell equals, each with whether that is unlikely to be chance."""
        found: dict[Statistic, bool] = {}
        for notation, value in self._readings[cell].items():
            if value == self.cells:
                found["count"] = value >= LEAST_NUMBERS
            for statistic, is_significant in self._numbers[notation].statistics(value).items():
                found[statistic] = found.get(statistic, False) or is_significant
        return found


@dataclass
class _Numbers:
    ranks: dict[float, tuple[int, int]]  # how many numbers are below each tested value, and how many equal it
    count: int = 0
    positives: int = 0
    total: float = 0.0
    squares: float = 0.0
    low: float = math.inf
    high: float = -math.inf

    def add(self, values: Floats) -> None:
        self.count += len(values)
        self.positives += int((values > 0).sum())
        with np.errstate(over="ignore"):
            self.total += float(values.sum())
            self.squares += float(np.square(values).sum())
        self.low = float(values.min(initial=self.low))
        self.high = float(values.max(initial=self.high))
        for value, (below, equal) in self.ranks.items():
            self.ranks[value] = (below + int((values < value).sum()), equal + int((values == value).sum()))

    def statistics(self, value: float) -> dict[Statistic, bool]:
        if self.count < 2:
            return {}
        below, equal = self.ranks[value]
        mean = self.total / self.count
        deviation = math.sqrt(max(0.0, self.squares - mean * self.total) / (self.count - 1))
        decimals = max(0, -int(Decimal(repr(value)).normalize().as_tuple().exponent))
        rounding = 0.5 * 10.0**-decimals
        slack = 1e-9 * abs(value)
        near = min(rounding, MEAN_ROUNDING * deviation) + slack
        holds: dict[Statistic, bool] = {
            # The cells above a sum were rounded too.
            "sum": abs(value - self.total) <= rounding * (math.sqrt(self.count) if decimals else 1) + slack,
            "mean": abs(value - mean) <= near,
            "deviation": abs(value - deviation) <= near,
            "median": 2 * max(below, self.count - below - equal) <= self.count,
            "positives": value == self.positives,
            "min": value == self.low,
            "max": value == self.high,
        }
        is_rare = self.count >= LEAST_NUMBERS and equal <= max(1, COMMON_SHARE * self.count)
        is_beyond = not self.low <= value <= self.high
        return {name: is_beyond if name == "sum" else is_rare for name, held in holds.items() if held}


def _readings(cell: str) -> dict[Notation, float]:
    """The table's decimal mark is not known yet, so both are tried."""
    if (found := numbers.readings(cell)) is None:
        return {}
    marked = {Notation(".", unit=found.unit): found.point, Notation(",", unit=found.unit): found.comma}
    return {each: value for each, value in marked.items() if value is not None and math.isfinite(value)}


def _holds_words(text: pa.Array) -> bool:
    text = text.filter(read_numbers(text)[1] & read_moments(text)[1])
    return not all(is_value(cell.as_py()) for cell in text)

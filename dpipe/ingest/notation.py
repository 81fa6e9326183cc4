"""How a table writes its numbers and dates.

A column's own cells come first, then the table's other columns, then what the store's tables agree on. What
none of them settles is left open, and refused only if that column is used.
"""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import timedelta
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from dpipe.ingest.columns import COLUMN_TYPES, as_floats, each_distinct, matches, trimmed
from dpipe.ingest.formats.table import Marks
from dpipe.settings import Reading
from dpipe.space import numbers
from dpipe.space.features.registry import kind_of
from dpipe.space.parts.kinds import kind_of_part
from dpipe.space.schema import Schema
from dpipe.space.times import dates as moments
from dpipe.space.times.dates import EPOCH
from dpipe.space.times.durations import DURATION, SECONDS_IN, duration_seconds
from dpipe.space.times.zones import fixed_zone, written_offset
from dpipe.space.values import spell
from dpipe_storage.experiences.contents import PLAIN, Batch, ColumnType, Notation

# Of each piece's distinct cells, spread over it.
SAMPLED_CELLS = 512
# So many cells of a column are remembered, so that one that comes in every piece counts once.
REMEMBERED_CELLS = 512
# Up to so many values such as 3G and 4G are names, not amounts.
FEW_AMOUNTS = 12
_LIKE_THOUSANDS = r"[+-]?[1-9][0-9]{0,2}\.[0-9]{3}"


@dataclass
class CellEvidence:
    """What a column's text cells suggest."""

    cells: int = 0
    marks: Counter[str] = field(default_factory=Counter)  # cells that only this decimal mark explains
    either: set[str] = field(default_factory=set)  # the marks in cells such as 1,234
    is_grouped: bool = False
    orders: Counter[Any] = field(default_factory=Counter)  # cells that this order explains, if not all do
    units: Counter[str] = field(default_factory=Counter)
    is_spaced: bool = False
    is_large: bool = False
    clocks: int = 0  # cells such as 0:01:30, which may be durations or times of day
    seen: set[str] = field(default_factory=set)

    def add(self, column: pa.Array) -> None:
        if as_floats(column) is not None:
            self._add_plain(column)
            return
        distinct = trimmed(column.unique())
        distinct = distinct.filter(pc.match_substring_regex(distinct, r"\p{Nd}"))
        for text in distinct[:: -(-len(distinct) // SAMPLED_CELLS) or 1].to_pylist():
            if text in self.seen:
                continue
            if len(self.seen) < REMEMBERED_CELLS:
                self.seen.add(text)
            self._add_cell(text)

    def plus(self, other: "CellEvidence") -> "CellEvidence":
        """Join the evidence of two parts of a column. A cell that both remember counts once."""
        twice = CellEvidence()
        for text in self.seen & other.seen:
            twice._add_cell(text)
        return CellEvidence(
            cells=self.cells + other.cells - twice.cells,
            marks=self.marks + other.marks - twice.marks,
            either=self.either | other.either,
            is_grouped=self.is_grouped or other.is_grouped,
            orders=self.orders + other.orders - twice.orders,
            units=self.units + other.units - twice.units,
            is_spaced=self.is_spaced or other.is_spaced,
            is_large=self.is_large or other.is_large,
            clocks=self.clocks + other.clocks - twice.clocks,
            seen=self.seen.union(sorted(other.seen - self.seen)[: REMEMBERED_CELLS - len(self.seen)]),
        )

    def _add_cell(self, text: str) -> None:
        self.cells += 1
        if found := numbers.readings(text):
            self._add_number(text, found)
        elif duration_seconds(text) is not None:
            if moments.readings(text):
                self.clocks += 1
            else:
                self.units[DURATION] += 1
        elif "" not in (orders := moments.readings(text)):
            self.orders.update(orders.keys())

    def _add_plain(self, column: pa.Array) -> None:
        for cells in (column[:32], column):  # a few are usually enough
            if not self.marks["."]:
                fractions = cells.filter(pc.match_substring(cells, "."))
                like_thousands = matches(fractions, _LIKE_THOUSANDS)
                self.marks["."] += int((~like_thousands).sum())
                self.either |= {"."} if like_thousands.any() else set()

    def _add_number(self, text: str, found: numbers.Readings) -> None:
        if found.point is None or found.comma is None:
            self.marks["," if found.point is None else "."] += 1
            self.is_grouped |= "," in text
        elif found.point != found.comma and found.unit == numbers.AT_LEAST:
            # Nobody means ten by 10,000+.
            self.marks["." if "," in text else ","] += 1
            self.is_grouped |= "," in text
        elif found.point != found.comma:
            self.either.add("," if "," in text else ".")
        if found.unit or found.point != 0:
            self.units[found.unit] += 1
            self.is_spaced |= f" {found.unit}" in text or not found.unit.isalpha()
            self.is_large |= (found.point or 0) >= 1000

    @property
    def is_numeric(self) -> bool:
        return 2 * self.units.total() >= self.cells

    @property
    def mark(self) -> Any:
        return _only(+self.marks) if self.is_numeric else ""

    @property
    def order(self) -> Any:
        """The order that explains more cells than any other."""
        ranked = self.orders.most_common(2)
        return ranked[0][0] if ranked and (len(ranked) == 1 or ranked[0][1] > ranked[1][1]) else ""

    @property
    def unit(self) -> str:
        """Beside bare numbers, 12% or 10k could be on either scale."""
        unit = next((unit for unit, _ in self.units.most_common(2) if unit), "")
        if numbers.is_currency(unit):
            return unit
        named = self.units.keys() - {""}
        count = sum(self.units[each] for each in named)
        if self._holds_durations(named, count):
            return DURATION
        if named == {numbers.AT_LEAST}:
            # A few small ones, as in 1, 2, 3+, are ordered words.
            return unit if self.is_numeric and (self.is_large or count > FEW_AMOUNTS) else ""
        is_mixed = len(named) > 1 or (unit == "k" and self.units[""] > 0)
        is_many = count > FEW_AMOUNTS or named >= {"k", "M"}
        if is_mixed and is_many and named <= numbers.MAGNITUDES.keys() and self.is_numeric:
            return numbers.ABBREVIATED
        is_amount = self.is_spaced or self.units[unit] > FEW_AMOUNTS
        return unit if self.is_numeric and is_amount and self.units[unit] >= 0.9 * self.units.total() else ""

    def _holds_durations(self, units: set[str], count: int) -> bool:
        if not units <= SECONDS_IN.keys() or 2 * (count + self.clocks) <= self.cells:
            return False
        is_spelled_out = len(units) > 1 and (count > FEW_AMOUNTS or min(map(len, units)) > 2)
        return DURATION in units or is_spelled_out


@dataclass
class Scan:
    """What a pass over a table, or over some of its rows, shows before anything is written."""

    marks: Marks
    declared: dict[str, Notation]  # by the columns' original types
    evidence: dict[str, CellEvidence] = field(default_factory=dict)  # of the text columns
    types: tuple[ColumnType, ...] = ()
    rows: int = 0  # that were read
    row_bytes: int = 0  # in the first piece
    text_bytes: int = 0  # that a batch takes for these rows, if they are a part of their table

    def declare(self, name: str, own: Notation) -> None:
        if own != PLAIN and (name not in self.declared or len(own.order) > len(self.declared[name].order)):
            self.declared[name] = own

    def add(self, piece: pa.RecordBatch) -> None:
        self.rows += len(piece)
        if not self.types:
            self.types = tuple(COLUMN_TYPES[field.type] for field in piece.schema)
            self.row_bytes = piece.nbytes // max(1, len(piece))
        for name, column in zip(piece.column_names, piece.columns, strict=True):
            if column.type == pa.string():
                self.evidence.setdefault(name, CellEvidence()).add(column)

    def extend(self, later: "Scan") -> None:
        self.rows += later.rows
        self.evidence = {name: own.plus(later.evidence[name]) for name, own in self.evidence.items()}
        for name, own in later.declared.items():
            self.declare(name, own)

    def notations(self, reading: Reading, known: Mapping[str, Notation]) -> dict[str, Notation]:
        """Return the notations of the columns that are not plain."""
        # Among stored durations a bare number is refused, whatever type it comes in.
        found = {name: Notation(unit=DURATION) for name, each in known.items() if each.unit == DURATION}
        found |= _settle(self.evidence, self.marks, reading, known)
        found = {name: each for name, each in found.items() if each != PLAIN}
        for name, own in self.declared.items():
            found[name] = replace(
                found.get(name, PLAIN), zone=own.zone, order=own.order, unreadable=own.unreadable
            )
        return found


def _settle(
    evidence: Mapping[str, CellEvidence], marks: Marks, reading: Reading, known: Mapping[str, Notation]
) -> dict[str, Notation]:
    used = [each for name, each in evidence.items() if name in known or not known]
    mark = _only({each.mark for each in used} - {""})
    order = _only({each.order for each in used} - {"", "clock"})
    found = {}
    for name, each in evidence.items():
        before = known.get(name)
        decimal = "" if marks == "native" else reading.decimal or _decimal(each, mark, before, marks)
        dates = each.order if each.order == "clock" else reading.dates if each.orders else ""
        dates = dates or each.order or (order if order in each.orders else "")
        if not dates and before and (before.dates in each.orders or not each.orders):
            dates = before.dates
        # A stored column keeps its unit, so that a cell in another is refused.
        is_free = before is None or (not before.unit and (each.unit == "%" or numbers.is_currency(each.unit)))
        found[name] = Notation(decimal, dates, each.unit if is_free else before.unit)  # type: ignore[arg-type,union-attr]
    return found


def _decimal(own: CellEvidence, others: str, before: Notation | None, marks: Marks) -> str:
    stored = before.decimal if before else ""
    if own.is_numeric and +own.marks:
        mark = str(own.mark or "?")
    elif not others:
        return stored or ("?" if marks == "suspect" and own.is_numeric else "")
    elif stored in (".", ",") and stored != others:
        return "?"
    elif others == "," != stored and "." in own.either and marks != "suspect":
        return "?"  # one list such as 1,2 must not turn a column's fractions into thousands
    else:
        mark = others
    return "" if mark == "." and not (own.is_grouped or "," in own.either) else mark


def _only(choices: Iterable[Any]) -> Any:
    found = list(choices)
    return found[0] if len(found) == 1 else ""


def agreed(batches: Sequence[Batch]) -> dict[str, Notation]:
    """What the tables that have a column as text agree on, for each column that is not plain."""
    batches = list({(batch.columns, batch.types, batch.notations): batch for batch in batches}.values())
    tables = [dict(batch.notations) for batch in batches]
    found = {}
    texts = [{n for n, kind in zip(b.columns, b.types, strict=True) if kind == "text"} for b in batches]
    for name in dict.fromkeys(name for table in tables for name in table):
        each = [table.get(name, PLAIN) for table, text in zip(tables, texts, strict=True) if name in text]
        if not each:
            continue
        marks = {notation.decimal for notation in each} - {"?"}
        decimal = _only(marks) if len(marks) == 1 else "" if marks == {"", "."} else "?"
        dates, units = ({getattr(n, part) for n in each} - {""} for part in ("dates", "unit"))
        found[name] = Notation(decimal, _only(dates), _only(units))  # type: ignore[arg-type]
    return {name: notation for name, notation in found.items() if notation != PLAIN}


def in_plain_notation(column: pa.Array, notation: Notation) -> pa.Array:
    """Text that reads the same in any table."""

    def rewritten(cell: object) -> object:
        if notation.unit == DURATION:  # as bare numbers they would lose their unit
            return cell
        if (number := numbers.as_number(cell, notation)) is not None:
            return cell if math.isnan(number) else repr(number).removesuffix(".0")
        if not notation.dates or (seconds := moments.as_moment(cell, notation)) is None:
            return cell
        if "" in moments.readings(spell(cell)):
            return cell
        moment = EPOCH + timedelta(seconds=seconds)
        if (offset := written_offset(spell(cell))) is not None:
            return f"{moment} {fixed_zone(offset)}"
        return str(moment.time() if notation.dates == "clock" else moment).removesuffix(" 00:00:00")

    return pa.array(each_distinct(column, rewritten, object), pa.string())


def noted_columns(schema: Schema) -> set[str]:
    """The columns that are read as numbers or dates, so that their notation matters."""
    return {
        *(feature.column for feature in schema.features if kind_of(feature).has_notation),
        *(part.name for part in schema.parts if kind_of_part(part).holds_numbers),
        *filter(None, (schema.time, schema.weight)),
    }

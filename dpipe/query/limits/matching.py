"""Which stored rows meet the conditions of `where`. This imports Arrow and Zarr.

A column is read as the version reads it. One that is no feature is compared as words by = and !=, and as
numbers or dates by a bound, whichever the bound is.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from dpipe.errors import InputError
from dpipe.ingest.blocks import read_stored
from dpipe.ingest.columns import (
    blanked,
    column_or_empty,
    each_distinct,
    notations_of,
    read_moments,
    read_numbers,
)
from dpipe.messages import suggestion
from dpipe.query.limits.conditions import BOUNDS, EQUAL, Condition, Conditions
from dpipe.space.features.feature import Feature
from dpipe.space.features.registry import kind_of
from dpipe.space.numbers import as_number
from dpipe.space.parts.kinds import kind_of_part
from dpipe.space.points import Floats, Mask
from dpipe.space.schema import Schema
from dpipe.space.times.dates import as_moment
from dpipe.space.values import as_word, rename, word_key
from dpipe.space.vocabulary import WordCodes, action_key, are_flags
from dpipe_storage.experiences.contents import PLAIN, Batch, Notation
from dpipe_storage.store import Store

# The zone in which the time column, too, is read.
UNDECLARED_ZONE = "UTC"

# From cells to their numbers, with NaN for any that has none; and which of those are not empty.
ColumnReader = Callable[[pa.Array, Notation], tuple[Floats, Mask]]


def read_matches(
    store: Store, batches: Sequence[Batch], schema: Schema, conditions: Conditions
) -> NDArray[np.uint8]:
    """A bit for each experience, lowest first. The rows are read piece by piece."""
    columns = list(dict.fromkeys(name for batch in batches for name in batch.columns))
    tests = [_test_of(schema, condition, columns) for condition in conditions]
    count = sum(batch.rows for batch in batches)
    bits = np.zeros(-(-count // 8), np.uint8)
    start = 0
    for piece in read_stored(store, batches, 0, count):
        matches = np.logical_and.reduce([test.of_piece(piece) for test in tests])
        packed = np.packbits(np.pad(matches, (start % 8, 0)), bitorder="little")
        bits[start // 8 : start // 8 + len(packed)] |= packed
        start += len(piece)
    for test in tests:
        test.require_comparable()
    return bits


class _CellTest:
    def __init__(self, condition: Condition, missing: tuple[str, ...]) -> None:
        self._condition = condition
        self._missing = missing

    def of_piece(self, piece: pa.RecordBatch) -> Mask:
        name = self._condition.name
        notation = notations_of(piece).get(name, PLAIN)
        cells = column_or_empty(piece, name)
        return self._of_cells(blanked(cells, self._missing, notation), notation)

    def require_comparable(self) -> None:
        """Called after the last piece."""

    def _of_cells(self, cells: pa.Array, notation: Notation) -> Mask:
        raise NotImplementedError


class _WordTest(_CellTest):
    def __init__(self, condition: Condition, missing: tuple[str, ...], key: Callable[[str], str]) -> None:
        super().__init__(condition, missing)
        self._key = key
        self._wanted = {key(as_word(operand)) for operand in condition.operands}

    def _of_cells(self, cells: pa.Array, notation: Notation) -> Mask:
        is_listed = each_distinct(cells, lambda cell: self._key(as_word(cell)) in self._wanted, bool)
        return is_listed if self._condition.comparison == EQUAL else ~is_listed


class _NumberTest(_CellTest):
    """For all that has an order: numbers, dates, flags and ordered words."""

    def __init__(
        self, condition: Condition, missing: tuple[str, ...], read: ColumnReader, operands: list[float]
    ) -> None:
        super().__init__(condition, missing)
        self._read = read
        self._operands = np.array(operands, np.float64)
        self._has_read = False
        self._unreadable: object = None

    def _of_cells(self, cells: pa.Array, notation: Notation) -> Mask:
        numbers, is_text = self._read(cells, notation)
        self._has_read |= not np.isnan(numbers).all()
        if is_text.any():
            self._unreadable = cells[int(is_text.argmax())].as_py()
        # A float32 that was typed as 0.1 is a little more than that.
        with np.errstate(over="ignore"):
            operands = self._operands.astype(np.float32) if cells.type == pa.float32() else self._operands
        comparison = self._condition.comparison
        if comparison in BOUNDS:
            return np.asarray(BOUNDS[comparison](numbers, operands[0]))
        is_listed = np.isin(numbers, operands) | (np.isnan(numbers) & ~is_text & np.isnan(operands).any())
        return np.asarray(is_listed if comparison == EQUAL else ~is_listed)

    def require_comparable(self) -> None:
        if self._unreadable is not None and not self._has_read:
            raise _incomparable(self._condition, f"its cells are like {self._unreadable!r:.60}")


def _test_of(schema: Schema, condition: Condition, columns: list[str]) -> _CellTest:
    [name] = rename([condition.name], columns, schema.aliases)
    if name not in columns:
        raise InputError(f"where names {name!r}, which no stored table has. {suggestion(name, columns)}")
    condition = condition._replace(name=name)
    feature = next((each for each in schema.features if each.name == name), None)
    part = next((each for each in schema.parts if each.name == name), None)
    missing = known.missing if (known := feature or part) else ()
    notation = schema.notations.get(name, PLAIN)
    if feature is not None and not (feature.is_coded or feature.embedding):
        ways = [_as_feature(feature)]
    elif condition.comparison in BOUNDS or name == schema.time or (part and kind_of_part(part).holds_numbers):
        ways = [(as_number, read_numbers, "1234.5"), _as_dates(UNDECLARED_ZONE)]
    elif part is not None and not part.exact:
        return _WordTest(condition, missing, partial(action_key, is_flag=are_flags(part.values)))
    elif feature is not None:
        return _WordTest(condition, missing, WordCodes(feature).key)
    else:
        return _WordTest(condition, missing, str if part or name in (schema.id, schema.group) else word_key)
    for read_one, read_column, _ in ways:
        operands = [_operand(read_one, text, notation) for text in condition.operands]
        if None not in operands:
            return _NumberTest(condition, missing, read_column, [n for n in operands if n is not None])
    raise _incomparable(condition, f"it needs a value such as {' or '.join(way[2] for way in ways)}")


Way = tuple[Callable[[object, Notation], float | None], ColumnReader, str]  # the last is an example


def _as_feature(feature: Feature) -> Way:
    kind = kind_of(feature)
    if kind.name == "date":
        # A date feature's own reader would move a bound that lies beyond the fitted dates.
        return _as_dates(feature.zone)
    read = kind.reader(feature)
    if kind.name == "number":
        return read, read_numbers, kind.example

    def read_each(cells: pa.Array, notation: Notation) -> tuple[Floats, Mask]:
        numbers = each_distinct(cells, lambda cell: read(cell, notation), np.float64)
        return numbers, np.isnan(numbers) & each_distinct(cells, lambda cell: word_key(as_word(cell)), bool)

    return read, read_each, feature.words[-1] if feature.words else kind.example


def _as_dates(zone: str) -> Way:
    return partial(as_moment, zone=zone), partial(read_moments, zone=zone), "2024-01-31"


def _operand(read: Callable[[object, Notation], float | None], text: str, stored: Notation) -> float | None:
    """NaN for an empty cell, and None for what cannot be read, either plainly or as the stored cells are."""
    if not text:
        return math.nan
    numbers = (read(text, notation) for notation in (PLAIN, stored))
    return next((number for number in numbers if number is not None and not math.isnan(number)), None)


def _incomparable(condition: Condition, why: str) -> InputError:
    operands = ", ".join(map(repr, condition.operands[:5]))
    return InputError(f"where cannot compare {condition.name!r} with {operands}: {why}.")

"""Stored rows with the cells that tables of updates fill, in the stored rows' own types and notations."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dpipe.errors import InputError
from dpipe.ingest.blocks import PIECE_BYTES, piece_rows, read_with_numbers
from dpipe.ingest.changes.history import History
from dpipe.ingest.changes.respelling import SheetColumn, unguarded
from dpipe.ingest.columns import notations_of, noted, trimmed, values_of
from dpipe.ingest.notation import noted_columns
from dpipe.ingest.rewrite import read_as_given
from dpipe.space.numbers import as_number, stands_in
from dpipe.space.points import Ints, Mask
from dpipe.space.schema import AMOUNT, Roles, Schema
from dpipe.space.values import FLAGS, MISSING, as_word, spell
from dpipe_storage.experiences.batches import text_starts
from dpipe_storage.experiences.contents import PLAIN, Batch, Notation
from dpipe_storage.experiences.rows import Experiences

_ACTION_TYPES = {"text": pa.string(), "int": pa.int64(), "float": pa.float64(), "bool": pa.bool_()}


@dataclass(frozen=True)
class UpdatedRows:
    piece: pa.RecordBatch
    replaced: Ints  # the experience that each row replaces
    rows: Ints  # the row that changed it, counted through all the sheets
    only_fills: Mask  # whether nothing has changed but parts of the action that were unknown


@dataclass(frozen=True)
class _Cell:
    row: int
    text: str | None  # None if it repeats the stored cell
    type: pa.DataType


@dataclass
class Updater:
    """Applies sheets, which are tables of updates, to a store's rows."""

    history: History
    sheets: Sequence[Batch]
    targets: Ints  # the experience that each of the sheets' rows refers to
    columns: Collection[str]  # those that the sheets may change
    roles: Roles
    schema: Schema
    # For each column outside the action, how many cells have changed, and a description of the first.
    corrected: dict[str, tuple[int, str]] = field(default_factory=dict)
    # For each column in which a cell differs only by rounding, a description of the first.
    rounded: dict[str, str] = field(default_factory=dict)

    def updated_rows(self) -> Iterator[UpdatedRows]:
        """Yield the rows that change, a piece at a time, in the order of the experiences."""
        store = self.history.store
        order = self.targets.argsort(kind="stable")
        ordered = self.targets[order]
        wanted = np.unique(ordered[ordered >= 0])
        row_bytes = max(int(text_starts(store, sheet)[-1]) // sheet.rows for sheet in self.sheets)
        width = max(len(sheet.columns) for sheet in self.sheets)
        step = min(piece_rows(width), 1 + 4 * PIECE_BYTES // (row_bytes + 1))
        for start in range(0, len(wanted), step):
            chunk = wanted[start : start + step]
            first, last = ordered.searchsorted([chunk[0], chunk[-1] + 1])
            pieces = read_with_numbers(store, self.sheets, np.sort(order[first:last]))
            given = [(rows, self._sheet_columns(piece)) for rows, piece in pieces]
            for numbers, stored in read_as_given(store, self.history.batches, chunk):
                if updated := self._update(numbers, stored, given):
                    yield updated

    def place(self, row: int) -> tuple[str, int]:
        """Return the name of the sheet that has a row, and the row's number there."""
        names, numbers = Experiences(self.history.store, self.sheets).source(np.array([row]))
        return names[0], int(numbers[0])

    def _sheet_columns(self, piece: pa.RecordBatch) -> dict[str, SheetColumn]:
        notations = notations_of(piece)
        return {
            name: SheetColumn(
                cells, notations.get(name, PLAIN), name not in self.roles.action and cells.type == pa.string()
            )
            for name, cells in zip(piece.column_names, piece.columns, strict=True)
            if name in self.columns
        }

    def _update(
        self, numbers: Ints, stored: pa.RecordBatch, given: Sequence[tuple[Ints, Mapping[str, SheetColumn]]]
    ) -> UpdatedRows | None:
        notations = notations_of(stored)
        empty = pa.nulls(len(stored), pa.string())
        # Once one table has the action's columns, every later one must have them.
        columns = dict(zip(stored.column_names, stored.columns, strict=True))
        columns |= {name: empty for name in self.roles.action if name not in columns}
        changes = {}
        for name in self.columns:
            sheets = [(rows, sheet[name]) for rows, sheet in given if name in sheet]
            old = columns.get(name, empty)
            if cells := self._changed_cells(name, numbers, old, notations.get(name, PLAIN), sheets):
                changes[name] = cells
                columns[name] = old
        if not changes:
            return None
        places = np.unique([place for cells in changes.values() for place in cells])
        rows = np.zeros(len(stored), np.int64)
        only_fills = np.ones(len(stored), bool)
        updated = {name: column.take(places) for name, column in columns.items()}
        for name, cells in changes.items():
            notation = notations.get(name, PLAIN)
            old = values_of(columns[name])
            for place, cell in cells.items():
                rows[place] = cell.row
                only_fills[place] &= self._is_unknown_action(name, old[place], notation)
            if name not in self.roles.action:
                self._count_corrections(name, cells, old)
            updated[name] = self._with_cells(name, updated[name], [cells.get(p) for p in places], notation)
        piece = noted(pa.record_batch(updated), notations)
        return UpdatedRows(piece, numbers[places], rows[places], only_fills[places])

    def _changed_cells(
        self,
        name: str,
        numbers: Ints,
        stored: pa.Array,
        notation: Notation,
        sheets: Sequence[tuple[Ints, SheetColumn]],
    ) -> dict[int, _Cell]:
        """Return the cells of one column that differ from the stored ones, by their place in `numbers`."""
        own = [np.flatnonzero(np.isin(self.targets[rows], numbers)) for rows, _ in sheets]
        places = [
            numbers.searchsorted(self.targets[rows[at]]) for (rows, _), at in zip(sheets, own, strict=True)
        ]
        is_repeated = np.bincount(np.concatenate([numbers[:0], *places]), minlength=len(numbers)) > 1
        cells = dict[int, _Cell]()
        for (rows, column), at, theirs in zip(sheets, own, places, strict=True):
            typed = column.cells.take(at)
            old = stored.take(theirs)
            differs = pc.not_equal(trimmed(typed), trimmed(old)).to_numpy(False)
            is_filled = pc.not_equal(trimmed(typed), "").to_numpy(False)
            looked_at = np.flatnonzero(is_filled & (differs | is_repeated[theirs]))
            read = cache(partial(self._read, name, column, notation))
            for row, place, value, before in zip(
                rows[at[looked_at]].tolist(),
                theirs[looked_at].tolist(),
                values_of(typed.take(looked_at)),
                values_of(old.take(looked_at)),
                strict=True,
            ):
                try:
                    cell = _Cell(row, read(value, before), typed.type)
                except InputError as error:
                    raise InputError(f"{self._describe(row)}, column {name!r}: {error}") from None
                earlier = cells.setdefault(place, cell)
                if earlier is not cell and as_word(earlier.text) != as_word(cell.text):
                    self._refuse_conflict(name, int(numbers[place]), earlier, cell, before)
        return {place: cell for place, cell in cells.items() if cell.text is not None}

    def _read(
        self, name: str, column: SheetColumn, notation: Notation, value: object, stored: object
    ) -> str | None:
        if not spell(value):
            return None
        if column.repeats(value, stored, notation):
            is_new = column.may_be_rounded and name not in self.rounded
            if is_new and not replace(column, may_be_rounded=False).repeats(value, stored, notation):
                self.rounded[name] = f"{spell(value)[:40]!r} for {spell(stored)[:40]!r}"
            return None
        # An action with few known values may yet turn out to be an amount.
        if not (self._has_notation(name) or (name in self.roles.action and column.notation.decimal == ",")):
            return unguarded(spell(value))
        if (text := column.restated(value, notation)) is None:
            raise InputError(
                f"{spell(value)!r} can be read in two ways. Say which with --decimal or --dates."
            )
        return text

    def _with_cells(
        self, name: str, stored: pa.Array, cells: Sequence[_Cell | None], notation: Notation
    ) -> pa.Array:
        """The column keeps its type if the new cells fit that type, and otherwise becomes text."""
        is_new = pa.array([cell is not None for cell in cells])
        new = [cell for cell in cells if cell is not None]
        kept = pc.if_else(is_new, pa.scalar(None, stored.type), stored)
        if name in self.roles.action and kept.null_count == len(kept):
            # The type of an empty column is an accident, so the known actions decide, or else the sheet.
            part = next((part for part in self.schema.parts if part.name == name), None)
            kept = pa.nulls(len(kept), _ACTION_TYPES[part.value_type] if part else new[0].type)
        texts = [str(cell.text) for cell in new]
        try:
            convert = cache(partial(_converted, kept.type, notation, self._has_notation(name)))
            values = pa.array(list(map(convert, texts)), kept.type)
        except (ValueError, OverflowError):
            values = pa.array(texts, pa.string())
        return pc.replace_with_mask(kept.cast(values.type), is_new, values)

    def _has_notation(self, name: str) -> bool:
        """Tell whether a column is read as numbers or dates."""
        return (
            name in noted_columns(self.schema)
            or self.roles.kinds.get(name) == AMOUNT
            or name in self.roles.bins
        )

    def _is_unknown_action(self, name: str, value: object, notation: Notation) -> bool:
        if name not in self.roles.action:
            return False
        text = spell(value)
        if not text or (text.lower() in MISSING and self._has_notation(name)):
            return True
        return stands_in(value, self.roles.missing_in(name), notation)

    def _count_corrections(self, name: str, cells: Mapping[int, _Cell], stored: Sequence[object]) -> None:
        place, cell = next(iter(cells.items()))
        change = (
            f"{self._describe(cell.row)} changes {spell(stored[place])[:40]!r} to {str(cell.text)[:40]!r}"
        )
        count, first = self.corrected.get(name, (0, change))
        self.corrected[name] = (count + len(cells), first)

    def _refuse_conflict(self, name: str, number: int, first: _Cell, second: _Cell, stored: object) -> None:
        subject = "the same experience"
        if self.roles.id is not None:
            cells = Experiences(self.history.store, self.history.batches).take(np.array([number]))[0]
            subject = f"the id {as_word(cells[self.roles.id])!r}"
        values = [cell.text or spell(stored) for cell in (first, second)]
        raise InputError(
            f"{self._describe(first.row)} and {self._describe(second.row)} both refer to {subject}, but "
            f"give {name!r} as {values[0]!r} and as {values[1]!r}. Delete one of them. Nothing was changed."
        )

    def _describe(self, row: int) -> str:
        return "{}, row {}".format(*self.place(row))


def _converted(kind: pa.DataType, notation: Notation, is_number: bool, text: str) -> object:
    """Return a cell as a value of an Arrow type. Raise ValueError if that would change what it says."""
    if kind == pa.string():
        return text
    if kind == pa.bool_() and text.lower() in FLAGS:
        return bool(FLAGS[text.lower()])
    if kind == pa.int64() and str(int(as_word(text))) == as_word(text):
        return int(as_word(text))
    number = as_number(text, notation) if pa.types.is_floating(kind) else None
    if number is not None and (is_number or as_word(number) == as_word(text)):
        return None if math.isnan(number) else number
    raise ValueError(text)

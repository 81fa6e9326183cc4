"""Reading single experiences by their numbers, from blocks that are kept at hand."""

import math
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from dpipe_storage.backends.files import PrunedError
from dpipe_storage.experiences.batches import Block, read_block
from dpipe_storage.experiences.contents import FLOAT_TYPES, Batch, ColumnType, Notation
from dpipe_storage.experiences.table_list import read_table_list
from dpipe_storage.log import read_state
from dpipe_storage.mapped import Rows
from dpipe_storage.store import Store

# Of all its stores' tables, a process that decides keeps so much at hand for the precedents.
KEPT_BLOCK_BYTES = 1 << 28
# From a cell's text or float64 to its value. Through `str`, a float32 keeps its short spelling.
PARSERS: dict[str, Callable[[Any], object]] = {
    "int": int,
    "bool": "true".__eq__,
    "float32": lambda number: float(str(np.float32(number))),
}

Which = TypeVar("Which")
Found = TypeVar("Found")
_TYPED: dict[ColumnType, Callable[[Any], object]] = {
    "text": str,
    "int": int,
    "bool": lambda cell: cell in (True, "true"),
    "float32": float,
    "float64": float,
}


class BlockRows:
    """A block from which single rows are quick to read."""

    def __init__(self, batch: Batch, block: Block) -> None:
        self._text = block.text.tobytes()
        self._lengths = block.lengths
        self._starts = block.offsets()[:-1].reshape(block.lengths.T.shape).T.astype(np.uint32, order="C")
        self._floats = block.floats
        self.size = len(self._text) + sum(each.nbytes for each in (self._lengths, self._starts, self._floats))
        # A row's cells are read in this order, the floats last.
        typed = sorted(zip(batch.types, batch.columns, strict=True), key=lambda each: each[0] in FLOAT_TYPES)
        self._names = [name for _, name in typed]
        self._columns = dict.fromkeys(batch.columns)
        self._parsed = [(place, PARSERS[kind]) for place, (kind, _) in enumerate(typed) if kind in PARSERS]

    def row(self, row: int) -> dict[str, object]:
        text = self._text
        spans = zip(self._starts[row].tolist(), self._lengths[row].tolist(), strict=True)
        cells: list[Any] = [
            text[start : start + length].decode() if length else None for start, length in spans
        ]
        cells += [None if math.isnan(number) else number for number in self._floats[row].tolist()]
        for place, parse in self._parsed:
            if cells[place] is not None:
                cells[place] = parse(cells[place])
        return self._columns | dict(zip(self._names, cells, strict=True))


class BlockCache:
    """The latest blocks that were read: one at least, and up to `limit` bytes."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self.is_full = False  # whether it has had to drop a block
        # It is replaced and never changed, so threads need no lock.
        self._blocks: dict[tuple[Store, str, int], BlockRows] = {}

    def __reduce__(self) -> tuple[type["BlockCache"], tuple[int]]:
        return BlockCache, (self._limit,)

    def get(self, store: Store, batch: Batch, index: int) -> BlockRows:
        if (found := self._blocks.get((store, batch.folder, index))) is None:
            found = BlockRows(batch, read_block(store, batch, index))
            blocks = self._blocks | {(store, batch.folder, index): found}
            held = sum(each.size for each in blocks.values())
            while held > self._limit and len(blocks) > 1:
                held -= blocks.pop(next(iter(blocks))).size
                self.is_full = True
            self._blocks = blocks
        return found

    def clear(self) -> None:
        self._blocks = {}
        self.is_full = False


_KEPT_BLOCKS = BlockCache(KEPT_BLOCK_BYTES)
drop_kept_blocks = _KEPT_BLOCKS.clear


class Experiences:
    """The rows of some batches, numbered from 0 in the order they were added."""

    def __init__(self, store: Store, batches: Sequence[Batch], *, keep: bool = False) -> None:
        self._blocks = _KEPT_BLOCKS if keep else BlockCache(0)
        self._store = store
        self._batches = tuple(batches)
        self._offsets = np.cumsum([0, *(batch.rows for batch in batches)])
        self._starts = self._offsets.tolist()
        self._source_rows: dict[int, Rows] = {}

    def __len__(self) -> int:
        return int(self._offsets[-1])

    def source(self, experiences: NDArray[np.integer[Any]]) -> tuple[list[str], NDArray[np.int64]]:
        """Return the name of each experience's source, and its data row there, counted from 1."""
        owners, rows = self._locate(experiences)
        names = [self._batches[owner].name for owner in owners.tolist()]
        for owner in set(owners.tolist()):
            if (batch := self._batches[owner]).tables > 1:
                tables = read_table_list(self._store, batch.folder)
                places = np.flatnonzero(owners == owner)
                for place, table in zip(places.tolist(), tables.owners(rows[places]).tolist(), strict=True):
                    names[place] = tables.names[table]
            if batch.partial:
                if owner not in self._source_rows:
                    self._source_rows[owner] = Rows.of_array(self._store, f"{batch.folder}/rows", keep=True)
                rows[owners == owner] = self._source_rows[owner].take(rows[owners == owner])
        return names, rows + 1

    def notations(self, experiences: NDArray[np.integer[Any]]) -> list[dict[str, Notation]]:
        return [dict(self._batches[owner].notations) for owner in self._locate(experiences)[0].tolist()]

    def by_batch(
        self, experiences: NDArray[np.integer[Any]]
    ) -> Iterator[tuple[Batch, NDArray[np.intp], NDArray[np.int64]]]:
        """Yield each batch that holds some of the experiences, their indices, and their rows in it."""
        owners, rows = self._locate(experiences)
        for owner in np.unique(owners).tolist():
            yield self._batches[owner], np.flatnonzero(owners == owner), rows[owners == owner]

    def take(self, experiences: NDArray[np.integer[Any]]) -> list[dict[str, object]]:
        """Return each experience as it was typed, with None for an empty cell."""
        numbers = np.asarray(experiences).tolist()
        # In order, since only the latest block may be at hand.
        rows = {number: self.row(number) for number in sorted(numbers)}
        return [dict(rows[number]) for number in numbers]

    def row(self, experience: int) -> dict[str, object]:
        """Return one experience, as `take` does."""
        owner = bisect_right(self._starts, experience) - 1
        if not 0 <= owner < len(self._batches):
            raise IndexError(f"experiences are numbered from 0 to {len(self) - 1}")
        batch = self._batches[owner]
        row = experience - self._starts[owner]
        index, within = divmod(row, batch.block_rows)
        cells = self._blocks.get(self._store, batch, index).row(within)
        return (
            _as_given(cells, read_table_list(self._store, batch.folder).layout_at(row))
            if batch.tables > 1
            else cells
        )

    def preload(self) -> None:
        """Read as many of the blocks as can be kept at hand, so that no row has to wait for its own."""
        self.source(self._offsets[:-1])
        for batch in self._batches:
            for index in range(math.ceil(batch.rows / batch.block_rows)):
                if self._blocks.is_full:
                    return
                self._blocks.get(self._store, batch, index)

    def _locate(self, experiences: NDArray[np.integer[Any]]) -> tuple[NDArray[np.intp], NDArray[np.int64]]:
        numbers = np.asarray(experiences, np.int64)
        if len(numbers) and not 0 <= numbers.min() <= numbers.max() < len(self):
            raise IndexError(f"experiences are numbered from 0 to {len(self) - 1}")
        owners = self._offsets.searchsorted(numbers, "right") - 1
        return owners, numbers - self._offsets[owners]


class LastingExperiences(Experiences):
    """A store's first experiences. If their batches are rewritten and pruned, it finds them again."""

    _moved: Experiences | None = None

    def source(self, experiences: NDArray[np.integer[Any]]) -> tuple[list[str], NDArray[np.int64]]:
        return self._read(Experiences.source, experiences)

    def row(self, experience: int) -> dict[str, object]:
        return self._read(Experiences.row, experience)

    def _read(self, read: Callable[[Experiences, Which], Found], which: Which) -> Found:
        try:
            return read(self._moved or self, which)
        except PrunedError:
            batches = read_state(self._store).contents.batches
            self._moved = Experiences(self._store, batches, keep=self._blocks is _KEPT_BLOCKS)
            return read(self._moved, which)


def _as_given(row: dict[str, object], table: Batch) -> dict[str, object]:
    """A merged batch has the columns of all its tables, each in a type that holds all their values."""
    given = dict(zip(table.columns, table.types, strict=True))
    return {name: None if row[name] is None else _TYPED[kind](row[name]) for name, kind in given.items()}

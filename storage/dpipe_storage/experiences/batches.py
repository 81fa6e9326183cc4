"""Batches: tables as they came, every column, in compressed Zarr arrays. See docs/reference/store.md.

Rows are kept in blocks. Within a block the text runs column after column, so that a whole column is one
slice of bytes and a single row costs one block.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dpipe_storage.experiences.contents import FLOAT_TYPES, Batch, Notation
from dpipe_storage.mapped import Rows, map_chunk
from dpipe_storage.names import DESCRIPTION
from dpipe_storage.store import Store

BLOCK_CELLS = 1 << 17
BLOCK_BYTES = 1 << 22
MOST_BLOCK_ROWS = 4096
# Of all its stores' tables, a process that decides keeps so much at hand for the precedents.
KEPT_BLOCK_BYTES = 1 << 28


@dataclass(frozen=True)
class Block:
    """Consecutive rows. Float columns are in `floats`, with NaN for empty; the others are UTF-8 text."""

    text: NDArray[np.uint8]
    lengths: NDArray[np.int32]  # rows × text columns, in bytes; an empty cell has none
    floats: NDArray[np.floating[Any]]  # rows × float columns

    def __len__(self) -> int:
        return len(self.lengths)

    def offsets(self) -> NDArray[np.int64]:
        """The cell at (row, column) starts at offsets[column * len(self) + row], and ends at the next."""
        offsets = np.zeros(self.lengths.size + 1, np.int64)
        np.cumsum(self.lengths.T, out=offsets[1:])
        return offsets


def block_rows_for(columns: int, row_bytes: int = 0) -> int:
    return max(1, min(MOST_BLOCK_ROWS, BLOCK_CELLS // columns, BLOCK_BYTES // (row_bytes + 1)))


def read_blocks(store: Store, batch: Batch, first: int, stop: int) -> Iterator[Block]:
    """Read the blocks numbered from `first` up to `stop`, in one request for each array."""
    # Zarr takes a while to import, and a decision does without it.
    from dpipe_storage.arrays import read_array

    return _blocks(store, batch, first, stop, partial(read_array, store))


def read_block(store: Store, batch: Batch, index: int) -> Block:
    """Read one block, without the cost of opening its arrays in Zarr."""

    def read(key: str, rows: slice) -> NDArray[Any]:
        return Rows.of_array(store, key).between(rows.start, rows.stop)

    return next(_blocks(store, batch, index, index + 1, read))


def _blocks(
    store: Store, batch: Batch, first: int, stop: int, read: Callable[[str, slice], NDArray[Any]]
) -> Iterator[Block]:
    def read_rows(name: str, rows: slice) -> NDArray[Any]:
        values = read(f"{batch.folder}/{name}", rows)
        if len(values) != rows.stop - rows.start:
            raise store.damaged(f"{batch.folder}/{name}/{DESCRIPTION}", "does not agree with the log")
        return values

    size = batch.block_rows
    rows = slice(first * size, min(stop * size, batch.rows))
    count = rows.stop - rows.start
    text = np.empty(0, np.uint8)
    lengths = np.empty((count, 0), np.int32)
    floats = np.empty((count, 0))
    starts = [0] * (stop - first + 1)
    if any(kind in FLOAT_TYPES for kind in batch.types):
        floats = read_rows("floats", rows)
    if any(kind not in FLOAT_TYPES for kind in batch.types):
        lengths = read_rows("lengths", rows)
        starts = text_starts(store, batch)[first : stop + 1].tolist()
    if starts[-1] > starts[0]:
        text = read_rows("text", slice(starts[0], starts[-1]))
    for index in range(stop - first):
        own = slice(index * size, (index + 1) * size)
        yield Block(
            text[starts[index] - starts[0] : starts[index + 1] - starts[0]], lengths[own], floats[own]
        )


def text_starts(store: Store, batch: Batch) -> NDArray[np.int64]:
    """Return where each block's text starts, and where the last one's ends."""
    return map_chunk(store, f"{batch.folder}/starts")


class BlockCache:
    """The latest blocks that were read, each with its offsets: one at least, and up to `limit` bytes."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        # It is replaced and never changed, so threads need no lock.
        self._blocks: dict[tuple[Store, str, int], tuple[Block, NDArray[np.int64], int]] = {}

    def __reduce__(self) -> tuple[type["BlockCache"], tuple[int]]:
        return BlockCache, (self._limit,)

    def get(self, store: Store, batch: Batch, index: int) -> tuple[Block, NDArray[np.int64]]:
        if (found := self._blocks.get((store, batch.folder, index))) is None:
            block = read_block(store, batch, index)
            offsets = block.offsets()
            size = sum(array.nbytes for array in (block.text, block.lengths, block.floats, offsets))
            found = (block, offsets, size)
            blocks = self._blocks | {(store, batch.folder, index): found}
            held = sum(size for _, _, size in blocks.values())
            while held > self._limit and len(blocks) > 1:
                held -= blocks.pop(next(iter(blocks)))[2]
            self._blocks = blocks
        return found[:2]


_KEPT_BLOCKS = BlockCache(KEPT_BLOCK_BYTES)


class Experiences:
    """The rows of some batches, numbered from 0 in the order they were added."""

    def __init__(self, store: Store, batches: Sequence[Batch], *, keep: bool = False) -> None:
        self._blocks = _KEPT_BLOCKS if keep else BlockCache(0)
        self._store = store
        self._batches = tuple(batches)
        self._offsets = np.cumsum([0, *(batch.rows for batch in batches)])

    def __len__(self) -> int:
        return int(self._offsets[-1])

    def source(self, experiences: NDArray[np.integer[Any]]) -> tuple[list[str], NDArray[np.int64]]:
        """Return the name of each experience's source, and its data row there, counted from 1."""
        owners, rows = self._locate(experiences)
        for owner in np.unique(owners).tolist():
            if (batch := self._batches[owner]).partial:
                listed = Rows.of_array(self._store, f"{batch.folder}/rows", keep=True)
                rows[owners == owner] = listed.take(rows[owners == owner])
        return [self._batches[owner].name for owner in owners.tolist()], rows + 1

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
        owners, rows = self._locate(experiences)
        taken: list[dict[str, object]] = [{}] * len(rows)
        places = zip(owners.tolist(), rows.tolist(), range(len(rows)), strict=True)
        for owner, row, place in sorted(places):
            batch = self._batches[owner]
            index, within = divmod(row, batch.block_rows)
            block, offsets = self._blocks.get(self._store, batch, index)
            taken[place] = dict(zip(batch.columns, _row(batch, block, offsets, within), strict=True))
        return taken

    def _locate(self, experiences: NDArray[np.integer[Any]]) -> tuple[NDArray[np.intp], NDArray[np.int64]]:
        numbers = np.asarray(experiences, np.int64)
        if len(numbers) and not 0 <= numbers.min() <= numbers.max() < len(self):
            raise IndexError(f"experiences are numbered from 0 to {len(self) - 1}")
        owners = self._offsets.searchsorted(numbers, "right") - 1
        return owners, numbers - self._offsets[owners]


def _row(batch: Batch, block: Block, offsets: NDArray[np.int64], row: int) -> Iterator[object]:
    floats = iter(block.floats[row].tolist())
    spans = zip(offsets[row : -1 : len(block)].tolist(), block.lengths[row].tolist(), strict=True)
    for kind in batch.types:
        if kind in FLOAT_TYPES:
            number = next(floats)
            # Through `str`, a float32 keeps its short spelling.
            if kind == "float32":
                number = float(str(np.float32(number)))
            yield None if math.isnan(number) else number
            continue
        start, length = next(spans)
        text = block.text[start : start + length].tobytes().decode()
        if not text:
            yield None
        elif kind == "int":
            yield int(text)
        else:
            yield text == "true" if kind == "bool" else text

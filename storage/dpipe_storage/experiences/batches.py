"""Batches: tables as they came, every column, in compressed Zarr arrays. See docs/reference/store.md.

Rows are kept in blocks. Within a block the text runs column after column, so that a whole column is one
slice of bytes and a single row costs one block.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dpipe_storage.experiences.contents import FLOAT_TYPES, Batch
from dpipe_storage.mapped import Rows, map_chunk
from dpipe_storage.names import DESCRIPTION
from dpipe_storage.store import Store

BLOCK_CELLS = 1 << 17
BLOCK_BYTES = 1 << 22
MOST_BLOCK_ROWS = 4096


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
    if stop - first == 1:
        return iter([read_block(store, batch, first)])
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
    rows = slice(first * size, min(stop * size, batch.rows + batch.later_rows))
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

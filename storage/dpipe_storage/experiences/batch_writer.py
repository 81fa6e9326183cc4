"""Writing a batch's arrays as its blocks arrive, without knowing how many there will be."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dpipe_storage.arrays import append_rows, create_group, write_array
from dpipe_storage.experiences.batches import Block
from dpipe_storage.store import Store

TEXT_CHUNK_BYTES = 1 << 20
# Zarr compresses the chunks of one write side by side, and each write has a fixed cost.
CHUNKS_IN_A_WRITE = 8


class BatchWriter:
    """Every block but the last must have `block_rows` rows."""

    def __init__(self, store: Store, folder: str, block_rows: int) -> None:
        create_group(store, folder)
        self._store = store
        self._folder = folder
        self._starts = [0]
        self._text = _GrowingArray(store, f"{folder}/text", ("byte",), TEXT_CHUNK_BYTES)
        self._lengths = _GrowingArray(store, f"{folder}/lengths", ("row", "text_column"), block_rows)
        self._floats = _GrowingArray(store, f"{folder}/floats", ("row", "float_column"), block_rows)

    def append(self, block: Block) -> None:
        self._starts.append(self._starts[-1] + len(block.text))
        self._text.append(block.text)
        self._lengths.append(block.lengths)
        self._floats.append(block.floats)

    def finish(self) -> None:
        for array in (self._text, self._lengths, self._floats):
            array.flush(last=True)
        write_array(self._store, f"{self._folder}/starts", np.array(self._starts, np.int64), ("block",))


class _GrowingArray:
    """Writes each chunk once. An array that is given no values is not created."""

    def __init__(self, store: Store, key: str, dimensions: Sequence[str], chunk_rows: int) -> None:
        self._store = store
        self._key = key
        self._dimensions = dimensions
        self._chunk_rows = chunk_rows
        self._exists = False
        self._waiting: list[NDArray[Any]] = []

    def append(self, values: NDArray[Any]) -> None:
        if values.size:
            self._waiting.append(values)
        if sum(map(len, self._waiting)) >= CHUNKS_IN_A_WRITE * self._chunk_rows:
            self.flush(last=False)

    def flush(self, *, last: bool) -> None:
        if not self._waiting:
            return
        values = np.ascontiguousarray(np.concatenate(self._waiting))
        count = len(values) if last else len(values) - len(values) % self._chunk_rows
        self._waiting = [values[count:].copy()] if count < len(values) else []
        if self._exists:
            append_rows(self._store, self._key, values[:count])
            return
        write_array(
            self._store,
            self._key,
            values[:count],
            self._dimensions,
            chunk_rows=self._chunk_rows,
            compress=True,
        )
        self._exists = True

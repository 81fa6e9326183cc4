"""Writing a batch's blocks as they arrive, and describing its arrays once their sizes are known.

Only whole files are written, and the same rows give the same bytes. So several writers may share a batch, and
any of them may run twice.
"""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numcodecs.zstd import compress
from numpy.typing import NDArray

from dpipe_storage.chunks import checksum_of
from dpipe_storage.descriptions import ZSTD_LEVEL, Description, of_array, of_group
from dpipe_storage.experiences.batch_layout import TEXT_CHUNK_BYTES, block_arrays, text_array
from dpipe_storage.experiences.batches import Block
from dpipe_storage.experiences.contents import Batch
from dpipe_storage.names import DESCRIPTION
from dpipe_storage.store import Store

# They are compressed and sent side by side.
CHUNKS_IN_A_WRITE = 8


class BatchWriter:
    """Every block but the batch's last must have `block_rows` rows.

    The writer of a part is given its first row, and where its text lies. Both must begin chunks.
    """

    def __init__(
        self, store: Store, folder: str, block_rows: int, first_row: int = 0, text: range | None = None
    ) -> None:
        self._room = text
        self._ends = [text.start if text else 0]
        self._text = _ChunkWriter(store, f"{folder}/text", TEXT_CHUNK_BYTES, self._ends[0])
        self._lengths = _ChunkWriter(store, f"{folder}/lengths", block_rows, first_row)
        self._floats = _ChunkWriter(store, f"{folder}/floats", block_rows, first_row)

    def append(self, block: Block) -> None:
        self._ends.append(self._ends[-1] + len(block.text))
        self._text.append(block.text)
        self._lengths.append(block.lengths)
        self._floats.append(block.floats)

    def finish(self) -> list[int]:
        """Return where each block's text ends. Zeros after the last fill the part's room."""
        if self._room is not None:
            self._text.append(np.zeros(self._room.stop - self._ends[-1], np.uint8))
            self._ends[-1] = self._room.stop
        for array in (self._text, self._lengths, self._floats):
            array.flush(last=True)
        return self._ends[1:]


def describe_batch(store: Store, batch: Batch, text_ends: Sequence[int]) -> None:
    """Complete a batch whose blocks are written."""
    store.files.put(f"{batch.folder}/{DESCRIPTION}", of_group({}))
    for array in [*block_arrays(batch), *text_array(batch, text_ends[-1])]:
        store.files.put(f"{array.key}/{DESCRIPTION}", of_array(array.description, array.dimensions))
    starts = np.array([0, *text_ends], "<i8").tobytes()
    store.files.put(f"{batch.folder}/starts/c.0", starts + checksum_of(starts))


class _ChunkWriter:
    def __init__(self, store: Store, key: str, chunk_rows: int, first_row: int) -> None:
        self._store = store
        self._key = key
        self._chunk_rows = chunk_rows
        self._next = first_row // chunk_rows
        self._waiting: list[NDArray[Any]] = []

    def append(self, values: NDArray[Any]) -> None:
        if values.size:
            self._waiting.append(values)
        if sum(map(len, self._waiting)) >= CHUNKS_IN_A_WRITE * self._chunk_rows:
            self.flush(last=False)

    def flush(self, *, last: bool) -> None:
        if not self._waiting:
            return
        values = np.concatenate(self._waiting)
        size = self._chunk_rows
        count = len(values) if last else len(values) - len(values) % size
        self._waiting = [values[count:].copy()] if count < len(values) else []
        chunks = [values[start : start + size] for start in range(0, count, size)]
        with ThreadPoolExecutor(CHUNKS_IN_A_WRITE) as threads:
            list(threads.map(self._write, range(self._next, self._next + len(chunks)), chunks))
        self._next += len(chunks)

    def _write(self, index: int, values: NDArray[Any]) -> None:
        # Zarr fills up a last chunk. An array of less than one has a chunk of its own size.
        chunk = np.zeros((self._chunk_rows if index else len(values), *values.shape[1:]), values.dtype)
        chunk[: len(values)] = values
        data = compress(chunk.astype(chunk.dtype.newbyteorder("<"), copy=False), ZSTD_LEVEL, False)
        self._store.files.put(
            f"{self._key}/{Description(chunk.shape).chunk(index)}", data + checksum_of(data)
        )

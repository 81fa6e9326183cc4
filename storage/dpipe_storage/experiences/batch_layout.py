"""The arrays that the log's entries imply. Their Zarr descriptions are checked and rebuilt from these."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from dpipe_storage.backends.files import DamagedError
from dpipe_storage.descriptions import CHECKSUM_BYTES, Description
from dpipe_storage.experiences.batches import text_starts
from dpipe_storage.experiences.contents import FLOAT_TYPES, Batch
from dpipe_storage.experiences.editions import CHUNK_ROWS
from dpipe_storage.experiences.erased import ERASED, ERASED_DIMENSIONS
from dpipe_storage.experiences.successions import DIMENSIONS
from dpipe_storage.state import State
from dpipe_storage.store import Store

TEXT_CHUNK_BYTES = 1 << 20


@dataclass(frozen=True)
class ImpliedArray:
    key: str
    shape: tuple[int, ...]
    data_type: str
    dimensions: tuple[str, ...]
    chunk_rows: int
    compressed: bool = False

    @property
    def description(self) -> Description:
        chunk_shape = (max(1, min(self.chunk_rows, self.shape[0])), *self.shape[1:])
        return Description(self.shape, chunk_shape, self.data_type, self.compressed)


def implied_arrays(store: Store, state: State) -> Iterator[ImpliedArray]:
    """Yield every such array. A batch's `text` comes last, and is left out if its `starts` is unreadable."""
    for each in state.contents.retirements:
        yield ImpliedArray(each.folder, (each.count,), "int64", ("experience",), each.count)
    for pairs in state.successions:
        yield ImpliedArray(pairs.folder, (pairs.count, 2), "int64", DIMENSIONS, pairs.count)
    for batch in state.contents.batches:
        yield from _of_batch(store, batch)
    for edition in state.editions:
        if edition.folder is not None:
            yield ImpliedArray(edition.folder, (edition.rows,), "int64", ("row",), CHUNK_ROWS, True)


def block_arrays(batch: Batch) -> Iterator[ImpliedArray]:
    folder = batch.folder
    floats = [kind for kind in batch.types if kind in FLOAT_TYPES]
    texts = len(batch.types) - len(floats)
    edges = math.ceil(batch.rows / batch.block_rows) + 1
    yield ImpliedArray(f"{folder}/starts", (edges,), "int64", ("block",), edges)
    if floats:
        shape = (batch.rows, len(floats))
        widest = "float64" if "float64" in floats else "float32"
        yield ImpliedArray(f"{folder}/floats", shape, widest, ("row", "float_column"), batch.block_rows, True)
    if texts:
        shape = (batch.rows, texts)
        yield ImpliedArray(
            f"{folder}/lengths", shape, "int32", ("row", "text_column"), batch.block_rows, True
        )


def text_array(batch: Batch, size: int) -> Iterator[ImpliedArray]:
    if size:
        yield ImpliedArray(f"{batch.folder}/text", (size,), "uint8", ("byte",), TEXT_CHUNK_BYTES, True)


def _of_batch(store: Store, batch: Batch) -> Iterator[ImpliedArray]:
    folder = batch.folder
    yield from block_arrays(batch)
    if batch.erased:
        yield ImpliedArray(f"{folder}/{ERASED}", (batch.erased, 2), "int64", ERASED_DIMENSIONS, batch.erased)
    if batch.partial:
        # The log does not hold this array's chunk size, but its first chunk shows it.
        first = store.size(f"{folder}/rows/c.0")
        chunk_rows = max(1, (first - CHECKSUM_BYTES) // 8) if first else batch.rows
        yield ImpliedArray(f"{folder}/rows", (batch.rows,), "int64", ("row",), chunk_rows)
    with suppress(DamagedError):
        yield from text_array(batch, int(text_starts(store, batch)[-1]))

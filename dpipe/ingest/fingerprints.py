"""A hash for each row of a batch: of all its cells, or of its id."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from dpipe.ingest.blocks import read_stored
from dpipe.ingest.columns import hash_words
from dpipe.space.hashing import Hashes, mix
from dpipe.space.points import Ints
from dpipe_storage.contents import Batch
from dpipe_storage.indexes import indexed
from dpipe_storage.store import Store

TILE_ROWS = 1 << 20


@dataclass(frozen=True)
class Fingerprints:
    """Those of the `logged` batches are kept in the store."""

    store: Store
    logged: Collection[Batch]

    def rows(self, batch: Batch) -> Hashes:
        return self._of(batch, "rows", _hash_rows)

    def ids(self, batch: Batch, column: str) -> Hashes:
        """0 for a row that has none."""
        if column not in batch.columns:
            return np.zeros(batch.rows, np.uint64)
        return self._of(batch, f"ids in {column}", lambda piece: hash_words(piece.column(column)))

    def _of(self, batch: Batch, subject: str, hash_piece: Callable[[pa.RecordBatch], Hashes]) -> Hashes:
        find = partial(_hash_batch, self.store, batch, hash_piece)
        return indexed(self.store, batch, subject, find) if batch in self.logged else find()


def matches(hashes: Hashes, wanted: Hashes) -> tuple[Ints, Ints]:
    """The rows whose hash is among `wanted`, which ascends, and its place there."""

    def in_tiles() -> Iterator[Ints]:
        yield np.empty((2, 0), np.int64)
        for start in range(0, len(hashes) if len(wanted) else 0, TILE_ROWS):
            places = wanted.searchsorted(tile := hashes[start : start + TILE_ROWS])
            rows = np.flatnonzero(wanted.take(places, mode="clip") == tile)
            yield np.array([start + rows, places[rows]])

    rows, places = np.hstack(list(in_tiles()))
    return rows, places


def _hash_batch(store: Store, batch: Batch, hash_piece: Callable[[pa.RecordBatch], Hashes]) -> Hashes:
    return np.concatenate([hash_piece(piece) for piece in read_stored(store, [batch], 0, batch.rows)])


def _hash_rows(piece: pa.RecordBatch) -> Hashes:
    """A sum over the filled cells, so that neither the columns' order nor an empty one counts."""
    total = np.zeros(len(piece), np.uint64)
    for name, column in zip(hash_words(pa.array(piece.column_names)), piece.columns, strict=True):
        cells = _hash_floats(column) if pa.types.is_floating(column.type) else hash_words(column)
        total += mix(cells ^ name) * (cells != 0)
    return total


def _hash_floats(column: pa.Array) -> Hashes:
    """Whole ones as words, since an empty cell turns a frame's integers into floats. Spelling all is slow."""
    numbers = column.to_numpy(False).astype(np.float64)
    hashes: Hashes = mix(numbers.view(np.uint64)) * ~np.isnan(numbers)
    whole = (numbers == np.rint(numbers)) & (np.abs(numbers) < 2**53)
    hashes[whole] = hash_words(pa.array(numbers[whole].astype(np.int64)))
    return hashes

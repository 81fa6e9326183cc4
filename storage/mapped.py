"""Uncompressed Zarr chunks as memory maps, each checked against its CRC-32C when first touched.

A read through Zarr costs milliseconds, which is a whole decision's budget.
"""

import math
import mmap
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Self

import google_crc32c
import numpy as np
from numpy.typing import NDArray

from storage.store import Store

Ids = NDArray[np.integer[Any]]

CHECKSUM_BYTES = 4
# A map holds a file descriptor, so small chunks are read instead, and only so many are kept.
SMALLEST_MAPPED_BYTES = 1 << 16
KEPT_CHUNKS = 512


@dataclass(frozen=True)
class _Grid:
    configuration: dict[str, tuple[int, ...]]


@dataclass(frozen=True)
class _Metadata:
    shape: tuple[int, ...]
    data_type: str
    chunk_grid: _Grid

    @property
    def chunk_rows(self) -> int:
        return self.chunk_grid.configuration["chunk_shape"][0]


def map_chunk(store: Store, key: str, index: int = 0) -> NDArray[Any]:
    """One chunk, read-only. Its pages count towards the process's memory until it is dropped."""
    metadata = store.read_plain(f"{key}/zarr.json", _Metadata)
    rows = min(metadata.chunk_rows, metadata.shape[0] - index * metadata.chunk_rows)
    shape = (rows, *metadata.shape[1:])
    dtype = np.dtype(metadata.data_type).newbyteorder("<")
    if not math.prod(shape):
        return np.empty(shape, dtype)
    chunk = f"{key}/c.{index}" + ".0" * (len(shape) - 1)
    try:
        file = store.path(chunk).open("rb")
    except FileNotFoundError:
        raise store.damaged(chunk, "is missing") from None
    with file:
        status = os.fstat(file.fileno())
        _check(store, chunk, status.st_size, status.st_ctime_ns)
        small = status.st_size < SMALLEST_MAPPED_BYTES
        data = file.read() if small else mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    return np.frombuffer(data, dtype, math.prod(shape)).reshape(shape)


_kept_chunk = lru_cache(maxsize=KEPT_CHUNKS)(map_chunk)
drop_kept_chunks = _kept_chunk.cache_clear


@lru_cache(maxsize=1 << 16)
def _check(store: Store, chunk: str, size: int, changed: int) -> None:
    """Cached by size and change time, so that each state of a file is read through once."""
    checksum = 0
    with store.path(chunk).open("rb") as file:
        for left in range(size - CHECKSUM_BYTES, 0, -(1 << 20)):
            checksum = google_crc32c.extend(checksum, file.read(min(left, 1 << 20)))
        if file.read() != checksum.to_bytes(CHECKSUM_BYTES, "little"):
            raise store.damaged(chunk, "fails its checksum")


def spans(starts: Ids, lengths: Ids) -> NDArray[np.int64]:
    """The ranges [start, start + length), end to end."""
    ends = np.cumsum(lengths, dtype=np.int64)
    positions: NDArray[np.int64] = np.repeat(starts - (ends - lengths), lengths)
    return positions + np.arange(len(positions))


def locate(offsets: Ids, ids: Ids) -> Iterator[tuple[int, slice | Ids, Ids]]:
    """For each range of `offsets` that holds some of `ids`: its index, their places and their rows in it."""
    if len(offsets) == 2 or not len(ids):
        yield 0, slice(None), ids
        return
    owners = offsets.searchsorted(ids, "right") - 1
    if (owners == owners[0]).all():
        yield int(owners[0]), slice(None), ids - offsets[owners[0]]
        return
    order = owners.argsort(kind="stable")
    ends = np.bincount(owners).cumsum().tolist()
    for owner, (start, stop) in enumerate(zip([0, *ends], ends, strict=False)):
        if stop > start:
            places = order[start:stop]
            yield owner, places, ids[places] - offsets[owner]


class Rows:
    """A long array, read lazily from its chunks. With `keep`, recent chunks stay mapped."""

    def __init__(
        self, store: Store, chunks: Sequence[tuple[str, int]], offsets: Sequence[int], *, keep: bool = False
    ) -> None:
        self._store = store
        self._chunks = chunks
        self._keep = keep
        self.offsets = np.asarray(offsets, np.int64)

    @classmethod
    def of_array(cls, store: Store, key: str, *, keep: bool = False) -> Self:
        """The chunks of one Zarr array."""
        metadata = store.read_plain(f"{key}/zarr.json", _Metadata)
        starts = range(0, max(1, metadata.shape[0]), metadata.chunk_rows)
        return cls(store, [(key, i) for i in range(len(starts))], [*starts, metadata.shape[0]], keep=keep)

    @classmethod
    def of_shards(
        cls, store: Store, folders: Sequence[str], name: str, offsets: Sequence[int], *, keep: bool = False
    ) -> Self:
        """The array called `name` in each shard's folder, end to end."""
        return cls(store, [(f"{folder}/{name}", 0) for folder in folders], offsets, keep=keep)

    def __len__(self) -> int:
        return int(self.offsets[-1])

    def chunk(self, index: int) -> NDArray[Any]:
        return (_kept_chunk if self._keep else map_chunk)(self._store, *self._chunks[index])

    def between(self, start: int, stop: int) -> NDArray[Any]:
        """A copy of the rows from `start` up to `stop`."""
        first = min(int(self.offsets.searchsorted(start, "right")), len(self._chunks)) - 1
        last = max(first + 1, int(self.offsets.searchsorted(stop, "left")))
        return np.concatenate(
            [
                self.chunk(i)[max(0, start - self.offsets[i]) : stop - self.offsets[i]]
                for i in range(first, last)
            ]
        )

    def take(self, ids: Ids) -> NDArray[Any]:
        """The rows at a flat array of ids, in that order."""
        taken = None
        for index, places, rows in locate(self.offsets, ids):
            values = self.chunk(index).take(rows, axis=0)
            if isinstance(places, slice):
                return values
            if taken is None:
                taken = np.empty((len(ids), *values.shape[1:]), values.dtype)
            taken[places] = values
        assert taken is not None
        return taken


@dataclass(frozen=True)
class Lists:
    """A list of values for each row. In each shard, row i's are values[starts[i]:starts[i + 1]]."""

    starts: Rows
    values: Rows

    def take(self, ids: Ids) -> tuple[NDArray[np.int64], NDArray[Any]]:
        """The length of each id's list, and the lists end to end."""
        lengths = np.empty(len(ids), np.int64)
        found = []
        for shard, places, rows in locate(self.starts.offsets, ids):
            starts = self.starts.chunk(shard)
            first = starts[rows]
            lengths[places] = starts[rows + 1] - first
            found.append((places, self.values.chunk(shard).take(spans(first, lengths[places]), axis=0)))
        values = found[0][1]
        if len(found) > 1:
            begins = lengths.cumsum() - lengths
            values = np.empty((lengths.sum(), *values.shape[1:]), values.dtype)
            for places, part in found:
                values[spans(begins[places], lengths[places])] = part
        return lengths, values

"""Zarr chunks as memory maps, each checked against its CRC-32C when first touched.

A read through Zarr costs milliseconds, which is a whole decision's budget.
"""

import math
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, BinaryIO, Self

import numpy as np
from numpy.typing import NDArray

from dpipe_storage.backends.files import PIECE_BYTES, DamagedError
from dpipe_storage.chunks import is_sound
from dpipe_storage.descriptions import CHECKSUM_BYTES, Description, describe
from dpipe_storage.log import unreadable
from dpipe_storage.memory_map import map_file
from dpipe_storage.names import DESCRIPTION
from dpipe_storage.store import Store

Ids = NDArray[np.integer[Any]]

# A process can have only so many maps, so small chunks are read instead.
SMALLEST_MAPPED_BYTES = 1 << 16
KEPT_CHUNKS = 512
CHECKED_FILES = 1 << 16

# A file's checksum is verified only once, unless the file changes.
_checked: set[tuple[Store, str, int, int]] = set()


def map_chunk(store: Store, key: str, index: int = 0) -> NDArray[Any]:
    """Map one chunk, read-only, or decompress it. Its pages count as the process's until it is dropped."""
    return _map_chunk(store, key, index, _describe(store, key))


def _map_chunk(store: Store, key: str, index: int, array: Description) -> NDArray[Any]:
    rows = min(array.chunk_shape[0], array.shape[0] - index * array.chunk_shape[0])
    shape = (rows, *array.shape[1:])
    dtype = np.dtype(array.data_type).newbyteorder("<")
    if not math.prod(shape):
        return np.empty(shape, dtype)
    with _open(store, chunk := f"{key}/{array.chunk(index)}") as file:
        status = os.fstat(file.fileno())
        # Opening a cached copy changes its times, but only a new copy changes its content.
        state = (store, chunk, status.st_size, status.st_ino if store.is_remote else status.st_ctime_ns)
        if state not in _checked:
            if not is_sound(iter(partial(file.read, PIECE_BYTES), b"")):
                store.files.forget(chunk)
                raise store.damaged(chunk, "fails its checksum")
            if len(_checked) > CHECKED_FILES:
                _checked.clear()
            _checked.add(state)
            file.seek(0)
        if not array.fits(status.st_size):
            store.files.forget(f"{key}/{DESCRIPTION}")
            raise store.damaged(f"{key}/{DESCRIPTION}", "does not agree with the array's chunks")
        if array.compressed:
            data = _decompressed(file.read()[:-CHECKSUM_BYTES])
        elif status.st_size < SMALLEST_MAPPED_BYTES:
            data = file.read()
        else:
            data = map_file(file, status.st_size)
    return np.frombuffer(data, dtype, math.prod(shape)).reshape(shape)


_kept_chunk = lru_cache(maxsize=KEPT_CHUNKS)(map_chunk)
drop_kept_chunks = _kept_chunk.cache_clear


def _decompressed(data: bytes) -> Any:
    # It takes a while to import, and a decision needs it only when asked for its precedents' values.
    from numcodecs.zstd import decompress

    return decompress(data)


def _open(store: Store, key: str) -> BinaryIO:
    try:
        return store.files.open(key)
    except FileNotFoundError:
        raise unreadable(store, key, "is missing") from None


def _describe(store: Store, array: str) -> Description:
    with _open(store, key := f"{array}/{DESCRIPTION}") as file:
        try:
            return describe(store, array, file.read())
        except DamagedError:
            store.files.forget(key)
            raise


def spans(starts: Ids, lengths: Ids) -> NDArray[np.int64]:
    """Concatenate the ranges [start, start + length)."""
    ends = np.cumsum(lengths, dtype=np.int64)
    positions: NDArray[np.int64] = np.repeat(starts - (ends - lengths), lengths)
    return positions + np.arange(len(positions))


def locate(offsets: Ids, ids: Ids) -> Iterator[tuple[int, slice | Ids, Ids]]:
    """Yield each range of `offsets` that holds some `ids`, their indices, and their rows in it."""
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
    """A long array, read lazily from its chunks. With `keep`, recent chunks stay mapped.

    `address` gives a chunk's array, and its number in that array.
    """

    def __init__(
        self,
        store: Store,
        address: Callable[[int], tuple[str, int]],
        offsets: Sequence[int],
        *,
        keep: bool = False,
    ) -> None:
        self._store = store
        self._address = address
        self._keep = keep
        self._descriptions: dict[str, Description] = {}
        self.offsets = np.asarray(offsets, np.int64)

    @classmethod
    def of_array(cls, store: Store, key: str, *, keep: bool = False) -> Self:
        """Read the chunks of one Zarr array."""
        array = _describe(store, key)
        starts = range(0, max(1, array.shape[0]), array.chunk_shape[0])
        return cls(store, partial(_in_array, key), [*starts, array.shape[0]], keep=keep)

    @classmethod
    def of_shards(
        cls, store: Store, folders: Sequence[str], name: str, offsets: Sequence[int], *, keep: bool = False
    ) -> Self:
        """Read the arrays called `name` in the shards' folders as one array."""
        return cls(store, partial(_in_shard, folders, name), offsets, keep=keep)

    def __len__(self) -> int:
        return int(self.offsets[-1])

    def chunk(self, index: int) -> NDArray[Any]:
        key, number = self._address(index)
        if self._keep:
            return _kept_chunk(self._store, key, number)
        if key not in self._descriptions:
            self._descriptions[key] = _describe(self._store, key)
        return _map_chunk(self._store, key, number, self._descriptions[key])

    def between(self, start: int, stop: int) -> NDArray[Any]:
        """Return a copy of the rows from `start` up to `stop`."""
        first = min(int(self.offsets.searchsorted(start, "right")), len(self.offsets) - 1) - 1
        last = max(first + 1, int(self.offsets.searchsorted(stop, "left")))
        return np.concatenate(
            [
                self.chunk(i)[max(0, start - self.offsets[i]) : stop - self.offsets[i]]
                for i in range(first, last)
            ]
        )

    def take(self, ids: Ids) -> NDArray[Any]:
        """Return the rows at a flat array of ids, in that order."""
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


def _in_array(key: str, index: int) -> tuple[str, int]:
    return key, index


def _in_shard(folders: Sequence[str], name: str, shard: int) -> tuple[str, int]:
    return f"{folders[shard]}/{name}", 0


class AmendedRows(Rows):
    """Stored rows in which `amended` replaces some chunks, followed by the rows `added` in memory."""

    def __init__(self, stored: Rows, amended: Callable[[int], NDArray[Any] | None], added: int) -> None:
        self._stored = stored
        self._amended = amended
        self.offsets = np.append(stored.offsets, len(stored) + added)

    def chunk(self, index: int) -> NDArray[Any]:
        values = self._amended(index)
        return self._stored.chunk(index) if values is None else values


@dataclass(frozen=True)
class Lists:
    """A list of values for each row. In each shard, row i's are values[starts[i]:starts[i + 1]]."""

    starts: Rows
    values: Rows

    def take(self, ids: Ids) -> tuple[NDArray[np.int64], NDArray[Any]]:
        """Return the length of each id's list, and the concatenated lists."""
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

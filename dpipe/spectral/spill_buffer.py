"""Arrays kept by name: in memory while there is room, and in a scratch file after that."""

import tempfile
from dataclasses import dataclass
from typing import IO, Any

import numpy as np

from dpipe.spectral.kernels import CACHE_LINE, Array, Block, aligned_bytes, new_block
from dpipe.spectral.mapped_block import MappedBlock

# A kind of array, then numbers that tell those of one kind apart.
Key = tuple[str, *tuple[int, ...]]


@dataclass(frozen=True)
class _Place:
    offset: int
    size: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]


class SpillBuffer:
    """The arrays that are put first stay in memory, so put first what is read most often.

    The file is read into reused buffers and never mapped: mapped pages would count as the worker's memory.
    """

    def __init__(self, memory: int, folder: str | None = None, most_resident: int | None = None) -> None:
        """With `most_resident`, the working block is in a file too, and the process stays near that size."""
        self._most_resident = most_resident
        self._mapped: list[MappedBlock] = []
        self._free = aligned_bytes(memory)
        self._held: dict[Key, Array] = {}
        self._folder = folder
        self._file: IO[bytes] | None = None
        self._places: dict[Key, _Place] = {}
        self._buffers: dict[str, Array] = {}
        self.scratch_size = 0
        self.scratch_read = 0

    def working_block(self, rows: int) -> Block:
        if self._most_resident is None:
            return new_block(rows)
        self._mapped.append(MappedBlock(rows, self._folder, self._most_resident))
        return self._mapped[-1].values

    def put(self, key: Key, array: Array) -> None:
        """Store a copy. An array that replaces another must have the same shape and type."""
        if key not in self._held and key not in self._places:
            self._reserve(key, array)
        if key in self._held:
            self._held[key][...] = array
        else:
            self._seek(key).write(np.ascontiguousarray(array).data)

    def get(self, key: Key) -> Array:
        """Return an array that is valid until the next `get` of its kind. To change it, `put` it back."""
        if key in self._held:
            return self._held[key]
        place = self._places[key]
        kind = key[0]
        if kind not in self._buffers or len(self._buffers[kind]) < place.size:
            self._buffers[kind] = aligned_bytes(place.size)
        buffer = self._buffers[kind][: place.size]
        if self._seek(key).readinto(buffer) != place.size:  # type: ignore[attr-defined]
            raise OSError(f"The scratch file in {self._folder} was cut short.")
        self.scratch_read += place.size
        return buffer.view(place.dtype).reshape(place.shape)

    def close(self) -> None:
        self._free = aligned_bytes(0)
        self._held.clear()
        while self._mapped:
            self._mapped.pop().close()
        if self._file is not None:
            self._file.close()

    def _reserve(self, key: Key, array: Array) -> None:
        padded = array.nbytes + -array.nbytes % CACHE_LINE
        if padded <= len(self._free):
            self._held[key] = self._free[: array.nbytes].view(array.dtype).reshape(array.shape)
            self._free = self._free[padded:]
        else:
            self._places[key] = _Place(self.scratch_size, array.nbytes, array.shape, array.dtype)
            self.scratch_size += padded

    def _seek(self, key: Key) -> IO[bytes]:
        if self._file is None:
            # It has no name, so it goes even when the process is killed.
            self._file = tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115
        self._file.seek(self._places[key].offset)
        return self._file

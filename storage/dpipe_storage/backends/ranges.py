"""Reading an object as a seekable file. Blocks are cached, so a second pass fetches nothing."""

import io
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import google_crc32c

from dpipe_storage.backends.cache import Cache

BLOCK_BYTES = 1 << 18
# The most that one request fetches.
MOST_BLOCKS = 64


class RangeReader(io.RawIOBase):
    """`address` names the object and its edition. `fetch(start, stop)` yields a range of its bytes."""

    def __init__(
        self, cache: Cache, address: str, size: int, fetch: Callable[[int, int], Iterable[bytes]]
    ) -> None:
        self._cache = cache
        self._address = address
        self._size = size
        self._fetch = fetch
        self._position = 0
        # For each block that was read, how many were read in a row up to it. Parquet has a row of them
        # for each column.
        self._streaks: dict[int, int] = {}
        self._latest = (-1, b"")

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self._position, self._size)[whence]
        if position < 0:
            raise OSError("a position before the start of the file was asked for")
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        if self._position >= self._size:
            return 0
        index, offset = divmod(self._position, BLOCK_BYTES)
        if self._latest[0] != index:
            streak = self._streaks[index] = self._streaks.get(index - 1, 0) + 1
            asked = -(-(offset + len(buffer)) // BLOCK_BYTES)
            self._latest = (index, self._block(index, max(asked, streak // 2)))
        data = self._latest[1][offset : offset + len(buffer)]
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def _block(self, index: int, likely_blocks: int) -> bytes:
        while True:
            with self._cache.open(self._name(index), partial(self._fetch_from, index, likely_blocks)) as file:
                checksum = file.read(4)
                block = file.read()
            # A power cut may have torn the copy.
            if block and checksum == _checksum(block):
                return block
            self._cache.forget(self._name(index))

    def _fetch_from(self, first: int, blocks: int) -> list[bytes]:
        """Fetch a block as the cache keeps it. The same request brings later ones into the cache."""
        # What is fetched ahead must not be evicted before it is read.
        last = first + min(blocks, MOST_BLOCKS, int(self._cache.limit / 100 / BLOCK_BYTES) + 1)
        last = next((index for index in range(first + 1, last) if self._cache.has(self._name(index))), last)
        start = first * BLOCK_BYTES
        stop = min(last * BLOCK_BYTES, self._size)
        data = b"".join(self._fetch(start, stop))
        if len(data) != stop - start:
            raise OSError(f"{len(data):,} bytes came where {stop - start:,} were asked for")
        own, *later = (data[at : at + BLOCK_BYTES] for at in range(0, len(data), BLOCK_BYTES))
        for index, block in enumerate(later, first + 1):
            self._cache.open(self._name(index), partial(_with_checksum, block)).close()
        return _with_checksum(own)

    def _name(self, index: int) -> str:
        return f"{self._address} {index * BLOCK_BYTES}+{BLOCK_BYTES}"


def _with_checksum(block: bytes) -> list[bytes]:
    return [_checksum(block), block]


def _checksum(block: bytes) -> bytes:
    return int(google_crc32c.value(block)).to_bytes(4)

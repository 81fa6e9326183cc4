"""The files of one array or group, as Zarr sees them.

Given a path in a whole store instead, Zarr would make every folder above the array a group.
"""

import asyncio
from collections.abc import Iterable
from typing import NoReturn, Self

from zarr.abc.store import ByteRequest
from zarr.abc.store import Store as AbstractStore
from zarr.core.buffer import Buffer, BufferPrototype

from dpipe_storage.descriptions import describe, sealed
from dpipe_storage.names import DESCRIPTION
from dpipe_storage.store import Store


class ZarrStore(AbstractStore):
    """It reads and writes whole files by name. Zarr has no other way to them, so no check is passed by."""

    supports_writes = True
    supports_deletes = False
    supports_listing = False

    def __init__(self, store: Store, folder: str, *, read_only: bool = False) -> None:
        super().__init__(read_only=read_only)
        self._store = store
        self._folder = folder

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ZarrStore) and (self._store, self._folder) == (other._store, other._folder)

    def with_read_only(self, read_only: bool = False) -> Self:
        return type(self)(self._store, self._folder, read_only=read_only)

    async def get(
        self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None
    ) -> Buffer | None:
        assert byte_range is None
        try:
            return prototype.buffer.from_bytes(await asyncio.to_thread(self._read, key))
        except FileNotFoundError:
            # Told that a chunk is absent, Zarr would read it as zeros.
            if self.read_only:
                raise
            return None

    async def set(self, key: str, value: Buffer) -> None:
        self._check_writable()
        data = sealed(value.to_bytes()) if key == DESCRIPTION else value.to_bytes()
        await asyncio.to_thread(self._store.files.put, f"{self._folder}/{key}", data)

    async def exists(self, key: str) -> bool:
        return await asyncio.to_thread(self._store.has, f"{self._folder}/{key}")

    async def get_partial_values(
        self, prototype: BufferPrototype, key_ranges: Iterable[tuple[str, ByteRequest | None]]
    ) -> NoReturn:
        raise NotImplementedError

    async def delete(self, key: str) -> NoReturn:
        raise NotImplementedError

    def list(self) -> NoReturn:
        raise NotImplementedError

    def list_prefix(self, prefix: str) -> NoReturn:
        raise NotImplementedError

    def list_dir(self, prefix: str) -> NoReturn:
        raise NotImplementedError

    def _read(self, key: str) -> bytes:
        data = self._store.bytes_of(f"{self._folder}/{key}")
        if key == DESCRIPTION:
            describe(self._store, self._folder, data)
        return data

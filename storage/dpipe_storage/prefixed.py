"""A Zarr store for one array of a bucket, on the bucket's own connections.

Given a path instead, Zarr would make every folder above the array a group.
"""

from typing import Any, Self

from zarr.abc.store import ByteRequest
from zarr.core.buffer import Buffer, BufferPrototype
from zarr.storage import ObjectStore


class Prefixed(ObjectStore[Any]):
    """Only for reading and writing by key: it does not list."""

    def __init__(self, objects: Any, prefix: str, *, read_only: bool) -> None:
        super().__init__(objects, read_only=read_only)
        self._prefix = prefix

    def with_read_only(self, read_only: bool = False) -> Self:
        return type(self)(self.store, self._prefix, read_only=read_only)

    async def get(
        self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None
    ) -> Buffer | None:
        return await super().get(f"{self._prefix}/{key}", prototype, byte_range)

    async def set(self, key: str, value: Buffer) -> None:
        await super().set(f"{self._prefix}/{key}", value)

    async def set_if_not_exists(self, key: str, value: Buffer) -> None:
        await super().set_if_not_exists(f"{self._prefix}/{key}", value)

    async def exists(self, key: str) -> bool:
        return await super().exists(f"{self._prefix}/{key}")

    async def delete(self, key: str) -> None:
        await super().delete(f"{self._prefix}/{key}")

"""Zarr arrays with checksums, chunked along their first dimension."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import zarr
from numpy.typing import DTypeLike, NDArray
from zarr.abc.store import ByteRequest
from zarr.codecs import Crc32cCodec, ZstdCodec
from zarr.core.buffer import Buffer, BufferPrototype
from zarr.storage import LocalStore, WrapperStore

from storage.store import Store


class _NoMissingKeys(WrapperStore[LocalStore]):
    """Zarr reads a missing chunk as the fill value; here it is an error."""

    async def get(
        self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None
    ) -> Buffer:
        found = await super().get(key, prototype, byte_range)
        if found is None:
            raise FileNotFoundError(f"{key} is missing")
        return found


def create_group(store: Store, key: str, attributes: Mapping[str, Any] | None = None) -> None:
    zarr.create_group(LocalStore(store.path(key)), attributes=dict(attributes or {}))


def create_array(
    store: Store,
    key: str,
    shape: Sequence[int],
    dtype: DTypeLike,
    dimensions: Sequence[str],
    *,
    chunk_rows: int | None = None,
    compress: bool = False,
) -> "zarr.Array[Any]":
    """An array for `write_chunk` to fill. One chunk by default; only uncompressed ones can be mapped."""
    rows = min(chunk_rows or shape[0], shape[0])
    return zarr.create_array(
        LocalStore(store.path(key)),
        shape=tuple(shape),
        dtype=np.dtype(dtype),
        chunks=tuple(max(1, size) for size in (rows, *shape[1:])),
        compressors=[ZstdCodec(level=1), Crc32cCodec()] if compress else [Crc32cCodec()],
        chunk_key_encoding={"name": "default", "separator": "."},
        dimension_names=tuple(dimensions),
        config={"write_empty_chunks": True},
    )


def write_array(
    store: Store,
    key: str,
    values: NDArray[Any],
    dimensions: Sequence[str],
    *,
    chunk_rows: int | None = None,
    compress: bool = False,
) -> None:
    array = create_array(
        store, key, values.shape, values.dtype, dimensions, chunk_rows=chunk_rows, compress=compress
    )
    if values.size:
        array[...] = np.ascontiguousarray(values)


def write_chunk(store: Store, key: str, index: int, values: NDArray[Any]) -> None:
    """Write one whole chunk, so that no two writers ever share one."""
    array = zarr.open_array(LocalStore(store.path(key)), mode="r+", zarr_format=3)
    start = index * array.chunks[0]
    stop = min(start + array.chunks[0], array.shape[0])
    if len(values) != stop - start:
        raise ValueError(f"chunk {index} of {key} has {stop - start} rows, not {len(values)}")
    if values.size:
        array.with_config({"write_empty_chunks": True})[start:stop] = np.ascontiguousarray(values)


def read_array(store: Store, key: str, rows: slice | None = None) -> NDArray[Any]:
    """Rows of any array, compressed or not. `storage.mapped` reads uncompressed ones much faster."""
    try:
        source = _NoMissingKeys(LocalStore(store.path(key), read_only=True))
        array = zarr.open_array(source, mode="r", zarr_format=3)
        return np.asarray(array[slice(None) if rows is None else rows])
    except (FileNotFoundError, ValueError) as error:
        raise store.damaged(key, f"cannot be read ({error})") from error

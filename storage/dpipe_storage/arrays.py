"""Zarr arrays with checksums, chunked along their first dimension."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import zarr
from numpy.typing import DTypeLike, NDArray
from zarr.abc.store import ByteRequest
from zarr.codecs import Crc32cCodec, ZstdCodec
from zarr.core.buffer import Buffer, BufferPrototype
from zarr.storage import WrapperStore

from dpipe_storage.chunks import find_damage
from dpipe_storage.store import Store


class _NoMissingKeys(WrapperStore[Any]):
    """Zarr reads a missing chunk as the fill value; here it is an error."""

    async def get(
        self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None
    ) -> Buffer:
        found = await super().get(key, prototype, byte_range)
        if found is None:
            raise FileNotFoundError(f"{key} is missing")
        return found


def create_group(store: Store, key: str, attributes: Mapping[str, Any] | None = None) -> None:
    with store.files.zarr(key) as place:
        zarr.create_group(place, attributes=dict(attributes or {}))


def create_array(
    store: Store,
    key: str,
    shape: Sequence[int],
    dtype: DTypeLike,
    dimensions: Sequence[str],
    *,
    chunk_rows: int | None = None,
    compress: bool = False,
    values: NDArray[Any] | None = None,
) -> None:
    """Without `values`, for `write_chunk` to fill. One chunk by default; only uncompressed ones map."""
    rows = min(chunk_rows or shape[0], shape[0])
    with store.files.zarr(key) as place:
        array = zarr.create_array(
            place,
            shape=tuple(shape),
            dtype=np.dtype(dtype),
            chunks=tuple(max(1, size) for size in (rows, *shape[1:])),
            compressors=[ZstdCodec(level=1), Crc32cCodec()] if compress else [Crc32cCodec()],
            chunk_key_encoding={"name": "default", "separator": "."},
            dimension_names=tuple(dimensions),
            config={"write_empty_chunks": True},
        )
        if values is not None and values.size:
            array[...] = np.ascontiguousarray(values)


def write_array(
    store: Store,
    key: str,
    values: NDArray[Any],
    dimensions: Sequence[str],
    *,
    chunk_rows: int | None = None,
    compress: bool = False,
) -> None:
    shape, dtype = values.shape, values.dtype
    create_array(
        store, key, shape, dtype, dimensions, chunk_rows=chunk_rows, compress=compress, values=values
    )


def write_chunk(store: Store, key: str, index: int, values: NDArray[Any]) -> None:
    """Write one whole chunk, so that no two writers ever share one."""
    with _writable(store, key) as array:
        start = index * array.chunks[0]
        stop = min(start + array.chunks[0], array.shape[0])
        if len(values) != stop - start:
            raise ValueError(f"chunk {index} of {key} has {stop - start} rows, not {len(values)}")
        if values.size:
            array[start:stop] = np.ascontiguousarray(values)


def append_rows(store: Store, key: str, values: NDArray[Any]) -> None:
    """For an array's one writer, before any record names it."""
    with _writable(store, key) as array:
        array.append(values)


def read_array(store: Store, key: str, rows: slice | None = None) -> NDArray[Any]:
    """Rows of any array, compressed or not. `mapped` reads uncompressed ones much faster."""
    try:
        with store.files.zarr(key, read_only=True) as place:
            array = zarr.open_array(_NoMissingKeys(place), mode="r", zarr_format=3)
            return np.asarray(array[slice(None) if rows is None else rows])
    except (FileNotFoundError, ValueError) as error:
        # Zarr does not say which chunk failed.
        for damage in find_damage(store, key):
            raise store.damaged(damage.key, damage.problem) from error
        raise store.damaged(key, f"cannot be read ({error})") from error


@contextmanager
def _writable(store: Store, key: str) -> Iterator["zarr.Array[Any]"]:
    with store.files.zarr(key) as place:
        yield zarr.open_array(place, mode="r+", zarr_format=3).with_config({"write_empty_chunks": True})

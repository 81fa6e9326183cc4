"""Zarr arrays with checksums, chunked along their first dimension."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import zarr
from numpy.typing import DTypeLike, NDArray

from dpipe_storage.chunks import checksum_of, find_damage
from dpipe_storage.descriptions import Description, of_array, of_group
from dpipe_storage.log import unreadable
from dpipe_storage.names import DESCRIPTION
from dpipe_storage.store import Store
from dpipe_storage.zarr_store import ZarrStore


def create_group(store: Store, key: str, attributes: Mapping[str, Any] | None = None) -> None:
    _put_description(store, key, of_group(attributes or {}))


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
    """Create an array, in one chunk by default. Without `values`, `write_chunk` must fill it."""
    rows = min(chunk_rows or shape[0], shape[0])
    chunk_shape = tuple(max(1, int(size)) for size in (rows, *shape[1:]))
    array = Description(tuple(map(int, shape)), chunk_shape, np.dtype(dtype).name, compress)
    _put_description(store, key, of_array(array, dimensions))
    if values is None or not values.size:
        return
    if compress or chunk_shape != values.shape:
        _writable(store, key)[...] = np.ascontiguousarray(values)
    else:
        # A small fit writes hundreds of these, and Zarr takes milliseconds for each.
        data: Any = np.ascontiguousarray(values, np.dtype(dtype).newbyteorder("<")).ravel().view(np.uint8)
        store.files.put(f"{key}/{array.chunk(0)}", b"".join([data, checksum_of(data)]))


def _put_description(store: Store, key: str, text: bytes) -> None:
    if store.has(name := f"{key}/{DESCRIPTION}"):
        raise FileExistsError(f"{store.root}/{key} is there already, and no array is written twice.")
    store.files.put(name, text)


def write_array(
    store: Store,
    key: str,
    values: NDArray[Any],
    dimensions: Sequence[str],
    *,
    chunk_rows: int | None = None,
    compress: bool = False,
) -> None:
    shape = values.shape
    dtype = values.dtype
    create_array(
        store, key, shape, dtype, dimensions, chunk_rows=chunk_rows, compress=compress, values=values
    )


def write_chunk(store: Store, key: str, index: int, values: NDArray[Any]) -> None:
    """Write one whole chunk, so that no two writers ever share one."""
    array = _writable(store, key)
    start = index * array.chunks[0]
    stop = min(start + array.chunks[0], array.shape[0])
    if len(values) != stop - start:
        raise ValueError(f"chunk {index} of {key} has {stop - start} rows, not {len(values)}")
    if values.size:
        array[start:stop] = np.ascontiguousarray(values)


def read_array(store: Store, key: str, rows: slice | None = None) -> NDArray[Any]:
    """Read rows of any array, compressed or not. `mapped` reads uncompressed arrays much faster."""
    try:
        array = zarr.open_array(ZarrStore(store, key, read_only=True), mode="r", zarr_format=3)
        return np.asarray(array[slice(None) if rows is None else rows])
    except (FileNotFoundError, ValueError) as error:
        # Zarr does not say which chunk failed.
        for damage in find_damage(store, key):
            raise unreadable(store, damage.key, damage.problem) from error
        raise unreadable(store, f"{key}/{DESCRIPTION}", f"cannot be read ({error})") from error


def _writable(store: Store, key: str) -> "zarr.Array[Any]":
    array = zarr.open_array(ZarrStore(store, key), mode="r+", zarr_format=3)
    return array.with_config({"write_empty_chunks": True})

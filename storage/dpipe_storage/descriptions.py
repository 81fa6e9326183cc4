"""The `zarr.json` of an array or a group, and its checksum.

Zarr has no checksum for it, so one is kept among its attributes, which other readers pass over.
"""

import json
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import product
from typing import Any

import google_crc32c
import msgspec
import numpy as np

from dpipe_storage.names import DESCRIPTION
from dpipe_storage.store import Store

CHECKSUM_BYTES = 4
# The checksum is of the file as it is with these digits in its place.
BLANK = b"00000000"
SEAL = re.compile(rb'(?<="crc32c": ")[0-9a-f]{8}(?=")')

NUMBER_TYPES = {np.dtype(code).name for code in "?bBhHiIqQefd"}
BYTES_CODECS = [{"name": "bytes"}, {"name": "bytes", "configuration": {"endian": "little"}}]
ZSTD_LEVEL = 1
ZSTD_CODEC = {"name": "zstd", "configuration": {"level": ZSTD_LEVEL, "checksum": False}}
CRC_CODEC = {"name": "crc32c"}


@dataclass(frozen=True)
class Description:
    """A group is described as an array without chunks."""

    shape: tuple[int, ...] = (0,)
    chunk_shape: tuple[int, ...] = (1,)
    data_type: str = ""
    compressed: bool = False

    def chunk(self, index: int) -> str:
        return f"c.{index}" + ".0" * (len(self.shape) - 1)

    def chunks(self) -> Iterator[str]:
        counts = [math.ceil(size / chunk) for size, chunk in zip(self.shape, self.chunk_shape, strict=True)]
        return (".".join(["c", *map(str, place)]) for place in product(*map(range, counts)))

    def fits(self, file_bytes: int) -> bool:
        """Whether a chunk's file can be of this size."""
        values = math.prod(self.chunk_shape) * np.dtype(self.data_type).itemsize
        return self.compressed or file_bytes == values + CHECKSUM_BYTES


def of_array(array: Description, dimensions: Sequence[str]) -> bytes:
    """The sealed `zarr.json` of a new array, as Zarr would write it."""
    dtype = np.dtype(array.data_type)
    codecs = [BYTES_CODECS[dtype.itemsize > 1], *[ZSTD_CODEC] * array.compressed, CRC_CODEC]
    fields = {
        "shape": array.shape,
        "data_type": array.data_type,
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": array.chunk_shape}},
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "."}},
        "fill_value": dtype.type(0).item(),
        "codecs": codecs,
        "attributes": {},
        "dimension_names": list(dimensions),
        "zarr_format": 3,
        "node_type": "array",
        "storage_transformers": [],
    }
    return sealed(json.dumps(fields).encode())


def of_group(attributes: Mapping[str, Any]) -> bytes:
    return sealed(
        json.dumps({"attributes": dict(attributes), "zarr_format": 3, "node_type": "group"}).encode()
    )


def sealed(text: bytes) -> bytes:
    """What Zarr has written, with its checksum."""
    fields = json.loads(text)
    fields["attributes"] = fields.get("attributes", {}) | {"crc32c": BLANK.decode()}
    return _with_checksum(json.dumps(fields, indent=2).encode())


def describe(store: Store, array: str, text: bytes) -> Description:
    """It raises DamagedError unless the text is as it was written."""
    key = f"{array}/{DESCRIPTION}"
    if SEAL.search(text):
        if (checked := _checked(text)) is None:
            raise store.damaged(key, "fails its checksum")
        return checked
    try:
        fields = msgspec.json.decode(text)
        description = _description(fields)
        is_plausible = _is_of_format_1(fields, description)
    except (msgspec.DecodeError, ValueError, LookupError, TypeError, AttributeError):
        is_plausible = False
    if not is_plausible:
        raise store.damaged(key, "is not as dpipe writes it")
    if not _ends_at_last_chunk(store, array, description):
        raise store.damaged(key, "does not agree with the array's chunks")
    return description


@lru_cache(maxsize=1024)
def _checked(text: bytes) -> Description | None:
    """A stage reads the same few descriptions thousands of times."""
    is_sound = _with_checksum(SEAL.sub(BLANK, text)) == text
    return _description(msgspec.json.decode(text)) if is_sound else None


def _with_checksum(blanked: bytes) -> bytes:
    return SEAL.sub(b"%08x" % google_crc32c.value(blanked), blanked)


def _description(fields: dict[str, Any]) -> Description:
    if fields["node_type"] == "group":
        return Description()
    chunk_shape = fields["chunk_grid"]["configuration"]["chunk_shape"]
    compressed = any(codec["name"] == "zstd" for codec in fields["codecs"])
    return Description(tuple(fields["shape"]), tuple(chunk_shape), fields["data_type"], compressed)


def _is_of_format_1(fields: dict[str, Any], array: Description) -> bool:
    """Format 1 had no checksum here, but it left few fields free."""
    if fields["node_type"] == "group":
        numbers = all(isinstance(value, int | float) for value in fields["attributes"].values())
        return numbers and fields["zarr_format"] == 3
    chunk_shape = [array.chunk_shape[0], *(max(1, size) for size in array.shape[1:])]
    fixed = {
        "zarr_format": 3,
        "node_type": "array",
        "attributes": {},
        "fill_value": 0,
        "storage_transformers": [],
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": chunk_shape}},
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "."}},
    }
    return (
        all(fields[name] == value for name, value in fixed.items())
        and fields["codecs"][0] in BYTES_CODECS
        and fields["codecs"][1:] in ([CRC_CODEC], [ZSTD_CODEC, CRC_CODEC])
        and len(fields["dimension_names"]) == len(array.shape)
        and array.data_type in NUMBER_TYPES
        and all(type(size) is int and size >= 0 for size in (*array.shape, *array.chunk_shape))
        and 1 <= array.chunk_shape[0] <= max(1, array.shape[0])
    )


def _ends_at_last_chunk(store: Store, key: str, array: Description) -> bool:
    """An altered number of rows shows, unless it ends within the same chunk."""
    count = math.ceil(array.shape[0] / array.chunk_shape[0])
    if not array.data_type or (count == 1 and all(array.shape)):
        # A group, or the common array of one chunk, whose file's size is checked when it is read.
        return True
    if not all(array.shape):
        return not store.has(f"{key}/{array.chunk(0)}")
    return store.has(f"{key}/{array.chunk(count - 1)}") and not store.has(f"{key}/{array.chunk(count)}")

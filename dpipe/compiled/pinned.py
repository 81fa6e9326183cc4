"""Hands a record of arrays to a kernel as one address.

Numba checks the type of each array that it is passed, which for a whole version would take longer than the
decision. It also counts references to them, on which threads would contend.
"""

import struct
from dataclasses import dataclass
from functools import cache
from typing import Annotated, Any, get_type_hints

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class ArrayField:
    dtype: type
    dimensions: int = 1


Bytes = Annotated[NDArray[Any], ArrayField(np.uint8)]
Int32s = Annotated[NDArray[Any], ArrayField(np.int32)]
Int64s = Annotated[NDArray[Any], ArrayField(np.int64)]
Float32s = Annotated[NDArray[Any], ArrayField(np.float32)]
Float64s = Annotated[NDArray[Any], ArrayField(np.float64)]
ByteMatrix = Annotated[NDArray[Any], ArrayField(np.uint8, 2)]
Int32Matrix = Annotated[NDArray[Any], ArrayField(np.int32, 2)]
Int64Matrix = Annotated[NDArray[Any], ArrayField(np.int64, 2)]
Float32Matrix = Annotated[NDArray[Any], ArrayField(np.float32, 2)]
Float64Matrix = Annotated[NDArray[Any], ArrayField(np.float64, 2)]
# Another record, or None. A kernel sees its address, or 0.
Address = Annotated[Any, int]
# A list of records. A kernel sees an array of their addresses.
Addresses = Annotated[Any, ArrayField(np.int64)]


@cache
def fields_of(kind: type) -> tuple[ArrayField | type, ...]:
    """For each field of a `NamedTuple`: the kind of array that a kernel sees, or else `int` or `float`."""
    hints = get_type_hints(kind, include_extras=True).values()
    return tuple(getattr(hint, "__metadata__", [int if hint is bool else hint])[0] for hint in hints)


class Pinned:
    """A record as 64-bit words: a number is one, and an array is its address and then its shape.

    The address is valid for as long as this object lives. It holds the arrays and the records that it names.
    """

    def __init__(self, record: tuple[Any, ...]) -> None:
        self._held: list[object] = [record]
        fields = zip(record, fields_of(type(record)), strict=True)
        self._words = np.array([word for each in fields for word in self._words_of(*each)], np.int64)
        self.address = self._words.ctypes.data

    def __reduce__(self) -> str:
        raise TypeError("An address means nothing in another process.")

    def _words_of(self, value: Any, field: ArrayField | type) -> list[int]:
        if field is float:
            return list(struct.unpack("q", struct.pack("d", value)))
        if not isinstance(field, ArrayField):
            return [self._address_of(value) if isinstance(value, tuple | Pinned) else int(value or 0)]
        if isinstance(value, list):
            value = [self._address_of(each) for each in value]
        array: NDArray[Any] = np.ascontiguousarray(value, field.dtype)
        assert array.ndim == field.dimensions
        self._held.append(array)
        return [array.ctypes.data, *array.shape]

    def _address_of(self, record: "tuple[Any, ...] | Pinned") -> int:
        pinned = record if isinstance(record, Pinned) else Pinned(record)
        self._held.append(pinned)
        return int(pinned.address)

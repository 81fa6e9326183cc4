"""The rules of `dpipe.space.values`, applied to whole Arrow columns."""

import contextlib
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import DTypeLike, NDArray

from dpipe.space.points import Floats, Mask
from dpipe.space.values import MISSING, NUMBER, SPACES, WHOLE_WITH_POINT, as_word, spell
from storage.contents import ColumnType

ARROW_TYPES: dict[ColumnType, pa.DataType] = {
    "text": pa.string(),
    "int": pa.int64(),
    "bool": pa.bool_(),
    "float32": pa.float32(),
    "float64": pa.float64(),
}
COLUMN_TYPES: dict[pa.DataType, ColumnType] = {arrow: name for name, arrow in ARROW_TYPES.items()}


def plain(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """A column as one array of one of the five types that a batch holds. The rest become text."""
    if isinstance(column, pa.ChunkedArray):
        column = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    kind = column.type
    if kind in COLUMN_TYPES:
        return column
    if pa.types.is_dictionary(kind):
        return plain(column.dictionary).take(column.indices)
    if pa.types.is_integer(kind) and kind != pa.uint64():
        return column.cast(pa.int64())
    if pa.types.is_floating(kind):
        return column.cast(pa.float32())
    if pa.types.is_timestamp(kind) or pa.types.is_time(kind):
        return pc.replace_substring_regex(column.cast(pa.string()), r"\.0+($|[Z+-])", r"\1")
    if pa.types.is_nested(kind) or "binary" in str(kind) or isinstance(kind, pa.BaseExtensionType):
        return pa.array([spell(value) for value in column.to_pylist()], pa.string())
    return column.cast(pa.string())


def trimmed(column: pa.Array) -> pa.Array:
    """A column as text without nulls, or spaces around it."""
    return pc.utf8_trim(column.cast(pa.string()).fill_null(""), SPACES)


def matches(text: pa.Array, pattern: str) -> Mask:
    found = pc.match_substring_regex(text, f"^(?:{pattern})$", ignore_case=True)
    return np.asarray(found.to_numpy(zero_copy_only=False))


def text_bytes(text: pa.Array) -> tuple[NDArray[np.uint8], NDArray[np.int32]]:
    """The bytes of text without nulls, end to end, and where each cell's start, with the last one's end."""
    _, offset_buffer, data = text.buffers()
    offsets = np.frombuffer(offset_buffer, np.int32, len(text) + 1, 4 * text.offset)
    return np.frombuffer(data or b"", np.uint8)[offsets[0] : offsets[-1]], offsets - offsets[0]


def values_of(column: pa.Array) -> list[object]:
    """Floats stay NumPy's, since a float32 is spelled differently from the float64 that equals it."""
    return list(column.to_numpy(False) if pa.types.is_floating(column.type) else column.to_pylist())


def each_distinct(column: pa.Array, read: Callable[[object], object], dtype: DTypeLike) -> NDArray[Any]:
    """`read` of every cell, at the cost of one call for each distinct value."""
    encoded = column.dictionary_encode(null_encoding="encode")
    results = np.array([read(value) for value in values_of(encoded.dictionary)], dtype)
    return np.asarray(results[encoded.indices.to_numpy()])


def read_numbers(column: pa.Array) -> tuple[Floats, Mask]:
    """`as_number` of every cell, as float64; and which cells are neither numbers nor missing."""
    if column.type != pa.bool_():
        with contextlib.suppress(pa.ArrowInvalid):
            # A cast that fails is slow, so a few cells go first.
            column[:32].cast(pa.float64(), safe=False)
            return column.cast(pa.float64(), safe=False).to_numpy(False), np.zeros(len(column), bool)
    encoded = column.dictionary_encode(null_encoding="encode")
    text, cells = trimmed(encoded.dictionary), encoded.indices.to_numpy()
    is_number = matches(text, NUMBER)
    is_missing = pc.is_in(pc.ascii_lower(text), pa.array(list(MISSING))).to_numpy(False)
    numbers = np.full(len(text), np.nan)
    numbers[is_number] = text.filter(is_number).cast(pa.float64()).to_numpy()
    return numbers[cells], ~(is_number | is_missing)[cells]


def hash_words(column: pa.Array) -> NDArray[np.uint64]:
    """A hash of each cell's word that is the same in every process and format; 0 for an empty cell."""
    if pa.types.is_floating(column.type):
        text = pa.array(each_distinct(column, as_word, object), pa.string())
    else:
        text = trimmed(column)
    if column.type == pa.string():
        text = pc.replace_substring_regex(text, f"^{WHOLE_WITH_POINT}$", r"\1")
        for truth in ("true", "false"):
            text = pc.if_else(pc.is_in(text, pa.array([truth.title(), truth.upper()])), truth, text)
    data, offsets = text_bytes(text)
    lengths = np.diff(offsets)
    places = (np.arange(len(data)) - np.repeat(offsets[:-1], lengths)).astype(np.uint64)
    # Tabulation hashing: the sum of a random number for each byte at its place.
    sums = np.zeros(len(data) + 1, np.uint64)
    np.cumsum(_scramble(places * np.uint64(256) + data), out=sums[1:])
    hashes = np.maximum(_scramble(np.diff(sums[offsets])), np.uint64(1))
    return np.where(lengths > 0, hashes, np.uint64(0))


def _scramble(values: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """SplitMix64's output function."""
    values = values + np.uint64(0x9E3779B97F4A7C15)
    values = (values ^ (values >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return values ^ (values >> np.uint64(31))

"""The rules of `dpipe.space` for single cells, applied to whole Arrow columns."""

import contextlib
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import DTypeLike, NDArray

from dpipe.space.hashing import mix
from dpipe.space.numbers import DRESSED, NUMBER, as_number, stands_in
from dpipe.space.points import Floats, Mask
from dpipe.space.times.dates import DAY, MOMENT, as_moment
from dpipe.space.times.durations import DAY_SECONDS, DURATION, ISO, PRINTED
from dpipe.space.times.zones import NO_ZONE, ZONE, ZONED, offset_at, offset_seconds
from dpipe.space.values import MISSING, SPACES, WHOLE_WITH_POINT, as_word, spell
from dpipe_storage.experiences.contents import PLAIN, ColumnType, Notation

ARROW_TYPES: dict[ColumnType, pa.DataType] = {
    "text": pa.string(),
    "int": pa.int64(),
    "bool": pa.bool_(),
    "float32": pa.float32(),
    "float64": pa.float64(),
}
COLUMN_TYPES: dict[pa.DataType, ColumnType] = {arrow: name for name, arrow in ARROW_TYPES.items()}
_TICKS_IN_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_AMOUNT = f"{NUMBER}|{DRESSED}|-?{PRINTED}|{ISO}"


def plain(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """A column as one array of one of the five types. The rest become text, as `spell` makes of one value."""
    if isinstance(column, pa.ChunkedArray):
        chunks = [plain(chunk) for chunk in column.chunks or [pa.nulls(0, column.type)]]
        return chunks[0] if len(chunks) == 1 else pa.concat_arrays(chunks)
    kind = column.type
    if kind in COLUMN_TYPES:
        return column
    if pa.types.is_dictionary(kind):
        return plain(column.dictionary).take(column.indices)
    if pa.types.is_run_end_encoded(kind):
        return plain(pc.run_end_decode(column))
    if pa.types.is_integer(kind) and kind != pa.uint64():
        return column.cast(pa.int64())
    if pa.types.is_floating(kind):
        return column.cast(pa.float32())
    if pa.types.is_decimal(kind) and kind.scale > 0:
        return column.cast(pa.string()).cast(pa.float64())
    if pa.types.is_timestamp(kind) or pa.types.is_time(kind):
        return pc.replace_substring_regex(column.cast(pa.string()), r"\.0+($|[Z+-])", r"\1")
    if pa.types.is_duration(kind):
        return _durations(column)
    if isinstance(kind, pa.BaseExtensionType) and kind.extension_name.startswith("pandas."):
        # Arrow's own values are what is stored: 648 for January 2024.
        return spelled(kind.to_pandas_dtype().__from_arrow__(column))
    is_opaque = "binary" in str(kind) or pa.types.is_interval(kind) or isinstance(kind, pa.BaseExtensionType)
    if is_opaque or pa.types.is_nested(kind):
        # A few rows at a time, since a vector's numbers take eight times the room as Python's objects.
        return spelled(
            v for start in range(0, len(column), 256) for v in column[start : start + 256].to_pylist()
        )
    return column.cast(pa.string())


def column_or_empty(piece: pa.RecordBatch | pa.Table, name: str) -> pa.Array:
    return piece.column(name) if name in piece.column_names else pa.nulls(len(piece), pa.string())


def spelled(values: Any) -> pa.Array:
    return pa.array([spell(value) or None for value in values], pa.string())


def _durations(column: pa.Array) -> pa.Array:
    """`spell_duration` of every cell."""
    ticks_in_second = _TICKS_IN_SECOND[column.type.unit]
    ticks = column.cast(pa.int64()).fill_null(0).to_numpy()
    days, rest = np.divmod(ticks, DAY_SECONDS * ticks_in_second)
    nanoseconds = rest * (10**9 // ticks_in_second)
    clocks = pa.array(nanoseconds, pa.time64("ns"), mask=column.is_null().to_numpy(False)).cast(pa.string())
    clocks = pc.replace_substring_regex(clocks, r"(\.000000)?000$", "")
    middle = pc.if_else(days < 0, " days +", " days ")
    return pc.binary_join_element_wise(pa.array(days).cast(pa.string()), middle, clocks, "")


def noted(piece: pa.RecordBatch, notations: Mapping[str, Notation]) -> pa.RecordBatch:
    """The piece, carrying its table's notations wherever it is sliced or sent."""
    return (
        piece.replace_schema_metadata({"notations": msgspec.json.encode(notations)}) if notations else piece
    )


def notations_of(piece: pa.RecordBatch | pa.Table) -> dict[str, Notation]:
    return msgspec.json.decode(
        (piece.schema.metadata or {}).get(b"notations", b"{}"), type=dict[str, Notation]
    )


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


def as_floats(column: pa.Array) -> Floats | None:
    """If every cell is null or a plain number."""
    with contextlib.suppress(pa.ArrowInvalid):
        # A cast that fails is slow, so a few cells go first.
        column[:32].cast(pa.float64(), safe=False)
        return np.asarray(column.cast(pa.float64(), safe=False).to_numpy(False))
    return None


def read_numbers(column: pa.Array, notation: Notation = PLAIN) -> tuple[Floats, Mask]:
    """`as_number` of every cell, as float64; and which cells are neither numbers nor missing."""
    if notation.unit == DURATION:
        return _read_durations(column, notation)
    quick = None if column.type == pa.bool_() else column
    if column.type == pa.string() and not notation.reads_points:
        has_points = pc.any(pc.match_substring(column, ".")).as_py()
        quick = (
            None if has_points else pc.replace_substring(column, ",", "." if notation.decimal == "," else ",")
        )
    if column.type == pa.string() and notation.unit == "%":
        quick = None
    if quick is not None and (numbers := as_floats(quick)) is not None:
        return numbers, np.zeros(len(column), bool)
    text, cells = _distinct_text(column)
    numbers = np.full(len(text), np.nan)
    is_read = matches(text, "0" if notation.unit == "%" else NUMBER if notation.reads_points else "[0-9]+")
    numbers[is_read] = text.filter(is_read).cast(pa.float64()).to_numpy()
    is_text = _read_rest(text, numbers, is_read, _AMOUNT, partial(as_number, notation=notation))
    return numbers[cells], is_text[cells]


def _read_durations(column: pa.Array, notation: Notation) -> tuple[Floats, Mask]:
    text, cells = _distinct_text(column)
    found = pc.extract_regex(text, f"^{PRINTED}$")
    is_read = found.is_valid().to_numpy(False)
    days, hours, minutes, seconds = (
        pc.replace_substring_regex(field, "^$", "0").cast(pa.float64()).to_numpy()
        for field in found.filter(is_read).flatten()
    )
    numbers = np.full(len(text), np.nan)
    numbers[is_read] = days * DAY_SECONDS + hours * 3600 + minutes * 60 + seconds
    is_text = _read_rest(text, numbers, is_read, _AMOUNT, partial(as_number, notation=notation))
    return numbers[cells], is_text[cells]


def read_moments(column: pa.Array, notation: Notation = PLAIN, *, zone: str = "") -> tuple[Floats, Mask]:
    """The same for `as_moment`."""
    text, cells = _distinct_text(column)
    seconds = np.full(len(text), np.nan)
    iso = pc.replace_substring_regex(text, rf"(?i)(:[0-9]{{2}})(?:{ZONE})$", r"\1")
    is_read = matches(iso, r"[1-9][0-9]{3}-[0-9]{2}-[0-9]{2}([T ][0-9]{2}:[0-9]{2}(:[0-9]{2})?)?")
    try:
        seconds[is_read] = iso.filter(is_read).cast(pa.timestamp("s")).cast(pa.int64()).to_numpy()
    except pa.ArrowInvalid:  # a day that does not exist, which is then found cell by cell
        is_read = np.zeros(len(text), bool)
    is_text = _read_rest(text, seconds, is_read, MOMENT, partial(as_moment, notation=notation))
    if zone:
        offsets = written_offsets(text)
        is_zoned = ~np.isnan(offsets + seconds)
        if zone == NO_ZONE:
            seconds[is_zoned] = np.nan
            is_text |= is_zoned
        else:
            offsets = offsets[is_zoned]
            seconds[is_zoned] += _offsets_at(seconds[is_zoned] - offsets, zone) - offsets
    return seconds[cells], is_text[cells]


def written_offsets(text: pa.Array) -> Floats:
    """`written_offset` of every cell, with NaN for none."""
    (zones,) = pc.extract_regex(text, ZONED).flatten()
    return each_distinct(zones, lambda zone: zone and offset_seconds(str(zone)), np.float64)


def _offsets_at(instants: Floats, zone: str) -> Floats:
    """`offset_at` of every instant. It is asked for each only on the days when the clocks change."""
    days, places = np.unique(instants // DAY, return_inverse=True)
    first = np.array([offset_at(day * DAY, zone) for day in days.tolist()], np.float64)
    last = np.array([offset_at((day + 1) * DAY, zone) for day in days.tolist()], np.float64)
    offsets = first[places]
    changing = (first != last)[places]
    offsets[changing] = [offset_at(instant, zone) for instant in instants[changing].tolist()]
    return offsets


def blanked(column: pa.Array, missing: tuple[str, ...], notation: Notation = PLAIN) -> pa.Array:
    """With null wherever `stands_in` holds."""
    if not missing:
        return column
    numbers, _ = read_numbers(column, notation)
    found = np.isin(numbers, np.array(list(map(as_number, missing)), float))
    rest = np.isnan(numbers)
    found[rest] = each_distinct(column.filter(rest), partial(stands_in, missing=missing), bool)
    return pc.if_else(found, pa.scalar(None, column.type), column)


def _distinct_text(column: pa.Array) -> tuple[pa.Array, NDArray[np.int32]]:
    encoded = column.dictionary_encode(null_encoding="encode")
    return trimmed(encoded.dictionary), encoded.indices.to_numpy()


def _read_rest(
    text: pa.Array, values: Floats, is_read: Mask, pattern: str, read: Callable[[str], float | None]
) -> Mask:
    """Fill in the values that have the pattern or unusual characters, one by one. Gives what stays text."""
    is_text = ~is_read & ~pc.is_in(pc.ascii_lower(text), pa.array(list(MISSING))).to_numpy(False)
    if is_text.any():
        tried = np.flatnonzero(is_text & matches(text, rf"{pattern}|.*[^\x00-\x7f].*"))
        found = [read(cell) for cell in text.take(tried).to_pylist()]
        values[tried] = found
        is_text[tried] = [value is None for value in found]
    return np.asarray(is_text)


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
    np.cumsum(mix(places * np.uint64(256) + data), out=sums[1:])
    hashes = np.maximum(mix(np.diff(sums[offsets])), np.uint64(1))
    return np.where(lengths > 0, hashes, np.uint64(0))

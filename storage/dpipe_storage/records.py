"""Encoding a record in the lowest format that can hold it, and decoding it strictly.

A field that came after format 2 says so, as in `tables: Annotated[int, FORMAT_3] = 0`. While it has its
default it is not written, so an earlier release can read the record. What this release does not know is
refused, never skipped.
"""

from collections.abc import Container, Iterable, Iterator, Mapping
from dataclasses import MISSING, dataclass, fields, is_dataclass
from functools import cache
from inspect import get_annotations
from typing import Any, TypeVar

import msgspec

from dpipe_storage.backends.files import StoreError

Record = TypeVar("Record")

# What this release reads up to, and the lowest that it writes.
NEWEST_FORMAT = 3
LOWEST_FORMAT = 2
_SCALARS = frozenset({str, int, float, bool, type(None)})


@dataclass(frozen=True)
class Since:
    format: int


FORMAT_3 = Since(3)


def encode_record(record: object) -> tuple[bytes, int]:
    """Return a record's JSON, and the lowest format that can read it."""
    formats = {LOWEST_FORMAT}
    return msgspec.json.encode(_written(record, formats)), max(formats)


def fields_of(record: object) -> dict[str, Any]:
    """Return a record as the dictionary that the log keeps, and `convert_record` reads."""
    found: dict[str, Any] = msgspec.to_builtins(_written(record, set()))
    return found


def decode_record(name: str, text: msgspec.Raw, kind: type[Record]) -> Record:
    """For text that has passed its checksum, so that only a later release can have made it unreadable."""
    try:
        record = msgspec.json.decode(text, type=kind)
    except msgspec.ValidationError as error:
        raise too_new(name, f"a value that this dpipe does not know ({error})") from error
    for field in _unknown_fields(msgspec.json.decode(text), record):
        raise too_new(name, f"the field {field!r}, which this dpipe does not know")
    return record


def convert_record(name: str, given: Mapping[str, Any], kind: type[Record]) -> Record:
    """The same for fields that the log keeps as a dictionary, because their class is no part of the store."""
    return decode_record(name, msgspec.Raw(msgspec.json.encode(given)), kind)


def too_new(name: str, unknown: str) -> StoreError:
    return StoreError(f"{name} is too new: it has {unknown}. Upgrade dpipe.")


def _written(value: Any, formats: set[int]) -> Any:
    if isinstance(value, dict):
        return value if _are_scalars(value.values()) else {k: _written(v, formats) for k, v in value.items()}
    if isinstance(value, list | tuple):
        return value if _are_scalars(value) else tuple(_written(item, formats) for item in value)
    if not (is_dataclass(value) or isinstance(value, msgspec.Struct)):
        return value
    written = {}
    if isinstance(value, msgspec.Struct) and (config := value.__struct_config__).tag_field:
        written[config.tag_field] = config.tag
    for name, (format, default) in _formats_of(type(value)).items():  # type: ignore[arg-type]
        own = getattr(value, name)
        if format == LOWEST_FORMAT or own != default:
            formats.add(format)
            written[name] = _written(own, formats)
    return written


@cache
def _formats_of(kind: Any) -> dict[str, tuple[int, object]]:
    """Return each field's format and default."""
    hints = {name: hint for base in kind.__mro__[::-1] for name, hint in get_annotations(base).items()}
    found = {}
    for field in msgspec.structs.fields(kind) if issubclass(kind, msgspec.Struct) else fields(kind):
        marks = [each for each in getattr(hints[field.name], "__metadata__", ()) if isinstance(each, Since)]
        has_factory = field.default_factory not in (MISSING, msgspec.NODEFAULT)
        default = field.default_factory() if has_factory else field.default  # type: ignore[operator]
        found[field.name] = (marks[0].format if marks else LOWEST_FORMAT, default)
    return found


def _are_scalars(values: Iterable[object]) -> bool:
    return _SCALARS.issuperset(map(type, values))


def _unknown_fields(written: Any, decoded: Any) -> Iterator[str]:
    """msgspec drops them without a word, and has no option against that for dataclasses."""
    if isinstance(written, dict) and (is_dataclass(decoded) or isinstance(decoded, msgspec.Struct)):
        tag = decoded.__struct_config__.tag_field if isinstance(decoded, msgspec.Struct) else None
        for name, value in written.items():
            if name not in _field_names(decoded):
                if name != tag:
                    yield name
            elif isinstance(value, dict | list):
                yield from _unknown_fields(value, getattr(decoded, name))
    elif isinstance(written, dict) and isinstance(decoded, dict):
        yield from _unknown_fields(list(written.values()), list(decoded.values()))
    elif isinstance(written, list) and isinstance(decoded, list | tuple) and not _are_scalars(written):
        for value, item in zip(written, decoded, strict=False):
            if isinstance(value, dict | list):
                yield from _unknown_fields(value, item)


def _field_names(record: Any) -> Container[str]:
    names: Container[str] = record.__dataclass_fields__ if is_dataclass(record) else record.__struct_fields__
    return names

"""Decoding a record strictly: what this release does not know is refused, never skipped."""

from collections.abc import Container, Iterator, Mapping
from dataclasses import is_dataclass
from typing import Any, TypeVar

import msgspec

from dpipe_storage.backends.files import StoreError

Record = TypeVar("Record")


def decode_record(name: str, text: msgspec.Raw, kind: type[Record]) -> Record:
    """For text that has passed its checksum, so that only a later release can have made it unreadable."""
    try:
        record = msgspec.json.decode(text, type=kind)
    except msgspec.ValidationError as error:
        raise too_new(name, f"a value that this dpipe does not know ({error})") from error
    for field in _unknown_fields(msgspec.json.decode(text), record):
        raise too_new(name, f"the field {field!r}, which this dpipe does not know")
    return record


def convert_record(name: str, fields: Mapping[str, Any], kind: type[Record]) -> Record:
    """The same for fields that the log keeps as a dictionary, because their class is no part of the store."""
    return decode_record(name, msgspec.Raw(msgspec.json.encode(fields)), kind)


def too_new(name: str, unknown: str) -> StoreError:
    return StoreError(f"{name} is too new: it has {unknown}. Upgrade dpipe.")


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
    elif isinstance(written, list) and isinstance(decoded, list | tuple):
        for value, item in zip(written, decoded, strict=False):
            if isinstance(value, dict | list):
                yield from _unknown_fields(value, item)


def _field_names(record: Any) -> Container[str]:
    names: Container[str] = record.__dataclass_fields__ if is_dataclass(record) else record.__struct_fields__
    return names

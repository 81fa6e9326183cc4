"""JSON Lines. The whole file is scanned for columns and types, since a key may first appear at its end."""

import io
import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import msgspec
import pyarrow as pa

from dpipe.errors import InputError
from dpipe.ingest.formats.streams import open_text
from dpipe.ingest.formats.table import Arrays, Note, Request, Table, check_width
from dpipe.location import Location
from dpipe.messages import listed
from dpipe.space.values import name_key
from dpipe_storage.backends.files import Stat

CHUNK_BYTES = 1 << 20
# Lines are limited too, because a chunk gets every column, however few keys its lines have.
CHUNK_LINES = 1024

Record = dict[str, Any]


@dataclass(frozen=True)
class _KeyColumn:
    keys: tuple[str, ...]  # the spellings of its name
    type: pa.DataType

    def read(self, records: Sequence[Record]) -> pa.Array:
        values = [record.get(self.keys[0]) for record in records]
        for key in self.keys[1:]:
            values = [record.get(key, value) for record, value in zip(records, values, strict=True)]
        if self.type == pa.string():
            values = [value if value is None or isinstance(value, str) else _text(value) for value in values]
        return pa.array(values, self.type, from_pandas=True)


def open_json_lines(location: Location, request: Request) -> Table:
    columns, rows = _scan(location, request.where, location.stat())

    def pieces(note: Note) -> Iterator[Arrays]:
        for column in columns:
            if len(column.keys) > 1:
                note(f"{request.where}: the keys {listed(column.keys)} are read as one column.")
        for records in _chunks(location, request.where):
            yield [column.read(records) for column in columns]

    return Table([column.keys[0] for column in columns], pieces, lambda: rows)


@lru_cache(maxsize=64)
def _scan(location: Location, where: str, state: Stat) -> tuple[list[_KeyColumn], int]:
    """Find the columns and count the rows. `state` only keeps a changed file out of the cache.

    Spellings of one name, such as Speed and speed, are one column unless some line has two of them.
    """
    kinds: dict[str, set[str]] = {}
    names: dict[str, str] = {}
    apart: set[str] = set()
    rows = 0
    for records in _chunks(location, where):
        rows += len(records)
        layouts: dict[tuple[str, ...], list[Record]] = {}
        for record in records:
            layouts.setdefault(tuple(record), []).append(record)
        for keys, alike in layouts.items():
            for key in keys:
                if key not in names:
                    names[key] = name_key(key)
                kinds.setdefault(key, set()).update(_kinds([record[key] for record in alike]))
            apart.update(name for name, count in Counter(map(names.get, keys)).items() if name and count > 1)
        check_width(where, len(kinds))
    spellings: dict[tuple[str, str], list[str]] = {}
    for key, name in names.items():
        spellings.setdefault((name, key if name in apart else ""), []).append(key)
    columns = [
        _KeyColumn(tuple(keys), _type({kind for key in keys for kind in kinds[key]}))
        for keys in spellings.values()
    ]
    return columns, rows


def _kinds(values: Sequence[Any]) -> set[str]:
    kinds = {kind.__name__ for kind in set(map(type, values))} - {"NoneType"}
    if "int" in kinds:
        largest = max(abs(value) for value in values if isinstance(value, int))
        if largest > 2**53:
            kinds.add("long" if largest < 2**63 else "str")
    return kinds


def _type(kinds: set[str]) -> pa.DataType:
    """Dates, mixed columns, nested values and whole numbers that no other type holds exactly stay text."""
    if kinds == {"bool"}:
        return pa.bool_()
    if kinds and kinds <= {"int", "long"}:
        return pa.int64()
    return pa.float64() if kinds and kinds <= {"int", "float"} else pa.string()


def _text(value: object) -> str | None:
    text = msgspec.json.encode(value).decode()
    return None if text == "null" else text  # NaN


def _chunks(location: Location, where: str) -> Iterator[list[Record]]:
    records: list[Record] = []
    size = 0
    with io.TextIOWrapper(open_text(location), "utf-8-sig", newline="\n") as file:
        for number, line in enumerate(file, 1):
            if not line.isspace():
                records.append(_parse(line, where, number))
                size += len(line)
            if size >= CHUNK_BYTES or len(records) == CHUNK_LINES:
                yield records
                records = []
                size = 0
    if records:
        yield records


def _parse(line: str, where: str, number: int) -> Record:
    try:
        try:
            record = msgspec.json.decode(line)
        except msgspec.DecodeError:
            record = json.loads(line)  # slower, but it knows the NaN that Python writes
    except (ValueError, RecursionError):
        record = None
    if not isinstance(record, dict):
        raise InputError(
            f"{where} cannot be read: line {number} is {line.strip()[:60]!r}. "
            "Put one JSON object on each line, in UTF-8."
        )
    return record

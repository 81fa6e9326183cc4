"""A recorded decision, and its row in a journal."""

import secrets
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Self

import msgspec
import pyarrow as pa

from dpipe.errors import InputError
from dpipe.ingest.columns import noted, spelled
from dpipe.ingest.sources.source import DECISION_ID
from dpipe.query.decision import Decision
from dpipe.space.schema import Schema
from dpipe.space.values import as_word
from dpipe_storage.experiences.contents import PLAIN, Notation
from dpipe_storage.journal.lookup import find_rows
from dpipe_storage.journal.segments import Journal


class Recorded(NamedTuple):
    """These names are a journal's columns. The last four hold JSON."""

    id: str
    time: int  # microseconds since 1970
    state: str
    situation: bytes
    options: bytes
    answer: bytes
    confirmed: bytes | None = None  # among the confirmations, the action that proved right


class RecordedAnswer(msgspec.Struct):
    """What is kept of a decision. Its precedents are not, since its state gives them again."""

    action: dict[str, Any]
    confidence: dict[str, float]
    ranges: dict[str, tuple[float, float]]
    unfamiliar: bool
    novelty: float | None
    round: str

    @classmethod
    def of(cls, decision: Decision) -> Self:
        return cls(
            decision.action,
            decision.confidence,
            decision.ranges,
            decision.unfamiliar,
            decision.novelty,
            decision.round,
        )


class RecordedOptions(msgspec.Struct, omit_defaults=True):
    """The keywords of `Base.decide` that the caller gave."""

    min_confidence: float = 0.0
    where: Any = None
    accept: Any = None
    deadline: float | None = None


COLUMNS = pa.schema(
    (name, pa.timestamp("us", "UTC") if name == "time" else pa.string()) for name in Recorded._fields
)


def as_table(records: Sequence[Recorded]) -> pa.Table:
    return pa.table(list(zip(*records, strict=True)), schema=COLUMNS)


def records_of(table: pa.Table) -> list[Recorded]:
    kinds = [pa.string(), pa.int64(), pa.string(), *[pa.binary()] * 4]
    columns = (table[name].cast(kind).to_pylist() for name, kind in zip(Recorded._fields, kinds, strict=True))
    return [Recorded(*row) for row in zip(*columns, strict=True)]


def latest_of(records: Iterable[Recorded]) -> dict[str, Recorded]:
    """The last record of each id."""
    latest: dict[str, Recorded] = {}
    for record in records:
        if record.id not in latest or record.time > latest[record.id].time:
            latest[record.id] = record
    return latest


def find_latest(journal: Journal, ids: Collection[str]) -> dict[str, Recorded]:
    return latest_of(record for table in find_rows(journal, ids) for record in records_of(table))


def id_for(schema: Schema, situation: Mapping[str, object]) -> str:
    """The situation's own id or, if it has none, a new one that no spreadsheet takes for a number."""
    if schema.id is not None:
        cells = situation if schema.id in situation else schema.respelled(situation)
        if isinstance(cell := cells.get(schema.id), list | dict):
            raise InputError(f"The id {schema.id!r} is {cell!r:.80}. Give one text or number.")
        if own := as_word(cell):
            return own
    return f"d-{secrets.token_hex(12)}"


def id_column(schema: Schema) -> str:
    """The column in which a confirmed experience has its decision's id."""
    return schema.id or DECISION_ID


def situation_of(schema: Schema, text: bytes) -> dict[str, object]:
    return schema.respelled(msgspec.json.decode(text))


def table_of(
    rows: Sequence[Mapping[str, object]], columns: Iterable[str], notations: Mapping[str, Notation]
) -> pa.RecordBatch:
    """Situations as a table that reads as each of them did alone."""
    cells = {name: _column([row.get(name) for row in rows], notations.get(name, PLAIN)) for name in columns}
    return noted(pa.record_batch(cells), notations)


def _column(values: Sequence[object], notation: Notation) -> pa.Array:
    kinds = set(map(type, values)) - {type(None)}
    is_exact = all(abs(value) < 2**53 for value in values if type(value) is int)
    if kinds and is_exact and (kinds <= {int, float} or kinds == {bool}):
        return pa.array(values)
    if notation.decimal == ",":
        return spelled(repr(value).replace(".", ",") if type(value) is float else value for value in values)
    return spelled(values)

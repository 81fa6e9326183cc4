"""Recording the decisions of a table. A piece that is decided twice gets the same ids and times."""

import secrets
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import msgspec
import pyarrow as pa

from dpipe.ingest.columns import notations_of, read_numbers, values_of
from dpipe.ingest.notation import in_plain_notation, noted_columns
from dpipe.query.recording.recorded import Recorded, RecordedAnswer, RecordedOptions, as_table
from dpipe.query.serving.question import DecideOptions
from dpipe.query.serving.served import Served
from dpipe.space.schema import Schema
from dpipe.space.times.durations import DURATION
from dpipe.space.values import as_word
from dpipe_storage.experiences.contents import PLAIN
from dpipe_storage.journal.segments import Journal


@dataclass(frozen=True)
class TableRecording:
    """One run. Rows are numbered from 1, and on through its tables."""

    name: str = field(default_factory=lambda: secrets.token_hex(8))
    started: int = field(default_factory=lambda: time.time_ns() // 1000)

    def ids(self, schema: Schema, cells: pa.RecordBatch, rows: Sequence[int]) -> list[str]:
        own = values_of(cells[schema.id]) if schema.id in cells.column_names else [None] * len(rows)
        return [as_word(cell) or f"d-{self.name}-{row}" for cell, row in zip(own, rows, strict=True)]

    def write(
        self,
        served: Served,
        options: DecideOptions,
        cells: pa.RecordBatch,
        rows: Sequence[int],
        answers: Iterable[RecordedAnswer],
    ) -> None:
        schema = served.version.schema
        encode = msgspec.json.encode
        keywords = encode(RecordedOptions(options.min_confidence, options.where, options.accept))
        situations = _situations(schema, cells, options.accept_columns)
        records = [
            # A later row of an id counts as its later decision.
            Recorded(id, self.started + row, served.state_name, encode(situation), keywords, encode(answer))
            for id, row, situation, answer in zip(
                self.ids(schema, cells, rows), rows, situations, answers, strict=True
            )
        ]
        if records:
            Journal(served.store, "decisions").append(as_table(records))


def _situations(schema: Schema, cells: pa.RecordBatch, needed: Sequence[str]) -> list[dict[str, object]]:
    """The columns that the store knows, in a form that reads the same without the table's notation."""
    kept = {*schema.columns, *schema.ignored}.difference(part.name for part in schema.parts).union(needed)
    columns = {name: cells[name] for name in cells.column_names if name in kept}
    notations = notations_of(cells)
    for name in noted_columns(schema).intersection(columns):
        notation = notations.get(name, PLAIN)
        if columns[name].type == pa.string() and notation != schema.notations.get(name, PLAIN):
            numbers, is_text = read_numbers(columns[name], notation)
            is_number = not is_text.any() and notation.unit != DURATION
            columns[name] = pa.array(numbers) if is_number else in_plain_notation(columns[name], notation)
    situations: list[dict[str, object]] = pa.record_batch(columns).to_pylist()
    return situations

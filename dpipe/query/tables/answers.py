"""What `dpipe decide` gives for a table: each row's decision, with the columns that lead back to the row."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from dpipe.ingest.encode import Encoded
from dpipe.ingest.formats.table import Note
from dpipe.ingest.schema.naming import expand_ranges, free_name
from dpipe.ingest.sources.source import DECISION_ID, Source
from dpipe.messages import listed
from dpipe.query.bookmark import VersionOrState
from dpipe.query.decision import Decision, json_safe
from dpipe.query.recording.recorded import RecordedAnswer
from dpipe.query.recording.tables import TableRecording
from dpipe.query.serving.policy import lacks_policy
from dpipe.query.serving.question import DecideOptions, Question
from dpipe.query.serving.served import Served
from dpipe.query.tables.decided import DecidedColumn, DecidedTable
from dpipe.query.tables.frames import STATE, accept_cells, read_encoded
from dpipe.space.schema import Schema

ROW = "row"
# A line of JSON is long, since it holds the precedents.
JSON_PIECE_ROWS = 256

# A row of columns, or a line of JSON, for each input row.
Answers: TypeAlias = pa.RecordBatch | list[str]


@dataclass(frozen=True)
class AnswerRequest:
    decide_options: DecideOptions
    keep: tuple[str, ...] = ()  # the input's columns to copy
    as_json: bool = False
    version: VersionOrState = None
    recording: TableRecording | None = None


@dataclass(frozen=True)
class InputPiece:
    """Consecutive rows of the input."""

    encoded: Encoded
    copied: dict[str, pa.Array]  # the row's number, the id and the kept columns
    cells: pa.RecordBatch | None  # only for records, and for JSON, whose reasons quote them
    accept_cells: list[dict[str, object]]


def read_pieces(
    served: Served, sources: Sequence[Source], request: AnswerRequest, note: Note
) -> Iterator[InputPiece]:
    """Rows are numbered from 1, and on through the tables, so that no two have one number."""
    tell_limits(served, request, note)
    # Several tables may differ in a column's type, and text holds every type.
    as_text = dict.fromkeys(copied_names(served.encoder.schema, sources, request.keep), len(sources) > 1)
    first_row = 1
    for table, encoded in read_encoded(served.encoder, sources, note):
        yield from input_pieces(table, encoded, request, as_text, first_row)
        first_row += len(table)


def tell_limits(served: Served, request: AnswerRequest, note: Note) -> None:
    if served.version.schema.episodes is not None and not served.by_value:
        note(lacks_policy(served.number))
    if unknown := served.under(request.decide_options).unknown_parts:
        parts = listed([served.parts[index].name for index in unknown])
        note(f"No experience that meets the conditions has a known {parts}, so that is left empty.")


def input_pieces(
    table: pa.RecordBatch,
    encoded: Encoded,
    request: AnswerRequest,
    as_text: Mapping[str, bool],
    first_row: int,
) -> Iterator[InputPiece]:
    """`as_text` has the columns to copy, and whether each is turned into text."""
    copied = {ROW: pa.array(np.arange(first_row, first_row + len(table)))}
    for name, is_text in as_text.items():
        cells = table.column(name) if name in table.column_names else pa.nulls(len(table), pa.string())
        copied[free_name(name, copied)] = cells.cast(pa.string()) if is_text else cells
    step = JSON_PIECE_ROWS if request.as_json else max(1, len(table))
    for start in range(0, max(1, len(table)), step):
        rows = slice(start, start + step)
        yield InputPiece(
            Encoded(encoded.points[rows], encoded.unused[rows]),
            {name: cells[rows] for name, cells in copied.items()},
            table.take(np.arange(len(table))[rows]) if request.as_json or request.recording else None,
            accept_cells(request.decide_options, table[rows]),
        )


def answer(served: Served, request: AnswerRequest, piece: InputPiece) -> Answers:
    options = request.decide_options
    served = served.under(options)
    decide = _as_json_lines if request.as_json else _as_columns
    if (recording := request.recording) is None:
        return decide(served, options, piece)[0]
    assert piece.cells is not None
    rows = piece.copied[ROW].to_pylist()
    ids = recording.ids(served.version.schema, piece.cells, rows)
    copied = {name: cells for name, cells in piece.copied.items() if name != DECISION_ID}
    answers, recorded = decide(
        served, options, replace(piece, copied=copied | {DECISION_ID: pa.array(ids, pa.string())})
    )
    recording.write(served, options, piece.cells, rows, recorded)
    return answers


def copied_names(schema: Schema, sources: Sequence[Source], keep: Sequence[str]) -> list[str]:
    columns = list(dict.fromkeys(name for source in sources for name in source.for_schema(schema).columns))
    ids = [schema.id] if schema.id in columns else []
    return list(dict.fromkeys([*ids, *expand_ranges(columns, keep, "--keep")]))


def _as_columns(
    served: Served, decide_options: DecideOptions, piece: InputPiece
) -> tuple[Answers, Iterable[RecordedAnswer]]:
    decided = DecidedTable(served, piece.encoded, decide_options, piece.accept_cells)
    columns = {name: column.as_arrow() for name, column in decided.columns().items()}
    for name, cells in piece.copied.items():
        columns[free_name(name, columns)] = cells
    columns[free_name(STATE, columns)] = pa.repeat(served.state_name, len(piece.encoded.points))
    return pa.record_batch(columns), _recorded(decided)


def _recorded(decided: DecidedTable) -> Iterator[RecordedAnswer]:
    def cells(column: DecidedColumn) -> list[Any]:
        return list(column.as_arrow().to_pylist())

    action = {name: cells(column) for name, column in decided.action.items()}
    confidence = {name: cells(column) for name, column in decided.confidence.items()}
    ranges = {name: (cells(low), cells(high)) for name, (low, high) in decided.ranges.items()}
    others = zip(cells(decided.unfamiliar), cells(decided.novelty), cells(decided.round), strict=True)
    for row, (unfamiliar, novelty, round) in enumerate(others):
        yield RecordedAnswer(
            {name: own[row] for name, own in action.items()},
            {name: own[row] for name, own in confidence.items()},
            {name: (low[row], high[row]) for name, (low, high) in ranges.items() if low[row] is not None},
            unfamiliar,
            novelty,
            round,
        )


def _as_json_lines(
    served: Served, decide_options: DecideOptions, piece: InputPiece
) -> tuple[Answers, Iterable[RecordedAnswer]]:
    lines = []
    recorded = []
    assert piece.cells is not None
    for row, situation in enumerate(piece.cells.to_pylist()):
        decision = _decide_row(served, decide_options, piece.encoded, row, situation)
        recorded.append(RecordedAnswer.of(decision))
        record = decision.to_dict()
        state = record.pop(STATE)
        for name, cells in piece.copied.items():
            record[free_name(name, record)] = json_safe(cells[row].as_py())
        record[free_name(STATE, record)] = state
        lines.append(json.dumps(record, allow_nan=False))
    return lines, recorded


def _decide_row(
    served: Served, decide_options: DecideOptions, encoded: Encoded, row: int, situation: dict[str, object]
) -> Decision:
    features = served.version.schema.features
    unused = tuple(features[index].name for index in np.flatnonzero(encoded.unused[row]))
    query = served.new_query(encoded.points[row : row + 1], encoded.unused[row : row + 1])
    return served.decide(Question(query, unused, decide_options, situation))

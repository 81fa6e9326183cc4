"""Deciding for whole tables."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from dpipe.errors import InputError
from dpipe.ingest.columns import column_or_empty, plain, values_of
from dpipe.ingest.encode import Encoded, encode_table, require_features
from dpipe.ingest.formats.table import Note
from dpipe.ingest.schema.naming import free_name
from dpipe.ingest.sources.gather import gather
from dpipe.ingest.sources.source import Source
from dpipe.messages import suggestion
from dpipe.query.serving.opened import OpenVersion
from dpipe.query.serving.question import DecideOptions, RowCells
from dpipe.query.serving.served import Served
from dpipe.query.tables.decided import DecidedTable
from dpipe.space.encoder import Encoder
from dpipe.space.misspelling import misspellings, unknown_names
from dpipe.space.points import Points
from dpipe.space.schema import Schema

# This column comes last, so that a user's own column of this name keeps it.
STATE = "state"


def read_encoded(
    encoder: Encoder, sources: Sequence[Source], note: Note | None = None
) -> Iterator[tuple[pa.RecordBatch, Encoded]]:
    """Yield each piece with its encoding. Tables with no rows give one empty piece."""
    schema = encoder.schema
    is_empty = True
    for source in sources:
        row = 1
        source = source.for_schema(schema)
        # Even with no rows, or a lone row that was taken for a header would get no answer.
        require_features(schema, source.columns, source.name)
        for table in source.pieces(note):
            yield table, encode_situations(encoder, table, source.name, row)
            row = row + len(table)
            is_empty = False
    if is_empty:
        nothing = pa.record_batch({name: pa.array([], pa.string()) for name in schema.columns})
        yield nothing, encode_table(encoder, nothing)


def encode_situations(encoder: Encoder, table: pa.RecordBatch, source: str, first_row: int) -> Encoded:
    _refuse_misspelled_columns(encoder.schema, table, source)
    return encode_table(encoder, table, source=source, first_row=first_row)


def _refuse_misspelled_columns(schema: Schema, table: pa.RecordBatch, source: str) -> None:
    """Records that spell a key in two ways give a table two columns, each filled where the other is empty."""
    features = frozenset(feature.column for feature in schema.features)
    for name, meant in misspellings(unknown_names(schema, table.column_names), features):
        stray, given = (column_or_empty(table, each).is_null(nan_is_null=True) for each in (name, meant))
        if stray.false_count and not pc.or_(stray, given).false_count:
            raise InputError(
                f"{source} has {name!r} only in rows that lack the feature {meant!r}. If that is a "
                "misspelling, correct it. If it is another column, remove it."
            )


def sources_of(frame: object) -> list[Source]:
    if isinstance(frame, Mapping):
        raise InputError("A table is needed here, such as a DataFrame. For one situation, use decide.")
    return gather(frame)


def encode_frame(served: OpenVersion, frame: object) -> Encoded:
    return _joined([encoded for _, encoded in read_encoded(served.encoder, sources_of(frame))])


def _joined(pieces: Sequence[Encoded]) -> Encoded:
    return Encoded(
        Points.join([piece.points for piece in pieces]), np.concatenate([p.unused for p in pieces])
    )


def accept_cells(decide_options: DecideOptions, table: pa.RecordBatch) -> list[dict[str, object]]:
    """For each row, the cells that `accept` reads; or nothing if it reads none."""
    if not (len(table) and (names := decide_options.accept_columns)):
        return []
    for name in names:
        if name not in table.column_names:
            advice = suggestion(name, table.column_names)
            raise InputError(f"accept reads the column {name!r}, which the table lacks. {advice}")
    columns = [values_of(plain(table.column(name))) for name in names]
    return [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]


def decide_frame(served: Served, frame: object, decide_options: DecideOptions) -> pd.DataFrame:
    pieces = []
    cells = []
    for table, encoded in read_encoded(served.encoder, sources_of(frame)):
        pieces.append(encoded)
        cells += accept_cells(decide_options, table)
    decisions = with_state(served, decide_encoded(served, _joined(pieces), decide_options, cells))
    return decisions.set_axis(frame.index) if isinstance(frame, pd.DataFrame) else decisions


def with_state(served: Served, decisions: pd.DataFrame) -> pd.DataFrame:
    return decisions.assign(**{free_name(STATE, decisions.columns): served.state_name})


def decide_encoded(
    served: Served, encoded: Encoded, decide_options: DecideOptions, cells: RowCells | None = None
) -> pd.DataFrame:
    columns = DecidedTable(served, encoded, decide_options, cells).columns()
    return pd.DataFrame({name: column.cells for name, column in columns.items()})

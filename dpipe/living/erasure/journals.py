"""Erasing from the recorded decisions and the confirmations."""

from collections.abc import Collection, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dpipe.ingest.changes.fingerprints import of_values
from dpipe.query.recording.recorded import id_column, situation_of, table_of
from dpipe.space.points import Mask
from dpipe.space.schema import Schema
from dpipe.space.values import as_word
from dpipe.version.record import served_schema
from dpipe_storage.journal.lookup import hours_with
from dpipe_storage.journal.upkeep import journals_of
from dpipe_storage.log import read_state
from dpipe_storage.store import Store


def erase_records(
    store: Store, schema: Schema, ids: Collection[object], rows: Sequence[pa.RecordBatch]
) -> int:
    """Delete the records of these ids and of these stored rows, and count them.

    In a store without ids, a row that was not confirmed has as its records all with its features.
    """
    column = id_column(schema)
    own = [cell for piece in rows if column in piece.column_names for cell in piece[column].to_pylist()]
    wanted = {as_word(each) for each in [*ids, *own]} - {""}
    features = list(dict.fromkeys(feature.column for feature in schema.features))
    hashed = of_values(features).of_piece
    unnamed = [
        piece.filter(piece[column].is_null()) if column in piece.column_names else piece for piece in rows
    ]
    hashes = [] if schema.id else [hashed(piece) for piece in unnamed if len(piece)]

    def is_erased(table: pa.Table) -> Mask:
        found = pc.is_in(table["id"], pa.array(wanted, pa.string())).to_numpy()
        if hashes:
            situations = [situation_of(schema, text) for text in table["situation"].to_pylist()]
            found = found | np.isin(
                hashed(table_of(situations, features, schema.notations)), np.concatenate(hashes)
            )
        return np.asarray(found)

    return sum(
        journal.drop(hour, is_erased)
        for journal in journals_of(store)
        for hour in (list(journal.hours()) if hashes else hours_with(journal, wanted))
    )


def erase_records_of_ids(store: Store, ids: Sequence[object]) -> None:
    """An id may have been decided without ever becoming an experience."""
    if ids and (schema := served_schema(store, read_state(store))) is not None:
        erase_records(store, schema, ids, ())

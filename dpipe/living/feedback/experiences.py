"""Turning confirmed decisions into the rows of a table that `add` takes."""

from collections.abc import Iterator, Sequence

import msgspec
import numpy as np
import pyarrow as pa

from dpipe.errors import InputError
from dpipe.ingest.changes.by_id import find_standing
from dpipe.ingest.changes.history import History
from dpipe.ingest.columns import hash_words
from dpipe.ingest.encode import require_addable
from dpipe.query.recording.recorded import Recorded, id_column, situation_of, table_of
from dpipe.results import RefusedId
from dpipe.space.encoder import Encoder
from dpipe.space.schema import Schema
from dpipe.space.values import as_word
from dpipe_storage.experiences.rows import Experiences
from dpipe_storage.log import read_state
from dpipe_storage.state import State
from dpipe_storage.store import Store

Row = dict[str, object]


def as_experiences(
    store: Store, schema: Schema, records: Sequence[Recorded], refused: list[RefusedId]
) -> pa.RecordBatch | None:
    """A record that cannot become an experience is appended to `refused`, and holds up no other."""
    if not records:
        return None
    state = read_state(store)
    ids = id_column(schema)
    columns = list(dict.fromkeys([*state.contents.batches[0].columns, *schema.columns, *schema.ignored, ids]))
    # An action that came with the situation has not been confirmed.
    unconfirmed = dict.fromkeys(part.name for part in schema.parts)
    stored = dict(_stored_cells(store, state, schema, [record.id for record in records]))
    rows = []
    for place, record in enumerate(records):
        row = stored.get(place, {}) | situation_of(schema, record.situation) | unconfirmed
        row |= msgspec.json.decode(record.confirmed or b"{}") | {ids: record.id}
        if schema.time is None or as_word(row.get(schema.time)):
            rows.append(row)
        else:
            reason = f"Its situation has no {schema.time!r}. Give that column with the confirmation."
            refused.append({"id": record.id, "reason": reason})
    encoder = Encoder(schema.without_encoders())

    def readable(some: list[Row]) -> list[Row]:
        """A decision does not read the columns of weight and time, so they may hold anything."""
        try:
            require_addable(encoder, table_of(some, columns, schema.notations), "Its record")
        except InputError as error:
            if len(some) > 1:
                return readable(some[: len(some) // 2]) + readable(some[len(some) // 2 :])
            refused.append({"id": str(some[0][ids]), "reason": str(error)})
            return []
        return some

    rows = rows and readable(rows)
    return table_of(rows, columns, schema.notations) if rows else None


def _stored_cells(
    store: Store, state: State, schema: Schema, ids: Sequence[str]
) -> Iterator[tuple[int, Row]]:
    """For each id that the store holds: its place, and the cells that are no features, such as its weight."""
    if schema.id is None:
        return
    features = {feature.column for feature in schema.features}
    wanted, places = np.unique(hash_words(pa.array(ids, pa.string())), return_index=True)
    experiences = Experiences(store, state.contents.batches)
    with History(store, state) as history:
        for numbers, found in find_standing(history, schema.id, wanted):
            for place, row in zip(places[found].tolist(), experiences.take(numbers), strict=True):
                yield place, {name: cell for name, cell in row.items() if name not in features}

"""What `dpipe similar` prints: a row for each situation and each of its nearest experiences."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa

from dpipe.ingest.formats.table import Note
from dpipe.ingest.schema.naming import free_name
from dpipe.ingest.sources.source import Source
from dpipe.query.serving.opened import OpenVersion
from dpipe.query.serving.opening import open_version
from dpipe.query.similar import Nearby, SimilarOptions, find_nearby
from dpipe.query.tables.frames import read_encoded
from dpipe.space.points import Ints
from dpipe.space.values import spell
from dpipe_storage.store import Store

PIECE_ROWS = 4096


def similar_rows(
    location: str, sources: Sequence[Source], options: SimilarOptions, note: Note
) -> Iterator[pa.RecordBatch]:
    """Situations are numbered from 1, and on through the tables."""
    opened = open_version(Store.open(location), None)
    step = max(1, PIECE_ROWS // options.count)
    first = 1
    for _, encoded in read_encoded(opened.encoder, sources, note):
        points = opened.as_given(encoded.points, encoded.unused)
        for start in range(0, max(1, len(points)), step):
            tile = points[start : start + step]
            yield _as_table(
                opened, first + start, list(find_nearby(opened, tile, options)) if len(tile) else []
            )
        first += len(points)


def _as_table(opened: OpenVersion, first: int, found: Sequence[Nearby]) -> pa.RecordBatch:
    experiences = np.array([number for nearby in found for number in nearby.experiences], np.int64)
    columns = {
        "situation": [row for row, nearby in enumerate(found, first) for _ in nearby.experiences],
        "rank": [rank for nearby in found for rank in range(1, len(nearby.experiences) + 1)],
        "distance": [float(f"{distance:.6g}") for nearby in found for distance in nearby.distances],
    }
    return with_stored_cells(opened, experiences, columns)


def with_stored_cells(
    opened: OpenVersion, experiences: Ints, leading: Mapping[str, object]
) -> pa.RecordBatch:
    """The leading columns; each experience's id, or its source and row; and its other cells as typed."""
    id_column = opened.version.schema.id
    added = dict(leading)
    if id_column is None:
        added["source"], added["row"] = opened.experiences.source(experiences)
    names = dict.fromkeys(name for batch in opened.contents.batches for name in batch.columns)
    rows = opened.experiences.take(experiences)
    # The user's columns keep their names.
    columns = {free_name(name, names): cells for name, cells in added.items()}
    for name in sorted(names, key=lambda name: name != id_column):
        columns[name] = pa.array([spell(row.get(name)) for row in rows], pa.string())
    return pa.record_batch(columns)

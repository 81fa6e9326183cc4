"""The zones of a version's dates, which format 1 did not record. The stored cells still show them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dpipe.space.schema import Schema
from dpipe.space.times.column_zones import sample_offsets, zone_with
from dpipe.space.times.dates import as_moment
from dpipe.space.times.zones import written_offset
from dpipe.space.values import spell
from dpipe_storage.experiences.contents import PLAIN, Batch
from dpipe_storage.experiences.rows import Experiences
from dpipe_storage.store import Store

SAMPLE_RUNS = 16
RUN_ROWS = 128


def with_zones(schema: Schema, store: Store, batches: Sequence[Batch]) -> Schema:
    """Each date that has no zone gets one in which the stored cells read as they were fitted: as written."""
    columns = {feature.column for feature in schema.features if feature.kind == "date" and not feature.zone}
    if not columns:
        return schema
    experiences = Experiences(store, batches)
    zones = {column: _zone(experiences, column, schema) for column in columns}
    features = (replace(each, zone=zones.get(each.column, each.zone)) for each in schema.features)
    return replace(schema, features=tuple(features))


def _zone(experiences: Experiences, column: str, schema: Schema) -> str:
    """Empty if a cell names no zone, or if no one zone has all the offsets."""
    notation = schema.notations.get(column, PLAIN)
    count = len(experiences)
    instants = []
    offsets = []
    for start in range(0, count, max(RUN_ROWS, -(-count // SAMPLE_RUNS))):
        for row in experiences.take(np.arange(start, min(start + RUN_ROWS, count))):
            instant = as_moment(row.get(column), notation, zone="UTC")
            if instant is None or np.isnan(instant):
                continue
            if (offset := written_offset(spell(row[column]))) is None:
                return ""
            instants.append(instant)
            offsets.append(offset)
    return zone_with([sample_offsets(np.array(instants), np.array(offsets))]) if offsets else ""

"""Reading the experiences that came after a version was fitted. This imports Arrow and Zarr."""

import numpy as np
import pyarrow as pa

from dpipe.errors import InputError
from dpipe.ingest.blocks import read_numbered
from dpipe.ingest.encode import encode_labels, encode_table, identities
from dpipe.ingest.schema.extend import extended
from dpipe.space.encoder import Encoder
from dpipe.space.hashing import hash_points
from dpipe.space.points import Ints
from dpipe.space.schema import Schema
from dpipe.version.backlog import UnreadableError
from dpipe.version.geometry import Placer
from dpipe.version.overlay import LATE_FOLD, Late
from dpipe.version.record import Version
from dpipe_storage.experiences.contents import Contents
from dpipe_storage.store import Store
from dpipe_storage.tables import Member


def read_late(
    store: Store, version: Version, contents: Contents, numbers: Ints, known: tuple[Schema, Late | None]
) -> tuple[Schema, Late]:
    """What is `known` of earlier experiences, with those that have these numbers, which ascend."""
    schema = known[0]
    pieces = [] if known[1] is None else [known[1]]
    placer = Placer(store, version.geometry.learned)
    done = 0
    for table in read_numbered(store, contents.batches, numbers):
        try:
            schema = extended(schema, table)
            pieces.append(_encode(version, placer, Encoder(schema), table, numbers[done : done + len(table)]))
        except InputError as error:
            raise UnreadableError(int(numbers[done]), error) from error
        done += len(table)
    return schema, Late.join(pieces)


def _encode(version: Version, placer: Placer, encoder: Encoder, table: pa.RecordBatch, numbers: Ints) -> Late:
    points = encode_table(encoder, table).points
    labels = encode_labels(encoder, table)
    members = np.zeros((len(table), Member.ACTION + labels.actions.shape[1]), np.int32)
    members[:, Member.EXPERIENCE] = numbers
    members[:, Member.FOLD] = LATE_FOLD
    members[:, Member.ACTION :] = labels.actions
    placed = {space: placer.stored(space, points, None) for space in version.geometry.layouts}
    return Late(placed, members, labels.weights, identities(hash_points(points), labels))

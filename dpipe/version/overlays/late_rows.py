"""Reading the experiences that came after a version was fitted. This imports Arrow and Zarr."""

from itertools import chain

import numpy as np

from dpipe.errors import InputError
from dpipe.ingest.blocks import join_small, read_with_numbers
from dpipe.ingest.encode import Labels, encode_labels, encode_stored, identities
from dpipe.ingest.schema.extend import extended
from dpipe.space.encoder import Encoder
from dpipe.space.hashing import hash_points
from dpipe.space.points import Ints, Points
from dpipe.space.schema import Schema
from dpipe.version.geometry import Placer
from dpipe.version.overlays.backlog import UnreadableError
from dpipe.version.overlays.overlay import LATE_FOLD, Late
from dpipe.version.record import Version
from dpipe_storage.experiences.contents import Contents
from dpipe_storage.experiences.table_list import table_edges
from dpipe_storage.store import Store
from dpipe_storage.tables import Member


def read_late(
    store: Store, version: Version, contents: Contents, numbers: Ints, known: tuple[Schema, Late | None]
) -> tuple[Schema, Late]:
    """What is `known` of earlier experiences, with those that have these numbers, which ascend."""
    schema = known[0]
    pieces = [] if known[1] is None else [known[1]]
    placer = Placer(store, version.geometry.learned)
    edges = table_edges(store, contents.batches)
    waiting = join_small(read_with_numbers(store, contents.batches, numbers))
    while (found := next(waiting, None)) is not None:
        own, table = found
        try:
            wider = extended(schema, table, edges.searchsorted(own, "right"))
            encoder = Encoder(wider, store)
            points = encode_stored(encoder, contents.batches, own, table).points
            pieces.append(_placed(version, placer, points, encode_labels(encoder, table), own))
            schema = wider
        except InputError as error:
            if len(own) == 1:
                raise UnreadableError(int(own[0]), error) from error
            # The rows before the first unreadable one may be of earlier adds, which still vote.
            half = len(own) // 2
            waiting = chain([(own[:half], table[:half]), (own[half:], table[half:])], waiting)
    return schema, Late.join(pieces)


def _placed(version: Version, placer: Placer, points: Points, labels: Labels, numbers: Ints) -> Late:
    members = np.zeros((len(points), Member.ACTION + labels.actions.shape[1]), np.int32)
    members[:, Member.EXPERIENCE] = numbers
    members[:, Member.FOLD] = LATE_FOLD
    members[:, Member.ACTION :] = labels.actions
    placed = {space: placer.stored(space, points, None) for space in version.geometry.layouts}
    return Late(placed, members, labels.weights, identities(hash_points(points), labels))

"""Reading the experiences that came after a version was fitted. This imports Arrow and Zarr."""

import logging

import numpy as np
import pyarrow as pa

from dpipe.errors import InputError
from dpipe.ingest.blocks import read_stored
from dpipe.ingest.encode import encode_labels, encode_table, identities
from dpipe.ingest.extend import extended
from dpipe.query.geometry import Placer
from dpipe.query.overlay import LATE_FOLD, Late
from dpipe.query.version import Version
from dpipe.space.encoder import Encoder
from dpipe.space.hashing import hash_points
from dpipe.space.schema import Schema
from dpipe_storage.contents import Contents
from dpipe_storage.store import Store
from dpipe_storage.tables import Member

# Every decision scans the late experiences, and a helper holds them in memory.
MOST_LATE_CELLS = 1 << 23

logger = logging.getLogger("dpipe")


def read_late(
    store: Store, version: Version, contents: Contents, start: int, known: tuple[Schema, Late | None]
) -> tuple[Schema, Late | None]:
    """What is `known` of the experiences before `start`, with those from there on."""
    schema, pieces = known[0], [] if known[1] is None else [known[1]]
    most, placer = MOST_LATE_CELLS // len(schema.features), Placer(store, version.geometry.learned)
    if sum(map(len, pieces)) + contents.numbered - start > most:
        logger.warning(f"Only the latest {most:,} unfitted experiences vote. Run `dpipe refit {store.root}`.")
    start = max(start, contents.numbered - most)
    for table in read_stored(store, contents.batches, start, contents.numbered):
        try:
            wider = extended(schema, table)
            pieces.append(_encode(version, placer, Encoder(wider), table, start))
            schema = wider
        except InputError as error:  # a fit has taken in a table with other columns
            logger.warning(f"{len(table):,} later experiences do not vote in this version. {error}")
        start += len(table)
    return schema, Late.join(pieces)[slice(-most, None)] if pieces else None


def _encode(version: Version, placer: Placer, encoder: Encoder, table: pa.RecordBatch, start: int) -> Late:
    points, labels = encode_table(encoder, table).points, encode_labels(encoder, table)
    members = np.zeros((len(table), Member.ACTION + labels.actions.shape[1]), np.int32)
    members[:, Member.EXPERIENCE] = np.arange(start, start + len(table))
    members[:, Member.FOLD], members[:, Member.ACTION :] = LATE_FOLD, labels.actions
    placed = {space: placer.stored(space, points, None) for space in version.geometry.layouts}
    return Late(placed, members, labels.weights, identities(hash_points(points), labels))

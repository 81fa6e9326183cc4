"""Scoring a separate table against a served version, a piece on each worker."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from dpipe.errors import InputError
from dpipe.ingest.encode import Labels, encode_labels, encode_table
from dpipe.ingest.sources import Source, read_source, source_name
from dpipe.query.decider import Decider
from dpipe.query.info import as_json
from dpipe.query.situations import Situations
from dpipe.query.version import Version, read_version
from dpipe.selection.scores import Sums
from dpipe.selection.split import units
from dpipe.space.encoder import Encoder
from dpipe.space.hashing import hash_points
from dpipe.space.points import Ints, Points
from dpipe.stages.blocks import identities
from dpipe.stages.cluster import Cluster
from dpipe.stages.questions import part_weights
from dpipe.stages.run import Progress, stream
from storage.log import read_state
from storage.store import Store

TASK_ROWS = 8192

# Encoded rows, and the number of the first in its table.
Piece = tuple[Points, Labels, int]


def check_table(location: str, source: Source) -> None:
    """Find what mistakes the first rows show, before anything is started."""
    store = Store.open(location)
    next(_pieces(Encoder(read_version(store, read_state(store))[1].schema), source), None)


def score_table(location: str, source: Source, cluster: Cluster, progress: Progress) -> dict[str, Any]:
    """`overlap` counts rows whose id or group the store holds or, with no id, their situation and action."""
    store, name = Store.open(location), source_name(source)
    number, version = read_version(store, read_state(store))
    total, overlap, rows = None, 0, 0
    pieces = _pieces(Encoder(version.schema), source)
    for sums, held, count in stream(cluster.client(), partial(_score, store, version), pieces):
        total, overlap, rows = sums if total is None else total + sums, overlap + held, rows + count
        progress.advance(f"scoring {name}", rows, None)
    progress.advance(f"scoring {name}", rows, rows)
    scores = total and total.scores([part.name for part in version.schema.parts])
    if scores is None:
        raise InputError(
            f"{name} has no row with a known action, so nothing can be scored. Use `dpipe decide`."
        )
    if overlap:
        progress.note(
            f"Overlap: the store already holds {overlap:,} of the {rows:,} rows of {name} (the same id, "
            "group, or situation and action). Unless repeats will be as common in use, the score is too high."
        )
    return {"version": number, **as_json(scores), "overlap": overlap}


def _pieces(encoder: Encoder, source: Source) -> Iterator[Piece]:
    row, name = 1, source_name(source)
    for table in read_source(source, skip_blank_rows=True):
        for start in range(0, len(table), TASK_ROWS):
            piece = table.slice(start, TASK_ROWS)
            points = encode_table(encoder, piece, source=name, first_row=row).points
            yield points, encode_labels(encoder, piece, source=name, first_row=row), row
            row += len(piece)


def _score(store: Store, version: Version, piece: Piece) -> tuple[Sums, int, int]:
    points, labels, row = piece
    decider = Decider(store, version, keep=False)
    served, euclidean = np.empty_like(labels.actions), np.empty_like(labels.actions)
    for rows, around in decider.in_batches(points):
        served[rows] = decider.run(decider.rounds[-1], around).codes
        euclidean[rows] = decider.run(version.evaluation.choice.euclidean, around).codes
    majority = decider.most_common.repeat(len(points), axis=0)
    unit = units(row + np.arange(len(points)), labels.ids, labels.groups)
    sums = Sums.of(served, euclidean, majority, labels.actions, part_weights(decider.situations), unit)
    return sums, _overlap(decider.situations, identities(hash_points(points), labels)), len(points)


def _overlap(situations: Situations, hashes: Ints) -> int:
    held = np.zeros(hashes.shape, bool)
    for shard in range(len(situations.nodes.shards)):
        for kind, stored in enumerate(situations.rows("identities").chunk(shard)):
            held[:, kind] |= stored.take(stored.searchsorted(hashes[:, kind]), mode="clip") == hashes[:, kind]
    same_row, same_id, same_group = (held & (hashes != 0)).T
    return int((same_id | same_group | (same_row & (hashes[:, 1] == 0))).sum())

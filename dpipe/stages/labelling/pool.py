"""A bounded sample of the experiences that could be labelled, drawn a block on each task."""

from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np

from dpipe.ingest.blocks import read_standing
from dpipe.ingest.encode import encode_labels, encode_stored
from dpipe.query.amounts import with_amounts
from dpipe.query.bookmark import Bookmark, opened_at
from dpipe.query.serving.opened import OpenVersion
from dpipe.query.serving.served import Served
from dpipe.selection.split import REPORT_FOLD, assign_folds
from dpipe.space.encoder import Encoder
from dpipe.space.hashing import Hashes, hash_points, uniform
from dpipe.space.points import Floats, Ints, Mask, Points
from dpipe.space.schema import Schema
from dpipe.stages.cells.blocks import held_out_keys
from dpipe_storage.experiences.retired import read_retired
from dpipe_storage.store import Store

POOL_SALT = 8


@dataclass(frozen=True)
class Pool:
    experiences: Ints
    draws: Floats  # a random number for each, the same in every batch
    is_labelled: Mask  # whether every part is known
    is_test: Mask  # whether it lies in the fold that is reported on
    situations: Hashes
    vectors: Floats  # in the graph's distance
    doubts: Floats  # from 0 to 1

    def __getitem__(self, rows: Ints | Mask) -> "Pool":
        return Pool(*(getattr(self, field.name)[rows] for field in fields(self)))

    @staticmethod
    def join(pieces: Sequence["Pool"]) -> "Pool":
        return Pool(
            *(np.concatenate([getattr(each, field.name) for each in pieces]) for field in fields(Pool))
        )


def sample_block(
    store: Store, bookmark: Bookmark, latest: Schema, shares: tuple[float, float], rows: range
) -> list[Pool]:
    """`shares` are of the unlabelled and of the labelled. Only the `latest` schema knows every action."""
    assert latest.fixed_folds is not None
    opened = opened_at(store, bookmark)
    contents = opened.contents
    labels_encoder = Encoder(latest)
    pieces = []
    retired = read_retired(store, contents.retirements)
    for numbers, table in read_standing(store, contents.batches, rows.start, rows.stop, retired):
        labels = encode_labels(labels_encoder, table)
        keys = held_out_keys(store, latest, 0, labels, numbers, numbers)[1]
        is_test = assign_folds(keys, np.array(latest.fixed_folds.edges)) == REPORT_FOLD
        is_labelled = np.asarray((labels.actions >= 0).all(axis=1) & bool(latest.parts))
        draws = uniform(numbers, latest.fixed_folds.seed + POOL_SALT)
        # A row of weight 0 would not vote with any action.
        kept = np.flatnonzero((draws < np.take(shares, is_labelled)) & (labels.weights > 0))
        if len(kept):
            encoded = encode_stored(opened.encoder, contents.batches, numbers[kept], table.take(kept))
            placed = opened.node_index.geometry.learned.distance(encoded.points)
            vectors = opened.node_index.situations["weighted"].sketch(placed)
            doubts = _doubts(opened, encoded.points, encoded.unused)
            pieces.append(
                Pool(
                    numbers[kept],
                    draws[kept],
                    is_labelled[kept],
                    is_test[kept],
                    hash_points(placed),
                    vectors,
                    doubts,
                )
            )
    return pieces


def _doubts(opened: OpenVersion, points: Points, unused: Mask) -> Floats:
    """Averaged over the parts: 1 less the first value's lead over the second, or an amount's spread."""
    doubts = np.ones(len(points))
    if not isinstance(opened, Served):
        return doubts
    round = opened.rounds[-1]
    values = opened.node_index.values
    for query in opened.new_query(points, unused).in_batches([round]):
        round_votes = query.round_votes(round)
        shares = round_votes.votes.totals.copy()
        leaders = round_votes.votes.winners()
        firsts = np.maximum.reduceat(shares, values.offsets, axis=1)
        np.put_along_axis(shares, leaders.clip(min=0) + values.offsets, 0, axis=1)
        by_part = 1 - firsts + np.maximum.reduceat(shares, values.offsets, axis=1)
        by_part[:, values.amounts] = (2 * with_amounts(query, round, round_votes, leaders).spreads).clip(
            max=1
        )
        doubts[query.rows] = by_part @ opened.rule.objective.weights
    return doubts

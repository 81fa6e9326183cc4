"""Held-out experiences, asked as new situations at level O and through binders."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from itertools import product

import numpy as np

from dpipe.query.electorate import Electorate
from dpipe.query.search import Search
from dpipe.query.situations import Situations
from dpipe.rounds.poll import Poll
from dpipe.rounds.round import BINDER_COUNTS, VOTE_SIZES
from dpipe.selection.scores import scorable
from dpipe.selection.split import visible_folds
from dpipe.space.hashing import uniform
from dpipe.space.points import Floats, Ints, Mask
from dpipe.stages.map_search import nearest_in_map
from storage.layout import Eigenpairs
from storage.tables import Member

VOTE_ELEMENTS = 1 << 21


@dataclass(frozen=True)
class Questions:
    """A row for each question. Predictions have the parts on their last axis."""

    experiences: Ints
    draws: Floats
    units: Ints
    folds: Ints
    truth: Ints
    euclidean: Ints  # question × k × part
    distances: Floats  # question × electorate: to the nearest voter, if the question knows those parts
    binders: Ints  # question × electorate × binder: nodes, nearest first
    known: Ints  # how many voters each of those has

    def __len__(self) -> int:
        return len(self.experiences)

    def __getitem__(self, rows: slice | Ints | Mask) -> "Questions":
        return Questions(*(getattr(self, field.name)[rows] for field in fields(self)))

    @staticmethod
    def join(pieces: Sequence["Questions"]) -> "Questions":
        """In the order of their draws, so that any first few are a random sample."""
        joined = Questions(
            *(np.concatenate([getattr(p, field.name) for p in pieces]) for field in fields(Questions))
        )
        return joined[joined.draws.argsort()]


def part_weights(situations: Situations) -> Floats:
    return np.array([part.weight for part in situations.schema.parts])


def ask(situations: Situations, scan: int, shares: Floats, seed: int, shard: int) -> Questions:
    """Draw each fold's share of a shard's experiences, and search for them with their actions hidden."""
    members = situations.rows("members").chunk(shard)
    draws = uniform(members[:, Member.EXPERIENCE], seed + 2)
    rows = np.flatnonzero(draws < shares[members[:, Member.FOLD]])
    rows = rows[scorable(members[rows, Member.ACTION :], part_weights(situations))]
    points = situations.shard(shard)[
        situations.rows("member_starts").chunk(shard).searchsorted(rows, "right") - 1
    ]
    members, electorates = members[rows], Electorate.all_of(situations)
    truth, binder_shape = members[:, Member.ACTION :], (len(rows), len(electorates), max(BINDER_COUNTS))
    asked = Questions(
        members[:, Member.EXPERIENCE],
        draws[rows],
        members[:, Member.UNIT],
        members[:, Member.FOLD],
        truth,
        euclidean=np.empty((len(rows), len(VOTE_SIZES), truth.shape[1]), np.int32),
        distances=np.empty(binder_shape[:2]),
        binders=np.empty(binder_shape, np.int32),
        known=np.empty(binder_shape, np.int32),
    )
    for fold, electorate in product(np.unique(asked.folds), electorates):
        visible, in_fold = int(visible_folds(fold)), np.flatnonzero(asked.folds == fold)
        search, step = Search(situations, electorate, scan, visible), _batch_rows(electorate, 1)
        for places in np.split(in_fold, range(step, len(in_fold), step)):
            nodes, squared = search.nearest(points[places], max(VOTE_SIZES))
            ballots = electorate.ballots(nodes, visible)
            for column, k in enumerate(VOTE_SIZES):
                asked.euclidean[places[:, None], column, electorate.parts] = ballots.count(k).winners()[0]
            asked.binders[places, electorate.index] = nodes[:, : binder_shape[2]]
            asked.known[places, electorate.index] = ballots.known[:, : binder_shape[2]]
            knows = truth[places, electorate.parts[0]] >= 0
            asked.distances[places, electorate.index] = np.where(knows, np.sqrt(squared[:, 0]), np.inf)
    return asked


def predict_in_map(
    situations: Situations,
    spectrum: Eigenpairs,
    level: int,
    asked: Questions,
    fallback: Ints,
    sizes: Sequence[int] = VOTE_SIZES,
    binder_counts: Sequence[int] = BINDER_COUNTS,
) -> Ints:
    """Predictions, question × k × λ × part, from one search at the largest k and λ."""
    predicted = np.empty((len(asked), len(sizes), len(binder_counts), fallback.shape[1]), np.int32)
    width = max(binder_counts)
    for electorate in Electorate.all_of(situations):
        binders, known = asked.binders[:, electorate.index, :width], asked.known[:, electorate.index, :width]
        # A binder's voters depend on which fold is hidden, so the two are searched for together.
        pairs, inverse = np.unique(binders.astype(np.int64) << 8 | asked.folds[:, None], return_inverse=True)
        visible = visible_folds(pairs & 0xFF)
        lists = nearest_in_map(electorate, spectrum, level, pairs >> 8, visible, max(sizes))
        step = _batch_rows(electorate, width)
        for start in range(0, len(asked), step):
            rows = slice(start, start + step)
            used, places = np.unique(inverse.reshape(binders.shape)[rows], return_inverse=True)
            poll = Poll(
                electorate.ballots(lists[used], visible[used]), places.reshape(-1, width), known[rows]
            )
            mapped, unmapped = poll.mapped[:, None], fallback[rows][:, electorate.parts]
            for i, k in enumerate(sizes):
                counted = poll.ballots.count(k)
                for j, count in enumerate(binder_counts):
                    codes = poll.pool(counted, count).winners()[0]
                    predicted[rows, i, j][:, electorate.parts] = np.where(mapped, codes, unmapped)
    return predicted


def _batch_rows(electorate: Electorate, binders: int) -> int:
    return max(
        1, VOTE_ELEMENTS // (binders * (electorate.values.count + max(VOTE_SIZES) * len(electorate.parts)))
    )

"""Stored actions, each judged by the other folds.

suspicion = r / (1 + r), which is above a half where the stored value is in doubt. For a category, r is the
chance of the likeliest other value over that of the stored one. For an amount, r is its distance from the
estimate over the reach of its range on that side.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields

import numpy as np

from dpipe.query.amounts import ranges_of, with_amounts
from dpipe.query.serving.served import Served
from dpipe.query.voting import Query
from dpipe.rounds.poll import LEADING_VOTERS
from dpipe.rounds.round import Round
from dpipe.space.points import Floats, Ints
from dpipe.stages.evaluate.questions import Chunk, HeldOutDecider
from dpipe.version.node_index import NodeIndex
from dpipe.version.overlays.overlay import Overlay

# The served round may have too few voters to tell a wrong action from one near a boundary.
MOST_VOTERS = 40
LEAST_VOTERS = 3
GUIDE_SAY = 0.5
# Added to both chances, since very small ones are mostly noise.
LEAST_CHANCE = 0.01


@dataclass(frozen=True)
class Suspects:
    """A row for each experience."""

    experiences: Ints
    suspicion: Floats  # of its most doubtful part
    likelier: Ints  # for each part, a code, or −1 where the stored value is not in doubt
    ranges: Ints  # for each amount, (low, high)
    precedents: Ints  # that disagree with its most doubtful part, nearest first, and then −1

    @staticmethod
    def worst(pieces: Sequence["Suspects"], count: int) -> "Suspects":
        columns = [np.concatenate([getattr(p, field.name) for p in pieces]) for field in fields(Suspects)]
        rows = np.lexsort((columns[0], -columns[1]))[:count]
        return Suspects(*(column[rows] for column in columns))

    @staticmethod
    def nobody(served: Served) -> "Suspects":
        values = served.node_index.values
        shapes = [(len(values.sizes),), (len(values.amounts), 2), (LEADING_VOTERS,)]
        return Suspects(np.empty(0, int), np.empty(0), *(np.empty((0, *shape), int) for shape in shapes))


@dataclass(frozen=True)
class _OtherFolds(HeldOutDecider):
    """Nothing is chosen here, so the test set votes too, as do the rows added since the fit."""

    overlay: Overlay | None = None

    def node_index(self, fold: int) -> NodeIndex:
        fit = self.fit
        node_index = NodeIndex(self.store, fit.schema, fit.geometry, fit.graph, fold, overlay=self.overlay)
        node_index.visible = ~(1 << fold)
        return node_index


def suspects_in(served: Served, chunk: Chunk) -> Iterator[Suspects]:
    version = served.version
    values = served.node_index.values
    decider = _OtherFolds(
        served.store,
        version,
        served.rule.taken,
        served.rule.whole,
        empty_as_value=version.empty_as_value,
        overlay=served.node_index.overlay,
    )
    # With few known actions, a wide vote would outnumber even a right one.
    for_each_value = sum(version.nodes.labelled) // max(values.sizes)
    vote = Round(kind="weighted", k=min(max(for_each_value, LEAST_VOTERS), MOST_VOTERS), graded=True)
    # A map or a field is worked out for all the stored actions at once, and so cannot hide a fold.
    estimating = [round for round in served.rounds if not round.diffuses][-1]
    calibration = version.evaluated.calibrations[served.rounds.index(estimating)]

    for query in decider.new_query(chunk, []).in_batches([vote, estimating] if values.amounts else [vote]):
        stored = chunk.questions.actions[query.rows]
        likelier, ratios = _against_categories(query, vote, stored)
        ranges: Ints = np.empty((len(query), 0, 2), np.int32)
        if amounts := values.amounts:
            votes = query.round_votes(estimating)
            estimates = with_amounts(query, estimating, votes, votes.votes.winners())
            ranges = ranges_of(query, estimates, calibration, np.zeros(len(query), bool))
            centres = likelier[:, amounts] = estimates.actions[:, amounts]
            errors = stored[:, amounts] - centres.astype(np.int64)
            reach = np.where(errors > 0, ranges[:, :, 1] - centres, centres - ranges[:, :, 0])
            ratios[:, amounts] = np.abs(errors) / np.maximum(reach, 1)
        ratios[stored < 0] = 0
        for poll, part_group in zip(query.polls(vote), query.node_index.part_groups["weighted"], strict=True):
            ratios[:, part_group.parts] *= poll.ballots.known.any(axis=1, keepdims=True)

        rows = np.flatnonzero(ratios.max(axis=1) > 1)
        worst = ratios[rows].max(axis=1)
        yield Suspects(
            chunk.questions.experiences[query.rows][rows],
            worst / (1 + worst),
            np.where(ratios > 1, likelier, -1)[rows],
            ranges[rows],
            _disagreeing(query, vote, rows, ratios[rows].argmax(axis=1), likelier),
        )


def _against_categories(query: Query, vote: Round, stored: Ints) -> tuple[Ints, Floats]:
    """Experience × part: the likeliest other value, and how many times likelier it is than the stored one."""
    node_index = query.node_index
    values = node_index.values
    chances = query.round_votes(vote).votes.totals.copy()
    if len(guided := node_index.guided):
        chances[:, guided] += GUIDE_SAY * (query.guide_chances() - chances[:, guided])
    columns = values.of_actions(stored).clip(min=0) + values.offsets
    own = np.take_along_axis(chances, columns, axis=1)
    np.put_along_axis(chances, columns, 0, axis=1)
    others = np.column_stack([part.argmax(axis=1) for part in np.split(chances, values.offsets[1:], axis=1)])
    best = np.take_along_axis(chances, others + values.offsets, axis=1)
    return others, (best + LEAST_CHANCE) / (own + LEAST_CHANCE)


def _disagreeing(query: Query, vote: Round, rows: Ints, parts: Ints, likelier: Ints) -> Ints:
    """The nearest voters that took the likelier value or, for an amount, any."""
    precedents = np.full((len(rows), LEADING_VOTERS), -1)
    for named, row, part in zip(precedents, rows.tolist(), parts.tolist(), strict=True):
        part_group = query.node_index.part_group_of(part)
        ballots = query.polls(vote)[part_group.index].ballots
        own = slice(*ballots.slots.searchsorted(np.array([row, row + 1]) * ballots.nodes.shape[1]))
        voters = ballots.firsts[own]
        if query.node_index.values.is_category[part]:
            voters = voters[ballots.actions[own, part_group.parts.index(part)] == likelier[row, part]]
        named[: len(voters)] = voters[:LEADING_VOTERS]
    return precedents

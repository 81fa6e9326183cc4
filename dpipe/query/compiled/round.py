"""A vote of the nearest through the compiled kernel. It gives the `Outcome` that `outcome_of` would.

The kernel leaves a situation to NumPy if its round has nothing to say on a part, if a matching experience may
overrule the vote, or if one of its neighbours is retired.
"""

from collections.abc import Generator, Iterable
from functools import partial
from typing import NamedTuple

import numpy as np

from dpipe.compiled.loading import Kernels
from dpipe.compiled.pinned import Pinned
from dpipe.compiled.records import IS_DECIDED, IS_UNFAMILIAR, NOVELTY
from dpipe.compiled.shards import in_threads
from dpipe.compiled.space import marked
from dpipe.query.compiled.records import round_record
from dpipe.query.confidence import widened
from dpipe.query.outcome import Outcome
from dpipe.query.precedents import LISTED_COPIES
from dpipe.query.voting import VOTE_ELEMENTS, Query, RoundVotes, depth
from dpipe.rounds.confidence import Calibration
from dpipe.rounds.novelty import Familiarity
from dpipe.rounds.poll import LEADING_VOTERS
from dpipe.rounds.round import Round
from dpipe.rounds.rule import DecisionRule
from dpipe.rounds.votes import Votes
from dpipe.space.encoder import ReadCells
from dpipe.space.points import Floats, Ints, Mask
from dpipe.version.node_index import NodeIndex

ONE_ROW = np.zeros(1, np.int64)
NONE_LEFT_OUT = np.empty((0, 0), bool)
NONE_VAGUE = np.empty(0, bool)

# Each part's decided value, each one's confidence, the novelty, whether the situation is unfamiliar, and what
# `list_voters` takes.
Summary = tuple[Iterable[int], list[float], float, bool, Floats]
# The precedents' numbers, shares and distances.
Listed = tuple[Ints, list[float], list[float]]


def can_compile(node_index: NodeIndex, round: Round) -> bool:
    return (
        node_index.keep
        and round.definition.polls_nearest
        and not (round.trust and round.space == "euclidean")
        and not node_index.values.amounts
        and not node_index.geometry.learned.distance.cosine
    )


class _Answers(NamedTuple):
    """The arrays that `decide_rows` fills."""

    chances: Floats
    nodes: Ints
    squared: Floats
    reals: Floats
    wholes: Ints


class CompiledRound:
    def __init__(
        self,
        kernels: Kernels,
        node_index: NodeIndex,
        round: Round,
        rule: DecisionRule,
        calibration: Calibration,
        familiarity: Familiarity,
    ) -> None:
        assert node_index.pinned_shards is not None
        self._run = partial(node_index.pinned_shards.run, kernels.decide_rows)
        self._run_cells = partial(node_index.pinned_shards.run, kernels.decide_cells, ONE_ROW)
        self._list_voters = partial(node_index.pinned_shards.run, kernels.list_voters, ONE_ROW)
        self._round = round
        self._rule = rule
        self._values = node_index.values
        self._search = node_index.search(round.space, 0)
        self._pinned = Pinned(record := round_record(node_index, round, calibration, familiarity))
        self._guided = 0 if record.guide is None else len(node_index.guided)
        self._depth = depth(round)
        self._lists = (len(node_index.part_groups[round.space]), depth(widened(round)))
        self._parts = len(self._values.sizes)
        self._for_one = self._constants(1)
        self._address = self._pinned.address
        self._voters_length = self._values.count + node_index.schema.width + 2 * self._lists[0] * self._depth
        self._most_listed = self._lists[0] * (self._depth + LISTED_COPIES)
        # A precedent's distance is the weighted one, which the kernel takes from its voters' own nodes.
        is_weighted = round.space != "euclidean" or node_index.geometry.learned.distance.is_plain
        self._lists_voters = is_weighted and not node_index.schema.has_embeddings

    def is_quicker_in_numpy(self, query: Query) -> bool:
        return self._search.is_quicker_in_numpy(query.points)

    def run_cells(self, cells: ReadCells) -> Summary | None:
        """With the least Python, which holds up other threads. The situation must give every feature."""
        if cells.vectors or not self._rule.takes_winners:
            return None
        parts = self._parts
        results = np.zeros(2 * parts - NOVELTY)
        voters = np.empty(self._voters_length)
        self._run_cells(self._address, np.array(cells.raw + cells.codes, np.float64), results, voters)
        *of_parts, novelty, is_unfamiliar, is_decided = results.tolist()
        if not is_decided:
            return None
        return map(int, of_parts[:parts]), of_parts[parts:], novelty, is_unfamiliar != 0, voters

    def run_together(self, query: Query) -> list[Summary | None]:
        """`run_cells` for several situations, which read the guide's trees once between them."""
        if not self._rule.takes_winners:
            return [None] * len(query)
        if self._guided:
            query.chances = query.node_index.placer.chances(query.points, None)
        _, nodes, squared, reals, wholes = answers = self._empty_answers(query, len(query))
        self._run(np.arange(len(query)), *self._arguments(query), *answers)
        values = self._values.count
        is_decided = reals[:, IS_DECIDED, None] != 0
        winners = wholes[:, values : values + self._parts] * is_decided
        chances = reals[np.arange(len(query))[:, None], values + self._values.offsets + winners]
        found = (each[:, :, : self._depth].reshape(len(query), -1) for each in (nodes, squared))
        # The kernel may have left an undecided row's distances unset.
        with np.errstate(invalid="ignore"):
            voters = np.concatenate([reals[:, :values], *marked(query.points), *found], axis=1)
        rows = zip(winners.tolist(), chances.tolist(), reals[:, NOVELTY:].tolist(), voters, strict=True)
        return [
            (codes, own, novelty, is_unfamiliar != 0, voting) if decided else None
            for codes, own, (novelty, is_unfamiliar, decided), voting in rows
        ]

    def voters_of(self, outcome: Outcome) -> Floats:
        """What `list_voters` takes, from an outcome of `run_one`."""
        query = outcome.query
        found = [query.voters(self._round.space, group, self._depth) for group in range(self._lists[0])]
        nodes, squared = zip(*found, strict=True)
        point = marked(query.points)
        return np.concatenate([outcome.round_votes.votes.totals, *point, *nodes, *squared], None, dtype=float)

    def list_voters(self, voters: Floats, count: int | None) -> Listed | None:
        """All the precedents, or the first `count`; or None if NumPy must list them."""
        if not self._lists_voters:
            return None
        numbers = np.empty(self._most_listed + 1, np.int64)
        reals = np.empty((2, self._most_listed))
        if len(self._list_voters(self._address, voters, numbers, reals)):
            return None
        listed = numbers.item(-1) if count is None else min(count, numbers.item(-1))
        shares, distances = reals[:, :listed].tolist()
        return numbers[:listed].copy(), shares, distances

    def run_one(self, query: Query) -> Outcome | None:
        answers = self._empty_answers(query, 1)
        self._run(ONE_ROW, *self._arguments(query), *answers)
        return self._outcome(query, answers, self._for_one) if answers.reals.item(IS_DECIDED) else None

    def run_in_batches(self, query: Query) -> Generator[tuple[Ints, Outcome], None, Ints]:
        """Yields outcomes with their rows of the query, and returns the rows that it leaves to NumPy."""
        step = max(1, VOTE_ELEMENTS // (self._values.count + self._lists[0] * self._lists[1]))
        left = [np.empty(0, np.int64)]
        for start in range(0, len(query), step):
            rows = np.arange(start, min(start + step, len(query)))
            answers = self._answers_of(query.of_rows(rows))
            is_decided = answers.reals[:, IS_DECIDED] != 0
            left.append(rows[~is_decided])
            if len(decided := rows[is_decided]):
                answers = _Answers(*(each[is_decided] for each in answers))
                yield decided, self._outcome(query.of_rows(decided), answers, self._constants(len(decided)))
        return np.concatenate(left)

    def _answers_of(self, batch: Query) -> _Answers:
        """The guide goes first for all rows, so that its trees and then the cells stay in the cache."""
        placer = batch.node_index.placer
        placed = batch.points if self._round.space == "euclidean" else placer.learned.distance(batch.points)
        if self._guided:
            # The kernel replaces those of a situation that leaves features out.
            batch.chances = placer.chances(batch.points, None)
        if self._round.space == "guided" and batch.chances is not None:
            placed = placer.with_chances(placed, batch.chances)
        answers = self._empty_answers(batch, len(batch))
        arguments = (*self._arguments(batch), *answers)
        in_threads(lambda rows: self._run(rows, *arguments), self._search.by_nearness(placed))
        return answers

    def _arguments(self, query: Query) -> tuple[object, ...]:
        points = query.points
        return (
            self._address,
            *points.contiguous,
            NONE_LEFT_OUT if points.left_out is None else np.ascontiguousarray(points.left_out),
            NONE_VAGUE if query.vague is None else query.vague,
            query.chances is not None,
        )

    def _empty_answers(self, query: Query, count: int) -> _Answers:
        values = self._values.count
        return _Answers(
            np.empty((count, self._guided), np.float32) if query.chances is None else query.chances,
            np.empty((count, *self._lists), np.int32),
            np.empty((count, *self._lists), np.float32),
            np.zeros((count, 2 * values - NOVELTY)),
            np.empty((count, values + self._parts + LEADING_VOTERS), np.int64),
        )

    def _constants(self, count: int) -> tuple[Mask, Ints]:
        """No part has fallen back, and there is no amount's range."""
        return np.zeros((count, self._parts), bool), np.empty((count, 0, 2), np.int32)

    def _outcome(self, query: Query, answers: _Answers, constants: tuple[Mask, Ints]) -> Outcome:
        chances, nodes, squared, reals, wholes = answers
        fell_back, ranges = constants
        if self._guided:
            query.chances = chances
        for group in range(self._lists[0]):
            voters = (nodes[:, group, : self._depth], squared[:, group, : self._depth])
            query.remember_voters(self._round.space, group, voters)
        values = self._values.count
        votes = Votes(self._values, reals[:, :values], wholes[:, :values])
        winners = wholes[:, values : values + self._parts]
        codes = winners if self._rule.takes_winners else self._rule.choose(votes)
        return Outcome(
            self._round,
            query,
            RoundVotes(votes, fell_back),
            codes,
            reals[:, values:NOVELTY],
            reals[:, IS_UNFAMILIAR] != 0,
            codes,
            ranges,
            reals[:, NOVELTY],
            wholes[:, -LEADING_VOTERS:],
        )

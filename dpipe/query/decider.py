"""Runs a version's rounds on encoded situations."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from dpipe.query.electorate import Electorate
from dpipe.query.search import Search
from dpipe.query.situations import Situations
from dpipe.query.version import Version
from dpipe.rounds.poll import Poll, through_binders
from dpipe.rounds.prior import ALL_FOLDS
from dpipe.rounds.round import Round
from dpipe.rounds.votes import Ballots
from dpipe.space.points import NO_NODE, Floats, Ints, Mask, Points
from storage.mapped import Rows, map_chunk
from storage.store import Store

# Bounds the arrays of votes, which have a column for each value of each part.
VOTE_ELEMENTS = 1 << 22


@dataclass(frozen=True)
class Surroundings:
    """The nearest voters in the original space, for each electorate. Every round starts from these."""

    ballots: list[Ballots]
    unfamiliar: Mask  # situation × electorate


@dataclass(frozen=True)
class Outcome:
    """A round's decisions. In a row that is not `mapped`, those of `fallback` stand."""

    round: Round
    codes: Ints
    confidence: Floats
    unfamiliar: Mask
    polls: list[Poll]
    fallback: "Outcome | None" = None

    def deciding(self, electorate: int, row: int) -> "Outcome":
        return self if self.fallback is None or self.polls[electorate].mapped[row] else self.fallback


class Decider:
    def __init__(self, store: Store, version: Version, *, keep: bool) -> None:
        self.version = version
        self.situations = Situations(store, version.schema, version.nodes, keep)
        self.electorates = Electorate.all_of(self.situations)
        self.rounds = version.evaluation.choice.rounds
        self.most_common = self.situations.prior.most_common(np.array([ALL_FOLDS]))
        self._depth = max(self.rounds[0].k, self.rounds[-1].binders)
        self._searches = [
            Search(self.situations, electorate, version.graph.scan) for electorate in self.electorates
        ]
        self._lists = {
            (lists.epsilon, lists.level, e.index): lists.shards.rows(
                store, f"electorate={e.index}", keep=keep
            )
            for lists in version.serving.maps
            for e in self.electorates
        }
        self._familiar_squared = np.square(version.evaluation.familiar)
        self._silent = [
            map_chunk(store, f"{version.serving.folder}/silent={e.index}") for e in self.electorates
        ]
        self._components = Rows.of_array(store, f"{version.maps.spectra[0].folder}/component", keep=keep)

    @cached_property
    def any_node(self) -> Search:
        return Search(self.situations, None, self.version.graph.scan)

    def surround(self, points: Points) -> Surroundings:
        return self._surroundings(*self._search(points))

    def in_batches(self, points: Points) -> Iterator[tuple[slice, Surroundings]]:
        """Searches for all at once, which shares the most work, and gives as many as one vote can hold."""
        nearest, unfamiliar = self._search(points)
        last = self.rounds[-1]
        width = self.situations.prior.values.count + max(self._depth, last.k) * len(self.version.schema.parts)
        step = max(1, VOTE_ELEMENTS // (max(1, last.binders) * width))
        for start in range(0, len(points), step):
            rows = slice(start, start + step)
            yield rows, self._surroundings([nodes[rows] for nodes in nearest], unfamiliar[rows])

    def _search(self, points: Points) -> tuple[list[Ints], Mask]:
        found = [search.nearest(points, self._depth) for search in self._searches]
        unfamiliar = np.column_stack([squared[:, 0] for _, squared in found]) > self._familiar_squared
        if any(len(silent) for silent in self._silent):
            components = self._components.take(self.any_node.nearest(points, 1)[0][:, 0])
            unfamiliar |= np.column_stack([np.isin(components, silent) for silent in self._silent])
        return [nodes for nodes, _ in found], unfamiliar

    def _surroundings(self, nearest: list[Ints], unfamiliar: Mask) -> Surroundings:
        return Surroundings(
            [e.ballots(nodes) for e, nodes in zip(self.electorates, nearest, strict=True)], unfamiliar
        )

    def run(self, round: Round, around: Surroundings, first: Outcome | None = None) -> Outcome:
        """One round. A diffusion round falls back on the `first`, which is worked out here if not given."""
        prior, unfamiliar = self.situations.prior, np.asarray(around.unfamiliar.any(axis=1))
        if round.kind == "diffusion":
            first = first or self.run(self.rounds[0], around)
            polls = [self._in_map(round, e, b) for e, b in zip(self.electorates, around.ballots, strict=True)]
        else:
            first, polls = None, [Poll.direct(ballots) for ballots in around.ballots]
        codes = self.most_common.repeat(len(unfamiliar), axis=0)
        if round.kind == "majority":
            return Outcome(round, codes, prior.share(codes), unfamiliar, polls)

        shares, (mapped, far) = np.empty(codes.shape), np.empty((2, *codes.shape), bool)
        for electorate, poll in zip(self.electorates, polls, strict=True):
            votes = poll.votes(round.k, round.binders) if round.binders else poll.ballots.count(round.k)
            codes[:, electorate.parts], shares[:, electorate.parts] = votes.winners()
            mapped[:, electorate.parts] = poll.mapped[:, None]
            far[:, electorate.parts] = around.unfamiliar[:, electorate.index, None]
        confidence = prior.confidence(codes, shares, round.k)
        if first is not None:
            codes = np.where(mapped, codes, first.codes)
            confidence = np.where(mapped, confidence, first.confidence)
        # Far-off precedents may agree with each other and still say nothing about this situation.
        np.minimum(confidence, prior.share(codes), out=confidence, where=far)
        return Outcome(round, codes, confidence, unfamiliar, polls, first)

    def _in_map(self, round: Round, electorate: Electorate, near: Ballots) -> Poll:
        lists = self._lists[round.epsilon, round.level, electorate.index]
        binders = slice(round.binders)
        return through_binders(
            near.nodes[:, binders], near.known[:, binders], partial(_ballots, electorate, lists)
        )


def _ballots(electorate: Electorate, lists: Rows, binders: Ints) -> Ballots:
    nearest = lists.take(np.maximum(binders, 0))
    return electorate.ballots(np.where(binders[:, None] == NO_NODE, NO_NODE, nearest))

"""Any round's vote on some situations. Evaluating and serving both go through here."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Protocol

import numpy as np

from dpipe.rounds.new_edges import Footing
from dpipe.rounds.poll import Poll, through_binders
from dpipe.rounds.round import FIELD_KINDS, MAP_KINDS, MATCH, NEAREST, Round, Space
from dpipe.rounds.votes import TINY, Ballots, Votes
from dpipe.space.points import NO_NODE, Floats, Ints, Mask, Points, squared_distances
from dpipe.version.empties import guide_chances, with_likely_numbers
from dpipe.version.matches import match_polls, worth_a_search
from dpipe.version.node_index import Panel
from dpipe.version.part_group import Electorate

# Bounds the arrays of votes, which have a column for each value of each part.
VOTE_ELEMENTS = 1 << 22
# What each further electorate's ballot weighs beside its parts.
BALLOT_ELEMENTS = 3
# A guided voter may be alike in its chances only, so familiarity goes by the nearest of a few.
FAMILIAR_VOTERS = 3
Found = tuple[Ints, Floats]  # nodes, and their squared distances


class Lookup(Protocol):
    """What is worked out beforehand for serving, and on the spot for held-out rows."""

    def in_map(self, round: Round, electorate: Electorate, binders: Ints) -> Ints:
        """Each binder's k nearest voters in the round's map, or NO_NODE."""

    def by_embedding(self, round: Round, footing: Footing, candidates: Ints) -> Ints:
        """Each situation's candidates, without repeats, nearest to its Nyström coordinates first."""

    def field(self, round: Round, inquiry: "Inquiry") -> Floats:
        """The round's field at each situation."""


@dataclass(frozen=True)
class Verdict:
    votes: Votes  # as shares
    fell_back: Mask  # situation × part: where the round had nothing to say
    matches: Ints | None = None  # situation × part: how many matching experiences decided in its place


@dataclass
class Inquiry:
    """`points` are plain. Each search is made once, when a round first needs it."""

    panel: Panel
    lookup: Lookup
    fallback: Round
    points: Points
    rows: slice = field(default_factory=lambda: slice(None))  # of the inquiry that this one is a batch of
    chances: Floats | None = None
    found: dict[tuple[Space, int | None], Found] = field(default_factory=dict)
    vague: Mask | None = None  # the situations that lack most of what matters
    _verdicts: dict[Round, Verdict] = field(default_factory=dict)
    _polls: dict[Round, list[Poll]] = field(default_factory=dict)
    _placements: dict[Space, Points] = field(default_factory=dict)
    _with_late: dict[tuple[Space, int], Found] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.points)

    def in_batches(self, rounds: Sequence[Round]) -> Iterator["Inquiry"]:
        """Searches for all at once, which shares the most work, and gives as many as one vote can hold."""
        for round in sorted(rounds, key=depth, reverse=True):
            for index in range(len(self.panel.electorates[round.space])):
                self.nearest(round.space, index, depth(round))
        if any(round.kind in (*FIELD_KINDS, "nystrom") for round in rounds):
            self.nearest("weighted", None, self.panel.footholds)
        if any(round.trust for round in rounds):
            self._guess()
        size = sum(max(1, round.binders) * self.panel.values.count for round in rounds)
        voters = sum(
            max(1, round.binders) * max(round.k, depth(round))
            for round in rounds
            if not round.trust or len(rounds) == 1
        )
        electorates = len(self.panel.electorates["euclidean"])
        size += voters * (len(self.panel.schema.parts) + BALLOT_ELEMENTS * (electorates - 1))
        step = max(1, VOTE_ELEMENTS // size)
        for start in range(0, len(self), step):
            rows = slice(start, start + step)
            found = {key: (nodes[rows], squared[rows]) for key, (nodes, squared) in self.found.items()}
            chances = None if self.chances is None else self.chances[rows]
            vague = None if self.vague is None else self.vague[rows]
            yield Inquiry(
                self.panel, self.lookup, self.fallback, self.points[rows], rows, chances, found, vague
            )

    def verdict(self, round: Round) -> Verdict:
        if round not in self._verdicts:
            self._verdicts[round] = self._trust(round) if round.trust else self._vote(round)
        return self._verdicts[round]

    def answer(self, round: Round) -> Verdict:
        """What is served: the round's verdict, except where matching experiences overrule it."""
        verdict, panel = self.verdict(round), self.panel
        found = [self.voters(round.space, e.index, depth(round)) for e in panel.electorates[round.space]]
        sought = worth_a_search(panel, self.points, round.space, found, verdict.votes)
        if self.vague is not None:
            sought &= ~self.vague
        if not sought.any():
            return verdict
        polls = self._polls[MATCH] = match_polls(panel, self.points, sought)
        matches = np.empty(verdict.fell_back.shape, np.int64)
        for poll, electorate in zip(polls, panel.electorates["euclidean"], strict=True):
            matches[:, electorate.parts] = poll.ballots.known.sum(axis=1, keepdims=True)
        columns = [electorate.columns for electorate in panel.electorates["euclidean"]]
        theirs = Votes.join(panel.values, columns, [poll.votes(MATCH.k, 0) for poll in polls]).as_shares()
        overruled = (matches > 0)[:, panel.values.parts]
        votes = Votes(
            panel.values,
            np.where(overruled, theirs.totals, verdict.votes.totals),
            np.where(overruled, theirs.turns, verdict.votes.turns),
        )
        return Verdict(votes, verdict.fell_back & (matches == 0), matches)

    def polls(self, round: Round) -> list[Poll]:
        """Who votes, in each electorate. For a field or the most common action, these are the nearest."""
        round = round.untrusting
        if round not in self._polls:
            self._polls[round] = [self._poll(round, e) for e in self.panel.electorates[round.space]]
        return self._polls[round]

    def nearest(self, space: Space, electorate: int | None, count: int) -> Found:
        found = self.found.get((space, electorate))
        if found is None or found[0].shape[1] < count:
            found = self.panel.nearest(space, electorate, self._placed(space), count)
            self.found[space, electorate] = found
        return found[0][:, :count], found[1][:, :count]

    def voters(self, space: Space, electorate: int, count: int) -> Found:
        """The nearest, late nodes too. Those have no place in the graph."""
        if not self.panel.has_late:
            return self.nearest(space, electorate, count)
        found = self._with_late.get((space, electorate))
        if found is None or found[0].shape[1] < count:
            stored = self.nearest(space, electorate, count)
            found = self.panel.with_late(space, electorate, self._placed(space), stored)
            self._with_late[space, electorate] = found
        return found[0][:, :count], found[1][:, :count]

    def late_round(self, round: Round) -> Round:
        """The vote of the nearest through which late experiences have their say in a round."""
        return round if not round.diffuses else self.fallback if self.fallback.k else NEAREST

    def late_shares(self, round: Round) -> Floats:
        """Situation × value: the shares of that vote that late experiences cast."""
        round, values, overlay = self.late_round(round), self.panel.values, self.panel.overlay
        assert overlay is not None
        late, cast = np.zeros((2, len(self), values.count))
        for poll, electorate in zip(self.polls(round), self.panel.electorates[round.space], strict=True):
            ballots, portions = poll.ballots, poll.ballots.portions(round.k, poll.squared)
            cast[:, electorate.columns] = ballots.tally(portions).totals
            theirs = replace(ballots, weights=ballots.weights * (ballots.firsts >= overlay.start))
            late[:, electorate.columns] = theirs.tally(portions).totals
        shares: Floats = late / np.maximum(values.sums(cast), TINY)
        return shares

    def footing(self) -> Footing:
        return self.panel.footing(*self.nearest("weighted", None, self.panel.footholds))

    def beside_retired(self) -> Mask:
        """Situation × 1: whether a neighbour is retired, whose action the guide and a field still carry."""
        amendments = self.panel.situations["weighted"].amendments
        assert amendments is not None
        nodes = self.nearest("weighted", None, self.panel.footholds)[0]
        lost = amendments.lost_voters(nodes.ravel().clip(min=0)).reshape(nodes.shape) & (nodes != NO_NODE)
        return np.asarray(lost.any(axis=1, keepdims=True))

    def distances(self, space: Space) -> Floats:
        """Situation × electorate: how far the features are from those of the nearest voter."""
        found = [self.voters(space, e.index, FAMILIAR_VOTERS) for e in self.panel.electorates[space]]
        squared = [self._without_chances(nodes) if space == "guided" else squared for nodes, squared in found]
        distances: Floats = np.sqrt(np.column_stack([each.min(axis=1) for each in squared]))
        return distances

    def _without_chances(self, nodes: Ints) -> Floats:
        own, voters = (
            self._placed("weighted"),
            self.panel.situations["guided"].take(nodes.ravel().clip(min=0)),
        )
        voters = replace(voters, numbers=voters.numbers[:, : own.numbers.shape[1]])
        squared = squared_distances(own[np.arange(len(self)).repeat(nodes.shape[1])], voters)
        return np.where(nodes != NO_NODE, squared.reshape(nodes.shape), np.inf)

    def _placed(self, space: Space) -> Points:
        if space == "euclidean":
            return self.points
        if space not in self._placements:
            distance = self.panel.geometry.learned.distance
            if space == "guided":
                placed = self.panel.placer.with_chances(self._placed("weighted"), self._guess())
            else:
                placed = distance(
                    with_likely_numbers(self.panel, self.points) if distance.cosine else self.points
                )
            self._placements[space] = placed
        return self._placements[space]

    def _guess(self) -> Floats:
        if self.chances is None:
            self.chances = guide_chances(self.panel, self.points)
        return self.chances

    def _trust(self, round: Round) -> Verdict:
        verdict = self.verdict(round.untrusting)
        trust: float | Floats = round.trust
        if self.panel.has_late:
            # The guide has not seen the late experiences, so it has no say in their share.
            trust = trust * (1 - self.panel.values.sums(self.late_shares(round)))
        if self.panel.has_retired:
            trust = trust * ~self.beside_retired().repeat(self.panel.values.count, axis=1)
        return Verdict(verdict.votes.trusting(trust, self.panel.guided, self._guess()), verdict.fell_back)

    def _vote(self, round: Round) -> Verdict:
        values, prior = self.panel.values, self.panel.prior
        if round.kind == "majority" or round.kind in FIELD_KINDS:
            totals = (
                prior.totals.repeat(len(self), axis=0)
                if round.kind == "majority"
                else self.lookup.field(round, self)
            )
            votes = Votes(
                values, totals.astype(np.float64).clip(min=0), prior.turns.repeat(len(self), axis=0)
            )
        else:
            binders = round.binders if round.kind == "diffusion" else 0
            columns = [electorate.columns for electorate in self.panel.electorates[round.space]]
            votes = Votes.join(values, columns, [poll.votes(round.k, binders) for poll in self.polls(round)])
        if self.panel.has_retired and round.kind in (*FIELD_KINDS, "guided"):
            votes = replace(votes, totals=votes.totals * ~self.beside_retired())
        votes = votes.as_shares()
        silent = np.add.reduceat(votes.totals, values.offsets, axis=1) == 0
        if round.diffuses and self.panel.has_late:
            late = self.late_shares(round)
            votes = replace(votes, totals=(1 - values.sums(late)).clip(min=0) * votes.totals + late)
        falls_back = round.diffuses or round.kind == "guided"
        if silent.any():
            other = self.verdict(self.fallback).votes if falls_back else prior
            columns_ = silent[:, values.parts]
            votes = Votes(
                values,
                np.where(columns_, other.totals, votes.totals),
                np.where(columns_, other.turns, votes.turns),
            )
        return Verdict(votes, silent & falls_back)

    def _poll(self, round: Round, electorate: Electorate) -> Poll:
        ballots_of: Callable[[Ints], Ballots] = partial(electorate.ballots, visible=self.panel.visible)
        if round.kind not in MAP_KINDS:
            nodes, squared = self.voters(round.space, electorate.index, depth(round))
            return Poll.direct(ballots_of(nodes), squared if round.graded else None)
        in_map = partial(self.lookup.in_map, round, electorate)
        nodes = self.nearest(round.space, electorate.index, depth(round))[0][:, : round.binders]
        if round.kind == "diffusion":
            return through_binders(
                nodes, ballots_of(nodes).known, lambda binders: ballots_of(in_map(binders))
            )
        binders, places = np.unique(nodes, return_inverse=True)
        candidates = in_map(binders)[places.ravel()].reshape(len(self), -1)
        return Poll.direct(
            ballots_of(self.lookup.by_embedding(round, self.footing(), candidates)[:, : round.k])
        )


def depth(round: Round) -> int:
    """How many of the nearest voters a round needs."""
    return max(round.binders or round.k, FAMILIAR_VOTERS)

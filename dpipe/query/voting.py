"""Any round's vote on some situations. Evaluating and serving both go through here."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

import numpy as np

from dpipe.rounds.kinds import Space
from dpipe.rounds.new_edges import NewEdges
from dpipe.rounds.poll import Poll
from dpipe.rounds.round import MAJORITY, MATCH, NEAREST, Round
from dpipe.rounds.votes import TINY, Ballots, Votes
from dpipe.space.points import NO_NODE, Floats, Ints, Mask, Points, squared_distances
from dpipe.version.empties import guide_chances, with_likely_numbers
from dpipe.version.matches import match_polls, worth_a_search
from dpipe.version.node_index import NodeIndex
from dpipe.version.part_group import PartGroup

# Bounds the arrays of votes, which have a column for each value of each part.
VOTE_ELEMENTS = 1 << 22
# What each further part group's ballot weighs beside its parts.
BALLOT_ELEMENTS = 3
# A guided voter may be alike in its chances only, so familiarity goes by the nearest of a few.
FAMILIAR_VOTERS = 3
Found = tuple[Ints, Floats]  # nodes, and their squared distances


class Lookup(Protocol):
    """What is worked out beforehand for serving, and on the spot for held-out rows."""

    def in_map(self, round: Round, part_group: PartGroup, binders: Ints) -> Ints:
        """Each binder's k nearest voters in the round's map, or NO_NODE."""

    def by_embedding(self, round: Round, new_edges: NewEdges, candidates: Ints) -> Ints:
        """Each situation's candidates, without repeats, nearest to its Nyström coordinates first."""

    def field(self, round: Round, query: "Query") -> Floats:
        """The round's field at each situation."""


@dataclass(frozen=True)
class RoundVotes:
    votes: Votes  # as shares
    fell_back: Mask  # situation × part: where the round had nothing to say
    matches: Ints | None = None  # situation × part: how many matching experiences decided in its place


@dataclass
class Query:
    """`points` are plain. Each search is made once, when a round first needs it."""

    node_index: NodeIndex
    lookup: Lookup
    fallback: Round
    points: Points
    rows: slice = field(default_factory=lambda: slice(None))  # of the query that this one is a batch of
    chances: Floats | None = None
    found: dict[tuple[Space, int | None], Found] = field(default_factory=dict)
    vague: Mask | None = None  # the situations that lack most of what matters
    _round_votes: dict[Round, RoundVotes] = field(default_factory=dict)
    _polls: dict[Round, list[Poll]] = field(default_factory=dict)
    _placements: dict[Space, Points] = field(default_factory=dict)
    _with_late: dict[tuple[Space, int | None], Found] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.points)

    def in_batches(self, rounds: Sequence[Round]) -> Iterator["Query"]:
        """Searches for all at once, which shares the most work, and gives as many as one vote can hold."""
        for round in sorted(rounds, key=depth, reverse=True):
            for index in range(len(self.node_index.part_groups[round.space])):
                self.nearest(round.space, index, depth(round))
        if any(round.definition.joins_graph for round in rounds):
            self.nearest("weighted", None, self.node_index.edge_count)
        if any(round.trust for round in rounds):
            self.guide_chances()
        size = sum(max(1, round.binders) * self.node_index.values.count for round in rounds)
        voters = sum(
            max(1, round.binders) * max(round.k, depth(round))
            for round in rounds
            if not round.trust or len(rounds) == 1
        )
        part_groups = len(self.node_index.part_groups["euclidean"])
        ballots = self.node_index.part_groups["euclidean"][0].ballots_per_node
        size += int(ballots * voters) * (
            len(self.node_index.schema.parts) + BALLOT_ELEMENTS * (part_groups - 1)
        )
        step = max(1, VOTE_ELEMENTS // size)
        for start in range(0, len(self), step):
            yield replace(self.of_rows(slice(start, start + step)), rows=slice(start, start + step))

    def of_rows(self, rows: slice | Ints) -> "Query":
        """Some of the situations, with their searches so far."""
        found = {key: (nodes[rows], squared[rows]) for key, (nodes, squared) in self.found.items()}
        chances = None if self.chances is None else self.chances[rows]
        vague = None if self.vague is None else self.vague[rows]
        return Query(
            self.node_index,
            self.lookup,
            self.fallback,
            self.points[rows],
            chances=chances,
            found=found,
            vague=vague,
        )

    def remember_voters(self, space: Space, part_group: int, found: Found) -> None:
        """What `voters` would find."""
        (self._with_late if self.node_index.has_late else self.found)[space, part_group] = found

    def round_votes(self, round: Round) -> RoundVotes:
        if round not in self._round_votes:
            self._round_votes[round] = self._trust(round) if round.trust else self._vote(round)
        return self._round_votes[round]

    def answer(self, round: Round) -> RoundVotes:
        """What is served: the round's votes, except where matching experiences overrule it."""
        round_votes = self.round_votes(round)
        node_index = self.node_index
        found = [
            self.voters(round.space, group.index, depth(round))
            for group in node_index.part_groups[round.space]
        ]
        sought = worth_a_search(node_index, self.points, round.space, found, round_votes.votes)
        if self.vague is not None:
            sought &= ~self.vague
        if not sought.any():
            return round_votes
        polls = self._polls[MATCH] = match_polls(node_index, self.points, sought)
        matches = np.empty(round_votes.fell_back.shape, np.int64)
        for poll, part_group in zip(polls, node_index.part_groups["euclidean"], strict=True):
            matches[:, part_group.parts] = poll.ballots.known.sum(axis=1, keepdims=True)
        columns = [part_group.columns for part_group in node_index.part_groups["euclidean"]]
        theirs = Votes.join(
            node_index.values, columns, [poll.votes(MATCH.k, 0) for poll in polls]
        ).as_shares()
        overruled = (matches > 0)[:, node_index.values.parts]
        votes = Votes(
            node_index.values,
            np.where(overruled, theirs.totals, round_votes.votes.totals),
            np.where(overruled, theirs.turns, round_votes.votes.turns),
        )
        return RoundVotes(votes, round_votes.fell_back & (matches == 0), matches)

    def polls(self, round: Round) -> list[Poll]:
        """Who votes, in each part group. For a field or the most common action, these are the nearest."""
        round = round.untrusting
        if round not in self._polls:
            self._polls[round] = [
                round.definition.poll(round, _RoundSearch(self, round, part_group))
                for part_group in self.node_index.part_groups[round.space]
            ]
        return self._polls[round]

    def nearest(self, space: Space, part_group: int | None, count: int) -> Found:
        found = self.found.get((space, part_group))
        if found is None or found[0].shape[1] < count:
            found = self.node_index.nearest(space, part_group, self.placed(space), count)
            self.found[space, part_group] = found
        return found[0][:, :count], found[1][:, :count]

    def voters(self, space: Space, part_group: int, count: int) -> Found:
        """The nearest, late nodes too. Those have no place in the graph."""
        if not self.node_index.has_late:
            return self.nearest(space, part_group, count)
        found = self._with_late.get((space, part_group))
        if found is None or found[0].shape[1] < count:
            stored = self.nearest(space, part_group, count)
            found = self.node_index.with_late(space, part_group, self.placed(space), stored)
            self._with_late[space, part_group] = found
        return found[0][:, :count], found[1][:, :count]

    def late_round(self, round: Round) -> Round:
        """The vote of the nearest through which late experiences have their say in a round."""
        return round if not round.diffuses else self.fallback if self.fallback.k else NEAREST

    def late_shares(self, round: Round) -> Floats:
        """Situation × value: the shares of that vote that late experiences cast."""
        round = self.late_round(round)
        values = self.node_index.values
        overlay = self.node_index.overlay
        assert overlay is not None
        late, cast = np.zeros((2, len(self), values.count))
        for poll, part_group in zip(self.polls(round), self.node_index.part_groups[round.space], strict=True):
            ballots = poll.ballots
            portions = poll.ballots.portions(round.k, poll.squared)
            cast[:, part_group.columns] = ballots.tally(portions).totals
            theirs = replace(ballots, weights=ballots.weights * (ballots.firsts >= overlay.start))
            late[:, part_group.columns] = theirs.tally(portions).totals
        shares: Floats = late / np.maximum(values.sums(cast), TINY)
        return shares

    def new_edges(self) -> NewEdges:
        return self.node_index.new_edges(*self.nearest("weighted", None, self.node_index.edge_count))

    def beside_retired(self) -> Mask:
        """Situation × 1: whether a neighbour is retired, whose action the guide and a field still carry."""
        overlay_shards = self.node_index.situations["weighted"].overlay_shards
        assert overlay_shards is not None
        nodes = self.nearest("weighted", None, self.node_index.edge_count)[0]
        lost = overlay_shards.lost_voters(nodes.ravel().clip(min=0)).reshape(nodes.shape) & (nodes != NO_NODE)
        return np.asarray(lost.any(axis=1, keepdims=True))

    def distances(self, space: Space) -> Floats:
        """Situation × part group: how far the features are from those of the nearest voter."""
        found = [
            self.voters(space, group.index, FAMILIAR_VOTERS) for group in self.node_index.part_groups[space]
        ]
        squared = [self._without_chances(nodes) if space == "guided" else squared for nodes, squared in found]
        distances: Floats = np.sqrt(np.column_stack([each.min(axis=1) for each in squared]))
        return distances

    def _without_chances(self, nodes: Ints) -> Floats:
        own = self.placed("weighted")
        voters = self.node_index.situations["guided"].take(nodes.ravel().clip(min=0))
        voters = replace(voters, numbers=voters.numbers[:, : own.numbers.shape[1]])
        squared = squared_distances(own[np.arange(len(self)).repeat(nodes.shape[1])], voters)
        return np.where(nodes != NO_NODE, squared.reshape(nodes.shape), np.inf)

    def placed(self, space: Space) -> Points:
        if space == "euclidean":
            return self.points
        if space not in self._placements:
            distance = self.node_index.geometry.learned.distance
            if space == "guided":
                placed = self.node_index.placer.with_chances(self.placed("weighted"), self.guide_chances())
            else:
                placed = distance(
                    with_likely_numbers(self.node_index, self.points) if distance.cosine else self.points
                )
            self._placements[space] = placed
        return self._placements[space]

    def guide_chances(self) -> Floats:
        if self.chances is None:
            self.chances = guide_chances(self.node_index, self.points)
        return self.chances

    def trust_in(self, round: Round) -> Floats:
        """Situation × value: the guide's say."""
        values = self.node_index.values
        trust = np.full((len(self), values.count), round.trust)
        if self.node_index.has_late:
            # The guide has not seen the late experiences, so it has no say in their share.
            trust *= 1 - values.sums(self.late_shares(round))
        if self.node_index.has_retired:
            trust *= ~self.beside_retired()
        return trust

    def _trust(self, round: Round) -> RoundVotes:
        round_votes = self.round_votes(round.untrusting)
        values = self.node_index.values
        columns = self.node_index.guided
        chances = self.guide_chances()
        trust = self.trust_in(round)
        if values.amounts:
            trust *= values.is_category[values.parts]
            is_chance = values.is_category[values.parts[columns]]
            columns = columns[is_chance]
            chances = chances[:, is_chance]
        return RoundVotes(round_votes.votes.trusting(trust, columns, chances), round_votes.fell_back)

    def _vote(self, round: Round) -> RoundVotes:
        values = self.node_index.values
        prior = self.node_index.prior
        kind = round.definition
        if kind.is_field or round.kind == MAJORITY.kind:
            totals = (
                self.lookup.field(round, self) if kind.is_field else prior.totals.repeat(len(self), axis=0)
            )
            votes = Votes(
                values, totals.astype(np.float64).clip(min=0), prior.turns.repeat(len(self), axis=0)
            )
        else:
            binders = round.binders if kind.pools_binders else 0
            columns = [part_group.columns for part_group in self.node_index.part_groups[round.space]]
            votes = Votes.join(values, columns, [poll.votes(round.k, binders) for poll in self.polls(round)])
        if self.node_index.has_retired and kind.keeps_fitted_actions:
            votes = replace(votes, totals=votes.totals * ~self.beside_retired())
        votes = votes.as_shares()
        silent = np.add.reduceat(votes.totals, values.offsets, axis=1) == 0
        if round.diffuses and self.node_index.has_late:
            late = self.late_shares(round)
            votes = replace(votes, totals=(1 - values.sums(late)).clip(min=0) * votes.totals + late)
        if silent.any():
            other = self.round_votes(self.fallback).votes if kind.falls_back else prior
            is_silent = silent[:, values.parts]
            votes = Votes(
                values,
                np.where(is_silent, other.totals, votes.totals),
                np.where(is_silent, other.turns, votes.turns),
            )
        return RoundVotes(votes, silent & kind.falls_back)


@dataclass(frozen=True)
class _RoundSearch:
    """The `VoterSearch` of one round and one part group."""

    query: Query
    round: Round
    part_group: PartGroup

    def nearest(self) -> Found:
        return self.query.voters(self.round.space, self.part_group.index, depth(self.round))

    def binders(self) -> Ints:
        nodes, _ = self.query.nearest(self.round.space, self.part_group.index, depth(self.round))
        return nodes[:, : self.round.binders]

    def in_map(self, binders: Ints) -> Ints:
        return self.query.lookup.in_map(self.round, self.part_group, binders)

    def by_embedding(self, candidates: Ints) -> Ints:
        return self.query.lookup.by_embedding(self.round, self.query.new_edges(), candidates)

    def ballots(self, nodes: Ints) -> Ballots:
        return self.part_group.ballots(nodes, visible=self.query.node_index.visible)


def depth(round: Round) -> int:
    """How many of the nearest voters a round needs."""
    return max(round.binders or round.k, FAMILIAR_VOTERS)

"""Who votes in a round: each situation's binders, and each binder's nearest."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np

from dpipe.rounds.votes import Ballots, Votes, seats
from dpipe.space.points import NO_NODE, Floats, Ints, Mask

# A table of decisions names so many precedents for each.
LEADING_VOTERS = 3


class VoterSearch(Protocol):
    """Finds one round's voters for some situations, among the nodes that know one group of parts."""

    def nearest(self) -> tuple[Ints, Floats]:
        """Situation × rank: at least the round's k nearest nodes, and their squared distances."""

    def binders(self) -> Ints:
        """Situation × rank: the nearest nodes that have a place in the maps."""

    def in_map(self, binders: Ints) -> Ints:
        """Each binder's k nearest in the round's map."""

    def by_embedding(self, candidates: Ints) -> Ints:
        """Each situation's candidates, nearest to its Nyström coordinates first."""

    def ballots(self, nodes: Ints) -> Ballots:
        """The actions taken at these nodes. NO_NODE has none."""


@dataclass(frozen=True)
class Poll:
    """Situation q's binders are the rows binders[q] of `ballots`, and stand for known[q] experiences."""

    ballots: Ballots
    binders: Ints
    known: Ints
    # The voters' squared distances, if the vote is graded.
    squared: Floats | None = None

    @classmethod
    def direct(cls, ballots: Ballots, squared: Floats | None = None) -> Self:
        """Level O: each situation is its own one binder."""
        rows = np.arange(len(ballots.nodes))[:, None]
        return cls(ballots, rows, np.ones_like(rows), squared)

    @property
    def mapped(self) -> Mask:
        """Whether the nearest binder has voters. In a component with no map it has none."""
        mapped: Mask = self.ballots.nodes[self.binders[:, 0], 0] != NO_NODE
        return mapped

    def votes(self, k: int, binders: int) -> Votes:
        counted = self.ballots.tally(self.ballots.portions(k, self.squared))
        return self.pool(counted, binders) if binders else counted

    def pool(self, counted: Votes, binders: int) -> Votes:
        weights = seats(self.known[:, :binders], binders) * self.mapped[:, None]
        return counted.pool(self.binders[:, :binders], weights)

    def voters(self, row: int, k: int, binders: int = 1) -> tuple[Ints, Floats]:
        """The nodes that voted on one situation, and each experience's portion there. A node may repeat."""
        lists = self.binders[row, :binders]
        weights = (
            seats(self.known[row : row + 1, :binders], binders).T
            * self.ballots.portions(k, self.squared)[lists]
        )
        return self.ballots.nodes[lists][weights > 0], weights[weights > 0]

    def leading_voters(self, k: int, count: int) -> Ints:
        """Up to `count` experiences for each situation: the first to vote, one for each ballot."""
        ballots = self.ballots
        width = self.ballots.known.shape[1]
        cast = np.flatnonzero(seats(ballots.known, k).ravel()[ballots.slots])
        bounds = ballots.slots[cast].searchsorted(np.arange(len(ballots.nodes) + 1) * width)
        places = bounds[self.binders[:, :1]] + np.arange(count)
        places[places >= bounds[self.binders[:, :1] + 1]] = -1
        voters: Ints = np.append(ballots.firsts[cast], -1)[places]
        return voters


def through_binders(binders: Ints, known: Ints, ballots_of: Callable[[Ints], Ballots]) -> Poll:
    """`ballots_of` gives the ballots of distinct binders' nearest in a map; each is asked for once."""
    distinct, rows = np.unique(binders, return_inverse=True)
    return Poll(ballots_of(distinct), rows.reshape(binders.shape), known)

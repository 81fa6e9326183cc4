"""Who votes in a round: each situation's binders, and each binder's nearest."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from dpipe.rounds.votes import Ballots, Votes, seats
from dpipe.space.points import NO_NODE, Floats, Ints, Mask


@dataclass(frozen=True)
class Poll:
    """Situation q's binders are the rows binders[q] of `ballots`, and stand for known[q] experiences."""

    ballots: Ballots
    binders: Ints
    known: Ints

    @classmethod
    def direct(cls, ballots: Ballots) -> Self:
        """Level O: each situation is its own one binder."""
        rows = np.arange(len(ballots.nodes))[:, None]
        return cls(ballots, rows, np.ones_like(rows))

    @property
    def mapped(self) -> Mask:
        """Whether the nearest binder has voters. In a component with no map it has none."""
        mapped: Mask = self.ballots.nodes[self.binders[:, 0], 0] != NO_NODE
        return mapped

    def votes(self, k: int, binders: int = 1) -> Votes:
        return self.pool(self.ballots.count(k), binders)

    def pool(self, counted: Votes, binders: int) -> Votes:
        return counted.pool(self.binders[:, :binders], seats(self.known[:, :binders], binders))

    def voters(self, row: int, k: int, binders: int = 1) -> tuple[Ints, Floats]:
        """The nodes that voted on one situation, in turn, and each one's share. A node may repeat."""
        lists = self.binders[row, :binders]
        weights = seats(self.known[row : row + 1, :binders], binders).T * seats(self.ballots.known[lists], k)
        return self.ballots.nodes[lists][weights > 0], weights[weights > 0] / weights.sum()

    def leading_voters(self, k: int, count: int) -> Ints:
        """Up to `count` experiences for each situation: the first to vote, one for each ballot."""
        ballots, width = self.ballots, self.ballots.known.shape[1]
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

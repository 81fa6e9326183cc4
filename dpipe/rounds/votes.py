"""The vote among the k nearest experiences, for many situations and all parts at once.

k counts experiences. Where it ends inside a node of identical situations, they share the votes that are
left equally. A tie goes to the value that is met first: nearest voter first, then the earliest experience.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from dpipe.space.points import Floats, Ints
from dpipe.space.schema import Schema

UNDECIDED = -1
TIE_TOLERANCE = 1e-9
# Turns order the ballots. Those of one binder stay below BINDER_TURNS.
BINDER_TURNS = 1 << 30
NO_TURN = 1 << 40


@dataclass(frozen=True)
class Values:
    """The values of several parts, numbered end to end."""

    sizes: tuple[int, ...]

    @classmethod
    def of(cls, schema: Schema, parts: Sequence[int] | None = None) -> Self:
        return cls(tuple(len(schema.parts[part].values) for part in parts or range(len(schema.parts))))

    @cached_property
    def count(self) -> int:
        return sum(self.sizes)

    @cached_property
    def offsets(self) -> Ints:
        return np.cumsum([0, *self.sizes[:-1]])

    @cached_property
    def parts(self) -> Ints:
        return np.repeat(np.arange(len(self.sizes)), self.sizes)


def seats(known: Ints, limit: int) -> Ints:
    """How many of each node's `known` experiences are among the nearest `limit`. Nodes are nearest first."""
    taken: Ints = np.minimum(np.maximum(limit - known.cumsum(axis=1) + known, 0), known)
    return taken


@dataclass(frozen=True)
class Votes:
    """For each situation and value: the votes, and the turn of the first of them."""

    values: Values
    totals: Floats
    turns: Ints

    def pool(self, binders: Ints, weights: Ints) -> "Votes":
        """The votes of situations whose binders are these rows, each counted `weights` times."""
        totals = np.einsum("qb,qbv->qv", weights.astype(np.float64), self.totals[binders])
        delays = np.where(weights > 0, np.arange(binders.shape[1]) * BINDER_TURNS, NO_TURN)
        return Votes(self.values, totals, (self.turns[binders] + delays[:, :, None]).min(axis=1))

    def winners(self) -> tuple[Ints, Floats]:
        """Each part's value, or UNDECIDED where nobody voted, and its share of the votes."""
        values = self.values
        best = np.maximum.reduceat(self.totals, values.offsets, axis=1)
        tied = self.totals >= best[:, values.parts] - TIE_TOLERANCE
        ranks = np.where(tied, self.turns, 4 * NO_TURN) * values.count + np.arange(values.count)
        codes = np.minimum.reduceat(ranks, values.offsets, axis=1) % values.count - values.offsets
        cast = np.add.reduceat(self.totals, values.offsets, axis=1)
        return np.where(cast > 0, codes, UNDECIDED), best / np.maximum(cast, TIE_TOLERANCE)


@dataclass(frozen=True)
class Ballots:
    """What was done at each situation's nearest nodes.

    `nodes` and `known` (how many experiences may vote there) have a row for each situation, nearest first.
    Ballot b stands for counts[b] experiences, at the flat position slots[b], that all took actions[b];
    firsts[b] is the earliest of them.
    """

    values: Values
    nodes: Ints
    known: Ints
    slots: Ints
    counts: Ints
    actions: Ints
    firsts: Ints

    def count(self, k: int) -> Votes:
        rows, width = self.known.shape
        portions = (seats(self.known, k) / np.maximum(self.known, 1)).ravel()[self.slots]
        cast = np.flatnonzero(portions)
        places = (self.slots[cast] // width * self.values.count)[:, None] + self.values.offsets
        places = (places + self.actions[cast]).ravel()
        parts, size = len(self.values.sizes), rows * self.values.count
        totals = np.bincount(places, (portions[cast] * self.counts[cast]).repeat(parts), size)
        turns = np.full(size, NO_TURN)
        np.minimum.at(turns, places, cast.repeat(parts))
        shape = (rows, self.values.count)
        return Votes(self.values, np.asarray(totals, np.float64).reshape(shape), turns.reshape(shape))

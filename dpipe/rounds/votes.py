"""The vote among the k nearest experiences, for many situations and all parts at once.

k counts experiences. Where it ends inside a node of identical situations, they share the votes that are
left equally. A tie goes to the value that is met first: nearest voter first, then by order key.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from dpipe.space.parts.kinds import kind_of_part
from dpipe.space.points import Floats, Ints, Mask
from dpipe.space.schema import Schema

UNDECIDED = -1
TIE_TOLERANCE = 1e-9
TINY = 1e-300
# In a graded vote the last voter counts exp(−FALLOFF) times as much as the first.
FALLOFF = 3.0
# Turns order the ballots. Those of one binder stay below BINDER_TURNS.
BINDER_TURNS = 1 << 30
NO_TURN = 1 << 40


@dataclass(frozen=True)
class Values:
    """The values of several parts, numbered end to end."""

    sizes: tuple[int, ...]
    # For each amount among the parts: its place, and the codes at which its values begin.
    edges: tuple[tuple[int, tuple[int, ...]], ...] = ()

    @classmethod
    def of(cls, schema: Schema, parts: Sequence[int] | None = None) -> Self:
        own = [schema.parts[index] for index in parts or range(len(schema.parts))]
        edges = ((place, kind_of_part(part).edges(part)) for place, part in enumerate(own))
        return cls(tuple(len(part.values) for part in own), tuple((p, e) for p, e in edges if e is not None))

    @cached_property
    def amounts(self) -> list[int]:
        """The parts that are estimated from their voters, and not decided by the vote."""
        return [part for part, _ in self.edges]

    @cached_property
    def is_category(self) -> Mask:
        return ~np.isin(np.arange(len(self.sizes)), self.amounts)

    def of_actions(self, actions: Ints) -> Ints:
        """Each known part's value, by its number within the part. Parts are on the last axis."""
        actions = actions.copy() if self.edges else actions
        for part, edges in self.edges:
            codes = actions[..., part]
            actions[..., part] = np.where(codes < 0, codes, np.searchsorted(edges, codes, "right"))
        return actions

    @cached_property
    def count(self) -> int:
        return sum(self.sizes)

    @cached_property
    def offsets(self) -> Ints:
        return np.cumsum([0, *self.sizes])[:-1]

    @cached_property
    def parts(self) -> Ints:
        return np.arange(len(self.sizes)).repeat(np.diff([*self.offsets, self.count]))

    def columns(self, parts: Sequence[int]) -> Ints:
        return np.flatnonzero(np.isin(self.parts, parts))

    def sums(self, amounts: Floats) -> Floats:
        """For each value, the sum over its part."""
        sums: Floats = np.add.reduceat(amounts, self.offsets, axis=-1)[..., self.parts]
        return sums

    def shares(self, amounts: Floats) -> Floats:
        """Amounts of 0 or more, scaled to add up to 1 in each part that has any."""
        shares: Floats = amounts / np.maximum(self.sums(amounts), TINY)
        return shares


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

    @staticmethod
    def join(values: Values, columns: Sequence[Ints], pieces: Sequence["Votes"]) -> "Votes":
        """The votes on all the parts, from those on some columns each."""
        if len(pieces) == 1:
            return pieces[0]
        order = np.concatenate(columns).argsort()
        return Votes(
            values,
            np.hstack([p.totals for p in pieces])[:, order],
            np.hstack([p.turns for p in pieces])[:, order],
        )

    def trusting(self, trust: float | Floats, columns: Ints, chances: Floats) -> "Votes":
        """Shares moved towards the guide's chances of these columns. A value with no vote still has none."""
        totals = (1 - trust) * self.totals
        say = trust[:, columns] if isinstance(trust, np.ndarray) else trust
        totals[:, columns] += say * chances * (self.totals[:, columns] > 0)
        return Votes(self.values, totals, self.turns).as_shares()

    def pool(self, binders: Ints, weights: Ints) -> "Votes":
        """The votes of situations whose binders are these rows, each counted `weights` times."""
        totals = np.einsum("qb,qbv->qv", weights.astype(np.float64), self.totals[binders])
        delays = np.where(weights > 0, np.arange(binders.shape[1]) * BINDER_TURNS, NO_TURN)
        return Votes(self.values, totals, (self.turns[binders] + delays[:, :, None]).min(axis=1))

    def as_shares(self) -> "Votes":
        return Votes(self.values, self.values.shares(self.totals), self.turns)

    def winners(self) -> Ints:
        """Each part's value, or UNDECIDED where nobody voted."""
        values = self.values
        best = np.maximum.reduceat(self.totals, values.offsets, axis=1)
        tied = self.totals >= best[:, values.parts] * (1 - TIE_TOLERANCE)
        ranks = np.where(tied, self.turns, 4 * NO_TURN) * values.count + np.arange(values.count)
        codes = np.minimum.reduceat(ranks, values.offsets, axis=1) % values.count - values.offsets
        return np.where(best > 0, codes, UNDECIDED)


@dataclass(frozen=True)
class Ballots:
    """What was done at each situation's nearest nodes.

    `nodes` and `known` (how many experiences may vote there) have a row for each situation, nearest first.
    Ballot b stands for experiences at the flat position slots[b] that all took actions[b]. Their outcomes
    add up to weights[b], and firsts[b] is the first of them.
    """

    values: Values
    nodes: Ints
    known: Ints
    slots: Ints
    weights: Floats
    actions: Ints
    firsts: Ints
    # Every part of each ballot's action, if the parts that it votes on include an amount.
    whole_actions: Ints | None = None

    def portions(self, k: int, squared: Floats | None = None) -> Floats:
        """How much of a vote each experience at each node has. With their distances, the vote is graded."""
        taken = seats(self.known, k)
        portions: Floats = taken / np.maximum(self.known, 1)
        if squared is not None:
            beyond = np.where(taken > 0, squared.astype(np.float64), 0)
            beyond = (beyond - beyond[:, :1]).clip(min=0)
            portions *= np.exp(-FALLOFF * beyond / np.maximum(beyond.max(axis=1, keepdims=True), TINY))
        return portions

    def count(self, k: int) -> Votes:
        return self.tally(self.portions(k))

    def count_each(self, sizes: Sequence[int]) -> Votes:
        """`count` for several k at once, as if each k had parts of its own."""
        rows, width = self.known.shape
        values = self.values
        parts = len(values.sizes)
        known = self.known.ravel()[self.slots]
        before = self.known.cumsum(axis=1).ravel()[self.slots] - known
        places = (self.slots // width * values.count)[:, None] + values.offsets
        places = (places + values.of_actions(self.actions)).ravel()
        totals = np.empty((rows, len(sizes), values.count))
        for index, k in enumerate(sizes):
            cast = (k - before).clip(0, known) / known * self.weights
            totals[:, index] = np.bincount(places, cast.repeat(parts), rows * values.count).reshape(rows, -1)
        firsts = np.full(rows * values.count, len(known))
        np.minimum.at(firsts, places, np.arange(len(known)).repeat(parts))
        firsts = firsts.reshape(rows, 1, -1)
        is_cast = np.append(before, NO_TURN)[firsts] < np.array(sizes)[:, None]
        turns = np.where(is_cast, firsts, NO_TURN)
        return Votes(Values(values.sizes * len(sizes)), totals.reshape(rows, -1), turns.reshape(rows, -1))

    def tally(self, portions: Floats) -> Votes:
        rows, width = self.known.shape
        portions = portions.ravel()[self.slots]
        cast = np.flatnonzero(portions)
        places = (self.slots[cast] // width * self.values.count)[:, None] + self.values.offsets
        places = (places + self.values.of_actions(self.actions[cast])).ravel()
        parts = len(self.values.sizes)
        size = rows * self.values.count
        totals = np.bincount(places, (portions[cast] * self.weights[cast]).repeat(parts), size)
        turns = np.full(size, NO_TURN)
        np.minimum.at(turns, places, cast.repeat(parts))
        shape = (rows, self.values.count)
        return Votes(self.values, np.asarray(totals, np.float64).reshape(shape), turns.reshape(shape))

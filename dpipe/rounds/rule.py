"""From the shares of a vote to the action that is expected to score best."""

from dataclasses import dataclass
from functools import cached_property
from itertools import permutations

import numpy as np

from dpipe.rounds.objective import Objective
from dpipe.rounds.votes import TINY, Votes
from dpipe.space.points import Floats, Ints

TILE_ELEMENTS = 1 << 21
# For an exact match shares are multiplied, and one part with no votes should not rule an action out.
LEAST_SHARE = 1e-3
# A value that is rarer than this is favoured no further by the balanced metric.
RAREST = 1e-4
# Parts are still nested if slips break the rule, in up to this share of the rows that could.
SLIPS = 0.02
# A rule that fewer rows could have broken may hold by chance.
LEAST_CHANCES = 10


@dataclass(frozen=True)
class DecisionRule:
    objective: Objective
    prior: Votes  # of one row
    # Actions that some experience took, commonest first. With `whole`, no other is decided.
    taken: Ints
    whole: bool

    @cached_property
    def takes_winners(self) -> bool:
        """Whether it decides each part's value with the most votes."""
        objective = self.objective
        return not ((self.whole and len(self.taken)) or objective.metric == "balanced" or objective.credits)

    def choose(self, votes: Votes) -> Ints:
        worth = self._worth(votes.totals)
        if not (self.whole and len(self.taken)):
            return Votes(votes.values, worth, votes.turns).winners()
        step = max(1, TILE_ELEMENTS // self.taken.size)
        best = [
            self._merits(worth[start : start + step], self.taken).argmax(axis=1)
            for start in range(0, len(worth), step)
        ]
        chosen: Ints = self.taken[np.concatenate(best)]
        if amounts := votes.values.amounts:
            chosen[:, amounts] = votes.winners()[:, amounts]
        return chosen

    def ranked(self, shares: Floats, decided: Ints) -> Ints:
        """One situation's candidates, from the decided action on.

        They are the actions that were taken and, unless only those are decided, every change of one part.
        """
        values = self.objective.values
        candidates = [decided[None], self.taken]
        if not (self.whole and len(self.taken)):
            changed = decided[None].repeat(values.count, axis=0)
            changed[np.arange(values.count), values.parts] = (
                np.arange(values.count) - values.offsets[values.parts]
            )
            candidates.append(changed)
        actions = np.where(values.is_category, np.concatenate(candidates), decided)
        actions = actions[np.sort(np.unique(actions, axis=0, return_index=True)[1])]
        merits = self._merits(self._worth(shares[None]), actions)[0]
        merits[0] = np.inf
        ranked: Ints = actions[(-merits).argsort(kind="stable")]
        return ranked

    def _worth(self, shares: Floats) -> Floats:
        """What deciding each value is expected to earn, up to a factor in each part."""
        objective = self.objective
        if objective.metric == "balanced":
            shares = objective.values.shares(shares / np.maximum(self.prior.totals, RAREST))
        if objective.credits and objective.metric != "exact":
            shares = shares.copy()
            for part, credits in objective.credits.items():
                columns = objective.values.columns([part])
                shares[:, columns] = shares[:, columns] @ credits + TINY
        return shares

    def _merits(self, worth: Floats, actions: Ints) -> Floats:
        values = self.objective.values
        if self.objective.metric == "exact":
            worth = np.log(values.shares(worth) + LEAST_SHARE)
        else:
            worth = worth * self.objective.weights[values.parts]
        merits: Floats = worth[:, actions + values.offsets].sum(axis=2).round(9)
        return merits


def has_nested_parts(taken: Ints, counts: Ints) -> bool:
    """Whether one part settles another, as a species does its genus. Each action was taken `counts` times."""

    def exceptions(fine: Ints, coarse: Ints) -> int:
        """The experiences whose coarse value is not the commonest for their fine one."""
        pairs, inverse = np.unique(fine.astype(np.int64) << 32 | coarse, return_inverse=True)
        starts = np.flatnonzero(np.diff(pairs >> 32, prepend=-1))
        return int(counts.sum() - np.maximum.reduceat(np.bincount(inverse, counts), starts).sum())

    varying = [(part, rows) for part in taken.T if len(part) and (rows := exceptions(0 * part, part))]
    return any(
        rows >= LEAST_CHANCES and exceptions(fine, coarse) <= SLIPS * rows
        for (fine, _), (coarse, rows) in permutations(varying, 2)
    )

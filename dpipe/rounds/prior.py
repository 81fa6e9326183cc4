"""How often each value was taken, whatever the situation."""

from dataclasses import dataclass

import numpy as np

from dpipe.rounds.votes import TINY, Values, Votes
from dpipe.space.points import Floats, Ints

ALL_FOLDS = -1


@dataclass(frozen=True)
class Prior:
    """For each fold and value: its experiences' summed outcomes, and the lowest of their order keys."""

    values: Values
    weights: Floats
    firsts: Ints

    def counts(self, visible: int) -> Floats:
        counts: Floats = (visible >> np.arange(len(self.weights)) & 1) @ self.weights
        return counts

    def evening_factors(self, visible: int) -> Floats:
        """For each value, its count shrunk towards its part's mean count, over its count.

        The shrinkage is James and Stein's: whole if the counts differ no more than luck explains.
        """
        counts = self.counts(visible)
        seen = self.values.sums((counts > 0) * 1.0)
        means = self.values.sums(counts) / seen.clip(min=1)
        chi_squared = self.values.sums((counts > 0) * np.square(counts - means)) / means.clip(min=TINY)
        shrinkage = ((seen - 1) / chi_squared.clip(min=1e-9)).clip(0, 1)
        return np.asarray(1 + shrinkage * (means / np.where(counts > 0, counts, means.clip(min=TINY)) - 1))

    def votes(self, visible: int) -> Votes:
        """The shares of a vote among all experiences in these folds. The lowest key wins a tie."""
        shown = (visible >> np.arange(len(self.weights)) & 1)[:, None]
        turns = np.where(shown, self.firsts, self.firsts.max(initial=0)).min(axis=0).astype(np.int64)
        return Votes(self.values, (shown * self.weights).sum(axis=0)[None], turns[None]).as_shares()

"""How often each value was taken, whatever the situation."""

from dataclasses import dataclass

import numpy as np

from dpipe.rounds.votes import Values, Votes
from dpipe.space.points import Floats, Ints

ALL_FOLDS = -1


@dataclass(frozen=True)
class Prior:
    """For each fold and value: its experiences' summed outcomes, and the lowest of their order keys."""

    values: Values
    weights: Floats
    firsts: Ints

    def votes(self, visible: int) -> Votes:
        """The shares of a vote among all experiences in these folds. The lowest key wins a tie."""
        shown = (visible >> np.arange(len(self.weights)) & 1)[:, None]
        turns = np.where(shown, self.firsts, self.firsts.max(initial=0)).min(axis=0).astype(np.int64)
        return Votes(self.values, (shown * self.weights).sum(axis=0)[None], turns[None]).as_shares()

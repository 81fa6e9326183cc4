"""How often each value was taken, whatever the situation."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dpipe.rounds.votes import Values, Votes
from dpipe.space.points import Floats, Ints

ALL_FOLDS = -1


@dataclass(frozen=True)
class Prior:
    """For each fold and value: its count, and the first experience that took it."""

    values: Values
    counts: Ints
    firsts: Ints

    def most_common(self, visible: Ints) -> Ints:
        """Each part's most common value, for each mask of visible folds. The earliest wins a tie."""
        masks, rows = np.unique(visible, return_inverse=True)
        shown = (masks[:, None] >> np.arange(len(self.counts)) & 1)[:, :, None]
        turns = np.where(shown, self.firsts, self.firsts.max()).min(axis=1).astype(np.int64)
        return Votes(self.values, (shown * self.counts).sum(axis=1, dtype=np.float64), turns).winners()[0][
            rows
        ]

    @cached_property
    def _shares(self) -> Floats:
        totals = self.counts.sum(axis=0)
        shares: Floats = totals / np.add.reduceat(totals, self.values.offsets)[self.values.parts]
        return shares

    def share(self, codes: Ints) -> Floats:
        return self._shares.take(codes + self.values.offsets)

    def confidence(self, codes: Ints, vote_shares: Floats, k: int) -> Floats:
        """The vote's share after one more vote, split as the base is: three of three is not certainty."""
        return (k * vote_shares + self.share(codes)) / (k + 1)

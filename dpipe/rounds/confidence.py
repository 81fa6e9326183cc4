"""Confidence: how often, on held-out rows, a value with this share of the vote was right."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dpipe.rounds.votes import Values
from dpipe.space.points import Floats, Ints

# A value that nobody voted for keeps a chance: this share of a vote is split as the whole base is.
PRIOR_VOTE = 0.1
# The compiled vote adds up in another order than NumPy's, and rounding to so many decimals hides that.
CONFIDENCE_DECIMALS = 10
# How often an amount's range holds the truth.
COVERAGE = 0.9


@dataclass(frozen=True)
class Margin:
    """An amount's range reaches `factor` × (the voters' spread + `floor`) to each side of the decision."""

    floor: float
    factor: float | None  # None if too few rows were held out to find it


@dataclass(frozen=True)
class Calibration:
    """For each part, a rising curve from the leading value's share, 0 to 1, to its chance of being right."""

    shares: tuple[tuple[float, ...], ...]
    chances: tuple[tuple[float, ...], ...]
    margins: tuple[Margin, ...] = ()  # for each amount

    def probabilities(self, values: Values, shares: Floats, leaders: Ints, prior: Floats) -> Floats:
        """Each value's chance. What the leader leaves goes to the others by their votes and by the prior."""
        rows = np.arange(len(shares))[:, None]
        columns = leaders + values.offsets
        chances = np.interp(shares[rows, columns] + 2.0 * np.arange(len(values.sizes)), *self.curves)
        others = shares + PRIOR_VOTE * prior
        others[rows, columns] = 0
        others = values.shares(others)
        probabilities: Floats = others * (1 - chances)[:, values.parts]
        probabilities[rows, columns] = chances
        return probabilities

    @cached_property
    def curves(self) -> tuple[Floats, Floats]:
        shifted = [2.0 * part + np.array(shares) for part, shares in enumerate(self.shares)]
        return np.concatenate(shifted), np.concatenate(self.chances)

"""Novelty: how a situation's distance to its nearest voter ranks among those of held-out rows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dpipe.space.points import Floats

PERCENTILES = 101
# Precedents say nothing at this many times the distance within which 99% of the held-out rows have theirs.
FAR_MARGIN = 1.5
# Distances that differ by less than this share are equal but for rounding.
ROUNDING = 1e-5
NOVELTY_DECIMALS = 4


class Novelty(NamedTuple):
    """Each is situation × part group."""

    shares: Floats  # of the held-out rows that were nearer; NaN if none was measured
    doubt: Floats  # above 0 where a situation is unfamiliar, and 1 where its precedents say nothing


def percentiles_of(distances: Floats) -> tuple[float, ...]:
    """All the distances in order, if there are too few for percentiles."""
    shares = np.linspace(0, 1, min(len(distances), PERCENTILES))
    return tuple(np.quantile(distances, shares).tolist()) if len(distances) else ()


class Familiarity:
    """From each part group's `Evaluation.familiar` and `Evaluation.distances` in one space."""

    def __init__(self, far: Sequence[float], percentiles: Sequence[Sequence[float]]) -> None:
        self._far = np.array(far)
        self.curves = [(np.array(each), np.linspace(0, 1, len(each))) for each in percentiles]
        # A few rows do not tell where 99% lie, so there the margin stays.
        self.limits = np.array(
            [
                max(one / FAR_MARGIN, each[-2]) if len(each) == PERCENTILES else one
                for one, each in zip(far, percentiles, strict=True)
            ]
        )
        self.widths = np.maximum(self._far - self.limits, np.finfo(np.float32).tiny)

    def novelty(self, distances: Floats) -> Novelty:
        # Just short of each distance, so that held-out rows at the same one do not count as nearer.
        short = distances.astype(np.float64) * (1 - ROUNDING) - ROUNDING**2
        shares = np.full(distances.shape, np.nan)
        for index, (percentiles, levels) in enumerate(self.curves):
            if len(levels):
                shares[:, index] = np.interp(short[:, index], percentiles, levels, right=1)
        return Novelty(shares, np.minimum(np.maximum(short - self.limits, 0) / self.widths, 1))

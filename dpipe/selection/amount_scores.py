"""The scores of an amount, in its own unit."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from dpipe.space.parts.scale import AmountScale
from dpipe.space.points import Floats, Ints


@dataclass(frozen=True)
class AmountScores:
    mean_absolute_error: float
    r2: float | None  # None if the true amounts are all the same
    # Of always answering the median of the stored amounts.
    median: float
    error_of_median: float
    r2_of_median: float | None
    # The share of the true amounts that lie in their ranges. None if the ranges were fitted on these rows.
    coverage: float | None
    mean_width: float

    @classmethod
    def of_sums(cls, scale: AmountScale, sums: Floats) -> Self | None:
        if not sums[0]:
            return None
        error, squared, gap, absolute_gap, squared_gap, coverage, width = (sums[1:] / sums[0]).tolist()
        variance = squared_gap - gap**2

        def r2(mean_square: float) -> float | None:
            return 1 - mean_square / variance if variance > 1e-12 * squared_gap else None

        return cls(error, r2(squared), scale.median, absolute_gap, r2(squared_gap), coverage, width)


def amount_sums(scale: AmountScale, decided: Ints, ranges: Ints, truth: Ints, outcomes: Floats) -> Floats:
    """What `AmountScores.of_sums` needs. It adds up across chunks of rows."""
    known = truth >= 0
    true = scale.amounts(truth[known])
    errors = scale.amounts(decided[known]) - true
    gaps = true - scale.median
    low, high = scale.amounts(ranges[known]).T
    width = high - (low if scale.signed else low.clip(min=0))
    terms = [
        np.ones(len(true)),
        np.abs(errors),
        errors**2,
        gaps,
        np.abs(gaps),
        gaps**2,
        (low <= true) & (true <= high),
        width,
    ]
    return np.asarray(np.array(terms) @ outcomes[known])

"""How an amount becomes a position, on which the arithmetic is done, and a code, which is stored.

position = (asinh((amount − origin) / unit) − centre) / width

Far from the origin asinh is a logarithm, so skewed amounts become symmetric and a wild one stays near.
"""

from dataclasses import dataclass

import numpy as np

from dpipe.space.points import Floats, Ints

# A code is a position in fixed point, and like any known action it is 0 or more.
CODE_OF_ZERO = 1 << 30
CODES_PER_UNIT = 1 << 23


@dataclass(frozen=True)
class AmountScale:
    origin: float
    unit: float
    centre: float
    width: float
    median: float
    deviation: float  # the mean absolute error of always answering the median
    largest_error: float  # a larger one counts as this in a score, or one wild amount would settle it
    usual: tuple[float, float]  # the range of the middle 90% of the stored amounts
    decimals: int  # to which decisions are rounded
    signed: bool  # whether any stored amount is below 0

    def codes(self, amounts: Floats | tuple[float, ...]) -> Ints:
        """Of finite amounts."""
        stretched = np.arcsinh((np.asarray(amounts, np.float64) - self.origin) / self.unit)
        return codes_at((stretched - self.centre) / self.width)

    def amounts(self, codes: Ints) -> Floats:
        amounts = self.origin + self.unit * np.sinh(positions_of(codes) * self.width + self.centre)
        rounded: Floats = amounts.round(self.decimals) + 0.0
        return rounded


def positions_of(codes: Ints) -> Floats:
    return (codes.astype(np.float64) - CODE_OF_ZERO) / CODES_PER_UNIT


def codes_at(positions: Floats) -> Ints:
    return (positions * CODES_PER_UNIT + CODE_OF_ZERO).round().clip(0, 2 * CODE_OF_ZERO - 1).astype(np.int32)

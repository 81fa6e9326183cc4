"""Stored values that lie far outside a feature's range, drawn in to at most one range from it.

A value that is e ranges outside lies log(1 + e) / log(1 + E) outside, where E is that of the farthest stored
one. So far values keep their order and stand apart, and the rest keep the whole of [0, 1].
"""

from collections.abc import Sequence

import numpy as np

from dpipe.space.points import Floats


class Tails:
    def __init__(self, bounds: Sequence[Sequence[float]]) -> None:
        """For each column: its low and high, and then its least and greatest value if those differ."""
        # A tail's column, where it begins, its direction, and its length in ranges.
        self.tails = [
            (column, edge, direction, min(length / (high - low), 1e300))
            for column, (low, high, *extremes) in enumerate(bounds)
            if extremes
            for edge, direction, length in ((0, -1, low - extremes[0]), (1, 1, extremes[1] - high))
            if length > 0
        ]

    def compress(self, scaled: Floats) -> None:
        """In place, of float64 numbers on the scale of their ranges."""
        for column, edge, direction, length in self.tails:
            excess = direction * (scaled[:, column] - edge)
            if (rows := np.flatnonzero(excess > 0)).size:
                within = np.minimum(excess[rows], length)
                beyond = (excess[rows] - within) / length
                scaled[rows, column] = edge + direction * (np.log1p(within) / np.log1p(length) + beyond)

    def expanded(self, compressed: Floats) -> Floats:
        scaled = compressed.astype(np.float64)
        for column, edge, direction, length in self.tails:
            excess = direction * (scaled[:, column] - edge)
            rows = np.flatnonzero(excess > 0)
            within = np.minimum(excess[rows], 1)
            beyond = (excess[rows] - within) * length
            scaled[rows, column] = edge + direction * (np.expm1(within * np.log1p(length)) + beyond)
        return scaled

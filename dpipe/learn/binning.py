"""The bins of a boosted model's inputs.

scikit-learn would find them itself, but given weights its release 1.9 sorts each input once for every bin.
It takes inputs that have few values as they are.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from dpipe.space.points import Floats, Ints

MOST_BINS = 255


@dataclass(frozen=True)
class Bins:
    # Input × bin: the largest value of each bin. From an input's last bin on, it is infinite.
    edges: Floats

    @classmethod
    def of(cls, inputs: Floats) -> Self:
        """A bin for each of an input's values or, if they are too many, bins of equally many rows."""
        edges = np.full((inputs.shape[1], MOST_BINS), np.inf)
        shares = np.arange(1, MOST_BINS) / MOST_BINS
        for own, column in zip(edges, inputs.T, strict=True):
            values = np.sort(column).astype(np.float64)
            distinct = np.unique(values)
            if len(distinct) <= MOST_BINS:
                found = (distinct[:-1] + distinct[1:]) / 2
            else:
                found = np.unique(np.quantile(values, shares, method="averaged_inverted_cdf"))
            own[: len(found)] = found
        return cls(edges)

    def codes(self, inputs: Floats) -> Ints:
        pairs = zip(self.edges, inputs.T, strict=True)
        return np.column_stack([edges.searchsorted(column).astype(np.uint8) for edges, column in pairs])

    def thresholds(self, inputs: Ints, of_codes: Floats) -> Floats:
        """For splits of these inputs' codes, the thresholds that split their values in the same way."""
        return self.edges[inputs, of_codes.astype(np.intp)]

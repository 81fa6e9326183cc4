"""What a column's lists of numbers add up to, which gives their centre and their scale."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dpipe.space.features.feature import Embedding
from dpipe.space.points import Floats

# Sums round differently in another order of the rows, and keeping only so many digits hides that.
DIGITS = 3


@dataclass(frozen=True)
class VectorSums:
    """Of vectors of one length."""

    count: int
    mean: tuple[float, ...]
    squares: float  # of their distances from the mean

    @staticmethod
    def of(vectors: Floats) -> "VectorSums":
        mean = vectors.mean(axis=0, dtype=np.float64)
        return VectorSums(len(vectors), tuple(mean.tolist()), float(np.square(vectors - mean).sum()))

    @staticmethod
    def join(pieces: "Sequence[VectorSums | None]") -> "VectorSums | None":
        """Of those that are as long as the first."""
        if not (found := [each for each in pieces if each]):
            return None
        found = [each for each in found if len(each.mean) == len(found[0].mean)]
        counts = np.array([each.count for each in found])
        means = np.array([each.mean for each in found])
        mean = counts @ means / counts.sum()
        squares = sum(each.squares for each in found) + counts @ np.square(means - mean).sum(axis=1)
        return VectorSums(int(counts.sum()), tuple(mean.tolist()), float(squares))

    def embedding(self) -> Embedding:
        """Two of the vectors are then as far apart as two words are, on average."""
        scale = float(f"{math.sqrt(2 * self.squares / self.count):.{DIGITS}g}") or 1.0
        decimals = DIGITS - math.floor(math.log10(scale))
        centre = tuple(round(each, decimals) + 0.0 for each in self.mean)
        return Embedding(len(centre), scale, centre)

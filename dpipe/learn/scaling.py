"""The distances that are tried, and what a guide sees of a point."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dpipe.learn.sample import commonest
from dpipe.space.distance import Distance
from dpipe.space.guide import Inputs
from dpipe.space.points import Floats, Points

KNOTS = 33
# No feature is learned away altogether: situations that differ in it would become one node.
LEAST_WEIGHT = 0.02
# A guide has an input for so many of a feature's commonest words, and fewer if there are many such features.
COMMON_WORDS = 16
ALL_COMMON_WORDS = 256


@dataclass(frozen=True)
class Scaling:
    """For each number, some of its values and their ranks. `fixed` has the weights that the user gave."""

    knots: tuple[Floats, ...]
    ranks: tuple[Floats, ...]
    fixed: tuple[float | None, ...]
    cosine: tuple[tuple[float, ...], ...]

    @classmethod
    def of(
        cls, points: Points, fixed: Sequence[float | None], cosine: tuple[tuple[float, ...], ...]
    ) -> "Scaling":
        knots = []
        ranks = []
        for column in np.sort(points.numbers.T).astype(np.float64):
            knots.append(
                np.union1d(np.quantile(column, np.linspace(0, 1, KNOTS), method="lower").clip(0, 1), [0, 1])
            )
            # Equal values share the middle of their ranks.
            below = column.searchsorted(knots[-1]) + column.searchsorted(knots[-1], "right")
            ranks.append((below - below[0]) / max(1, below[-1] - below[0]))
        return cls(tuple(knots), tuple(ranks), tuple(fixed), cosine)

    def distance(self, ranked: float, power: float, importances: Floats) -> Distance:
        free = [
            importance for importance, fixed in zip(importances, self.fixed, strict=True) if fixed is None
        ]
        shares = importances / max(free) if any(free) else np.ones(len(importances))
        learned = np.maximum(shares**power, LEAST_WEIGHT).round(3).tolist()
        weights = tuple(
            weight if fixed is None else fixed for weight, fixed in zip(learned, self.fixed, strict=True)
        )
        return Distance(weights, *self._curves(ranked), self.cosine)

    def inputs(self, points: Points) -> Inputs:
        """Half ranks suit linear models, and trees don't mind. A feature of weight 0 is hidden."""
        shown = [float(fixed != 0) for fixed in self.fixed]
        numbers = points.numbers.shape[1]
        columns = [column for column in range(points.codes.shape[1]) if shown[numbers + column]]
        count = int(np.clip(ALL_COMMON_WORDS // max(1, len(columns)), 3, COMMON_WORDS))
        found = {column: commonest(points.codes[:, column], count + 1).tolist() for column in columns}
        words = tuple((column, code) for column, codes in found.items() for code in codes[:count])
        coded = tuple(column for column, codes in found.items() if len(codes) > count)
        return Inputs(Distance(tuple(shown), *self._curves(0.5)), words, coded)

    def _curves(self, ranked: float) -> tuple[tuple[tuple[float, ...], ...], tuple[tuple[float, ...], ...]]:
        if not ranked:
            return (), ()
        blends = [
            ranked * ranks + (1 - ranked) * knots for knots, ranks in zip(self.knots, self.ranks, strict=True)
        ]
        return tuple(tuple(knots.tolist()) for knots in self.knots), tuple(
            tuple(blend.round(6).tolist()) for blend in blends
        )

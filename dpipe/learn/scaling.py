"""The distances that are tried, and what a guide sees of a point."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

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
    """For each number, some of its values and their ranks. `fixed` has the weights that the user gave.

    Importances say little of a text or a vector, so it has a balance: its weight over the heaviest other.
    """

    knots: tuple[Floats, ...]
    ranks: tuple[Floats, ...]
    fixed: tuple[float | None, ...]  # for each column
    cosine: tuple[tuple[float, ...], ...]
    vectors: tuple[tuple[int, int], ...] = ()  # the first column of each, and the one after its last
    balances: tuple[float, ...] = ()

    @classmethod
    def of(
        cls,
        points: Points,
        fixed: Sequence[float | None],
        cosine: tuple[tuple[float, ...], ...],
        vectors: tuple[tuple[int, int], ...] = (),
    ) -> "Scaling":
        knots = []
        ranks = []
        for column in np.sort(points.numbers.T[: vectors[0][0] if vectors else None]).astype(np.float64):
            knots.append(
                np.union1d(np.quantile(column, np.linspace(0, 1, KNOTS), method="lower").clip(0, 1), [0, 1])
            )
            # Equal values share the middle of their ranks.
            below = column.searchsorted(knots[-1]) + column.searchsorted(knots[-1], "right")
            ranks.append((below - below[0]) / max(1, below[-1] - below[0]))
        return cls(tuple(knots), tuple(ranks), tuple(fixed), cosine, vectors, (1.0,) * len(vectors))

    def balanced(self, index: int, balance: float) -> "Scaling":
        return replace(self, balances=(*self.balances[:index], balance, *self.balances[index + 1 :]))

    def open_balances(self) -> list[int]:
        """The vectors whose weight is not fixed, and has another to be set against."""
        others = [self.fixed[:start] + self.fixed[stop:] for start, stop in self.vectors]
        return [
            index
            for index, (start, _) in enumerate(self.vectors)
            if self.fixed[start] is None and set(others[index]) - {0}
        ]

    def distance(self, ranked: float, power: float, importances: Floats) -> Distance:
        is_free = np.array([fixed is None for fixed in self.fixed])
        is_single = is_free.copy()
        for start, stop in self.vectors:
            is_single[start:stop] = False
        most = importances[is_single].max(initial=0)
        shares = (importances / most if most else np.ones(len(importances))) ** power
        for (start, stop), balance in zip(self.vectors, self.balances, strict=True):
            shares[start:stop] = balance
        learned = np.maximum(shares / shares[is_free].max(initial=1), LEAST_WEIGHT).round(3).tolist()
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
        return Inputs(
            Distance(tuple(shown), *self._curves(0.5)),
            words,
            coded,
            tuple(v for v in self.vectors if shown[v[0]]),
        )

    def _curves(self, ranked: float) -> tuple[tuple[tuple[float, ...], ...], tuple[tuple[float, ...], ...]]:
        if not ranked:
            return (), ()
        blends = [
            ranked * ranks + (1 - ranked) * knots for knots, ranks in zip(self.knots, self.ranks, strict=True)
        ]
        return tuple(tuple(knots.tolist()) for knots in self.knots), tuple(
            tuple(blend.round(6).tolist()) for blend in blends
        )

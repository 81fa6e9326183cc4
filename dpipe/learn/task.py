"""One part to learn, and what is learned of it."""

from dataclasses import dataclass

import numpy as np

from dpipe.space.guide import Guide, Inputs
from dpipe.space.points import Floats, Ints

# The value of the one class that stands for all those which the guide does not speak for.
OTHER = -1
# Trees do little with the hundreds of columns of a text or a vector, so they see only its first few.
TREE_DIMENSIONS = 16
LEAST_FOREST_TREES = 12


@dataclass(frozen=True)
class PartTask:
    """One part to learn."""

    inputs: Inputs
    part: int
    parts: int
    offset: int  # of its values, when those of all the parts are numbered end to end
    codes: Ints  # the values that the guide speaks for
    seed: int
    kind: str = "category"  # of the part
    small_forest: bool = False  # whether it has only the trees that importances need, and no extra trees

    @property
    def values(self) -> Ints:
        return self.codes + self.offset

    def forest_trees(self, in_all: int) -> int:
        """This part's share of so many trees."""
        return max(LEAST_FOREST_TREES, 0 if self.small_forest else in_all // self.parts)


@dataclass(frozen=True)
class Fitted:
    models: dict[str, Guide]
    # For each feature: how much of this part's impurity the forest removed by it.
    importances: Floats


@dataclass(frozen=True)
class Truth:
    """What a model is to learn: each row's class or, for an amount, its position."""

    labels: Ints | Floats
    values: Ints  # of each class, or the amount's one
    is_amount: bool = False

    def __getitem__(self, rows: slice) -> "Truth":
        return Truth(self.labels[rows], self.values, self.is_amount)


def tree_columns(inputs: Inputs, width: int) -> Ints:
    is_seen = np.ones(width, bool)
    for start, stop in inputs.vectors:
        is_seen[start + TREE_DIMENSIONS : stop - 1] = False  # the last marks an empty cell
    return np.flatnonzero(is_seen)


def relative_weights(weights: Floats) -> Floats | None:
    return None if np.ptp(weights) == 0 else weights / weights.mean(dtype=np.float64)

"""Encoded situations and the distance between them.

d(x, y)² = Σ (x_f − y_f)² over the numbers + the cost of each unordered word that differs.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Mask = NDArray[np.bool_]

# The code of a word that no stored situation has: it is at distance 1 from all of them.
UNSEEN = -1
# Fills up a list of nodes that is too short.
NO_NODE = -1


@dataclass(frozen=True)
class Points:
    """`numbers` (float32, finite, never −0) holds scaled numbers, flags and ordered words; `codes` (int32)
    holds unordered words. Two different words add their column's cost, at most 1, to d²; None is all 1."""

    numbers: Floats
    codes: Ints
    costs: tuple[float, ...] | None = None
    # For situations that are asked: the numbers, and then the words, that add nothing to a distance.
    left_out: Mask | None = None

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, rows: slice | Ints | Mask) -> "Points":
        left_out = None if self.left_out is None else self.left_out[rows]
        return Points(self.numbers[rows], self.codes[rows], self.costs, left_out)

    @property
    def left_out_of_each(self) -> tuple[Mask, Mask]:
        """Of the numbers, and of the codes."""
        assert self.left_out is not None
        width = self.numbers.shape[1]
        return self.left_out[:, :width], self.left_out[:, width:]

    @property
    def width(self) -> int:
        return int(self.numbers.shape[1] + self.codes.shape[1])

    @property
    def contiguous(self) -> tuple[Floats, Ints]:
        """The numbers and the codes as a compiled kernel takes them."""
        return np.ascontiguousarray(self.numbers, np.float32), np.ascontiguousarray(self.codes, np.int32)

    @property
    def word_costs(self) -> Floats:
        return np.array(self.costs or [1] * self.codes.shape[1], np.float32)

    @staticmethod
    def join(pieces: Sequence["Points"]) -> "Points":
        numbers = np.concatenate([p.numbers for p in pieces])
        codes = np.concatenate([p.codes for p in pieces])
        return Points(numbers, codes, pieces[0].costs)


def squared_distances(left: Points, right: Points) -> Floats:
    """Row against row. A pair's result doesn't depend on the rows around it, as a matrix product's would."""
    gaps = left.numbers - right.numbers
    differs = left.codes != right.codes
    if left.left_out is not None:
        numbers, words = left.left_out_of_each
        gaps[numbers] = 0
        differs[words] = False
    total: Floats = np.square(gaps, out=gaps).sum(axis=1, dtype=np.float64)
    if left.codes.shape[1]:
        total += (differs * left.word_costs).sum(axis=1, dtype=np.float64)
    return total.astype(np.float32)

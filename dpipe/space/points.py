"""Encoded situations and the distance between them.

d(x, y)² = Σ (x_f − y_f)² over the numbers + the count of unordered words that differ.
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
    holds unordered words."""

    numbers: Floats
    codes: Ints

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, rows: slice | Ints | Mask) -> "Points":
        return Points(self.numbers[rows], self.codes[rows])

    @property
    def width(self) -> int:
        return int(self.numbers.shape[1] + self.codes.shape[1])

    @staticmethod
    def join(pieces: Sequence["Points"]) -> "Points":
        return Points(np.concatenate([p.numbers for p in pieces]), np.concatenate([p.codes for p in pieces]))


def squared_distances(left: Points, right: Points) -> Floats:
    """Row against row. A pair's result doesn't depend on the rows around it, as a matrix product's would."""
    gaps = left.numbers - right.numbers
    total: Floats = np.square(gaps, out=gaps).sum(axis=1, dtype=np.float64)
    if left.codes.shape[1]:
        total += (left.codes != right.codes).sum(axis=1)
    return total.astype(np.float32)

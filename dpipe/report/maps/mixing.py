"""How much the levels of one ε's map can differ, and why they may not."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from dpipe.version.coordinates import level_scale
from dpipe_storage.layout import Eigenpairs

# Levels are alike while a map's last coordinate keeps this much of its size beside the first.
ALIKE = 0.5
# Eigenvalues are as good as equal if they span this share of their distance from 1.
EVEN = 0.01
SLOW_MIXING = (
    "A neighbour graph mixes far more slowly than the paper's wide kernel. That comes from the graph, not "
    "from your data."
)
EQUAL_EIGENVALUES = "The map's coordinates all fade at one rate, so every level has the same neighbours."


@dataclass(frozen=True)
class Mixing:
    fading: float  # what one step leaves of the weakest coordinate, beside the strongest
    is_even: bool  # as on a regular grid, where no higher level would help

    @classmethod
    def of(cls, pairs: Eigenpairs) -> Self:
        values = np.array(pairs.eigenvalues)
        return cls(float(level_scale(values, 0, 1).min()), bool(np.ptp(values) <= EVEN * (1 - values[0])))

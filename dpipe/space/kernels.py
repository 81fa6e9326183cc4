"""Kernels. An edge's affinity is exp(−exponent / ε^power)."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from dpipe.space.points import Floats

# A label walk has no self-loops, so an outlier's links must not round to nothing.
LARGEST_WALK_EXPONENT = 20.0
LEAST_SQUARED_RADIUS = 1e-12


def relative(squared: Floats, left: Floats, right: Floats) -> Floats:
    """d² over the product of two nodes' distances to their last neighbours, whose squares are given."""
    scaled: Floats = squared / np.sqrt(
        np.maximum(left, LEAST_SQUARED_RADIUS) * np.maximum(right, LEAST_SQUARED_RADIUS)
    )
    return scaled


@dataclass(frozen=True)
class Kernel:
    # From d², and the squared radii at the edge's two ends, to the exponent at ε = 1.
    exponent: Callable[[Floats, Floats, Floats], Floats]
    # The exponent is divided by ε to this power.
    power: int
    # Whether ε is a multiple of the local radius, and not a distance.
    local: bool = False

    def rate(self, epsilon: float) -> float:
        """1/ε to the kernel's power, finite for any ε."""
        return min(1 / epsilon / epsilon ** (self.power - 1), 1e300)


KERNELS = {
    "gaussian": Kernel(lambda squared, left, right: squared, 2),
    "local": Kernel(relative, 2, local=True),
    "laplacian": Kernel(lambda squared, left, right: np.sqrt(squared), 1),
}


def walk_affinity(exponents: Floats, bandwidth: float) -> Floats:
    """A label walk's affinities, from the exponents of the local kernel."""
    affinities: Floats = np.exp(-np.minimum(exponents / bandwidth**2, LARGEST_WALK_EXPONENT))
    return affinities

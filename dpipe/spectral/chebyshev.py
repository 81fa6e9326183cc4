"""The filter p: a Chebyshev polynomial that stays within ±1 on [−1, cut] and rises steeply above it.

p(T) has T's eigenvectors, and those above the cut in the same order but much further apart.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from dpipe.lanes import WIDTH
from dpipe.spectral.basis import Basis

# The limit on p(1). Above it, the first pairs' rounding errors would exceed the last wanted pairs.
GAIN = 100.0
# Any cut will do for degree 1, which keeps the order of all the eigenvalues.
LOWEST_CUT = -0.5
# This gives a degree of about 200. Beyond that, more Lanczos steps cost less than a higher degree.
HIGHEST_CUT = 1 - 3.5e-4


@dataclass(frozen=True)
class Filter:
    cut: float
    degree: int

    @classmethod
    def above(cls, cut: float) -> Self:
        """Return the filter of the highest degree that keeps p(1) within its limit."""
        cut = min(max(cut, LOWEST_CUT), HIGHEST_CUT)
        degree = int(math.acosh(GAIN) / math.acosh((3 - cut) / (1 + cut)))
        return cls(cut, degree if cut > LOWEST_CUT else 1)

    def widened(self, factor: float) -> "Filter":
        """Return a filter whose cut is `factor` times as far from 1."""
        return Filter.above(1 - factor * (1 - self.cut))

    def apply(self, basis: Basis) -> None:
        """W ← p(T) W, by the three-term recurrence."""
        centre = (self.cut - 1) / 2
        radius = (self.cut + 1) / 2
        for step in range(self.degree):
            scale, carry = (2 / radius, -1.0) if step else (1 / radius, 0.0)
            basis.multiply(scale, centre, carry)


def find_filter(basis: Basis, count: int, budget: int) -> Filter:
    """Find a filter that passes about `count` eigenvalues or more, and leave a starting block in slot 0.

    Noise is filtered again and again, each time with the cut at its Rayleigh quotient. With f the product of
    the filters so far, the Gram matrix of the noise estimates Σ f(γ)² on its diagonal and Σ f(γ)⁴ in its
    squares off it. So (Σ f²)² / Σ f⁴ counts the eigenvectors that are left, and about half of those lie above
    the quotient. This is an estimate, which the solver corrects if it has to.
    """
    operator = basis.operator
    basis.randomize()
    operator.deflate(basis.work)
    basis.save(0)
    current = Filter.above(0.0)
    while operator.products + current.degree < budget:
        current.apply(basis)
        operator.deflate(basis.work)
        basis.save(0)
        gram = basis.gram()
        mass = np.trace(gram) / WIDTH
        if not mass > 0:
            break
        basis.multiply()
        quotient = np.trace(basis.overlap([0])) / np.trace(gram)
        basis.load(0)
        basis.transform(np.eye(WIDTH) / math.sqrt(mass))
        crosstalk = np.square(gram[np.triu_indices(WIDTH, 1)]).mean()
        too_few_left = mass**2 < 2 * count * crosstalk
        stuck = 1 - quotient > 0.9 * (1 - current.cut)
        if too_few_left or stuck or current.cut == HIGHEST_CUT:
            break
        current = Filter.above(float(quotient))
    return current

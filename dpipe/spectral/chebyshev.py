"""The filter p: a Chebyshev polynomial that stays within ±1 on [floor, cut] and rises steeply above it.

p(T) has T's eigenvectors, and those above the cut in the same order but much further apart. No eigenvalue is
below −1, but a higher floor gives as steep a rise with a lower degree.
"""

import math
from dataclasses import dataclass
from functools import cache
from typing import Self

import numpy as np

from dpipe.lanes import WIDTH
from dpipe.spectral.basis import Basis

# The limit on p(1). Above it, the first pairs' rounding errors would exceed the last wanted pairs.
GAIN = 100.0
# Any cut will do for degree 1, which keeps the order of all the eigenvalues.
LOWEST_CUT = -0.5
# This gives a degree of up to 200. Beyond that, more Lanczos steps cost less than a higher degree.
HIGHEST_CUT = 1 - 3.5e-4
# Neighbours of a node are mostly neighbours of each other, which keeps the eigenvalues above this.
USUAL_FLOOR = -0.4
# A first filter aims to pass this many times the eigenvalues that the solver holds.
SPARE = 2


class BelowFloorError(Exception):
    """T has eigenvalues so far below a filter's floor that they would swamp the wanted ones."""


@dataclass(frozen=True)
class Filter:
    cut: float
    degree: int
    floor: float = -1.0

    @classmethod
    def above(cls, cut: float, floor: float = -1.0) -> Self:
        """Return the filter of the highest degree that keeps p(1) within its limit."""
        cut = min(max(cut, LOWEST_CUT), HIGHEST_CUT)
        floor = floor if cut > 0 else -1.0
        degree = int(math.acosh(GAIN) / math.acosh((2 - cut - floor) / (cut - floor)))
        if floor > -1:
            # With an odd degree p is negative below the floor, so no pair from there passes for a wanted one.
            degree -= 1 - degree % 2
        return cls(cut, degree if cut > LOWEST_CUT else 1, floor)

    def widened(self, factor: float) -> "Filter":
        """Return a filter whose cut is `factor` times as far from 1."""
        return Filter.above(1 - factor * (1 - self.cut), self.floor)

    def apply(self, basis: Basis) -> None:
        """W ← p(T) W, by the three-term recurrence, or with one block by p's roots.

        W's columns have about unit length.
        """
        centre = (self.cut + self.floor) / 2
        radius = (self.cut - self.floor) / 2
        for step in range(self.degree):
            scale = (2 if step else 1) / radius
            if basis.frugal:
                basis.multiply(scale, centre + radius * leja_roots(self.degree)[step])
            else:
                basis.multiply(scale, centre, -1.0 if step else 0.0)
        # This also catches an overflow.
        if self.floor > -1 and not basis.gram().diagonal().max() < (2 * GAIN) ** 2:
            raise BelowFloorError


@cache
def leja_roots(degree: int) -> tuple[float, ...]:
    """Return the Chebyshev polynomial's roots, each as far as possible from those before it.

    In this order no partial product grows so large that its rounding errors would swamp the result.
    """
    left = np.cos(np.pi * (np.arange(degree)[::-1] + 0.5) / degree)
    remoteness = np.zeros(degree)
    roots = []
    while len(left):
        # Mirror images tie, and all the members of a team must settle that alike.
        place = remoteness.round(6).argmax()
        roots.append(float(left[place]))
        left = np.delete(left, place)
        remoteness = np.delete(remoteness, place) + np.log(np.abs(left - roots[-1]))
    return tuple(roots)


def find_filter(basis: Basis, count: int, budget: int, floor: float = -1.0) -> Filter:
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
    passed = 0.0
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
        above = mass**2 / (2 * crosstalk) if crosstalk else math.inf
        stuck = 1 - quotient > 0.9 * (1 - current.cut)
        if stuck and current.floor > -1:
            raise BelowFloorError
        if stuck or current.cut == HIGHEST_CUT:
            break
        if above < count:
            if SPARE * count < passed < math.inf:
                # By Weyl's law, the number of eigenvalues above a cut is a power of its distance from 1.
                share = math.log(passed / (SPARE * count)) / math.log(passed / above)
                return current.widened((max(1 - quotient, 0) / (1 - current.cut)) ** share)
            break
        current = Filter.above(float(quotient), floor)
        passed = above
    return current

"""From eigenvectors v to the coordinates that are stored, ψ = D^(−1/2) v."""

from dataclasses import dataclass, replace

import numpy as np

from dpipe.spectral.kernels import Array, compiled
from dpipe.spectral.operator import Operator
from dpipe.spectral.solver import Guess, Solution
from dpipe.spectral.team import total

# Eigenvalues that differ by less than this are equal, as far as float32 can tell.
EQUAL = 1e-6
# If a vector's squared length on a component is below this, it is only the solver's error.
LEAKAGE = 1e-6
# A component has a map when the vectors' squared lengths on it add up to this, about half a vector's.
MAPPED = 0.499


@dataclass(frozen=True)
class Coordinates:
    operator: Operator
    solution: Solution
    # For each component and coordinate: the sign, over the vector's length; or 0 for leakage.
    factors: Array
    # For each component that has a map, its first coordinate.
    leading: dict[int, int]

    def psi(self, tile: int) -> Array:
        vectors = self.solution.vectors(tile)[:, : self.factors.shape[1]]
        psi: Array = vectors * self.factors.take(self.operator.labels(tile), axis=0)
        psi /= self.operator.root_degrees(tile)[:, None]
        return psi


def count_whole(values: Array, asked: int) -> int:
    """Return how many of the first `asked` eigenpairs to keep. `values` has one more, if that exists.

    An eigenspace that `asked` would cut in two is left out, because its basis is arbitrary. It is kept only
    if nothing else would remain.
    """
    if len(values) <= asked:
        return len(values)
    # Along a long curve, distinct eigenvalues come closer to each other than EQUAL as they near 1.
    tolerance = min(EQUAL, (1 - values[asked]) / 100)
    return int((values[:asked] - values[asked] > tolerance).sum()) or asked


def find_coordinates(operator: Operator, solution: Solution, count: int) -> Coordinates:
    """Choose the signs of the first `count` vectors, and find the components on which each is not zero.

    A vector's inner product with a fixed pseudo-random vector is made positive. The usual rule, that the
    largest entry is positive, would depend on rounding errors in a symmetric graph.
    """
    share = operator.share
    masses = np.zeros((operator.components, count))
    leanings = np.zeros((operator.components, count))
    for index, tile in enumerate(share.tiles):
        probe = _scramble(share.read(share.source.identity, tile))
        _add_moments(solution.vectors(index), operator.labels(index), probe, masses, leanings)
    masses = total(operator.team, masses)
    leanings = total(operator.team, leanings)
    present = masses >= LEAKAGE * masses.max(axis=0)
    signs = np.where((leanings * present).sum(axis=0) < 0, -1, 1)
    factors = present * signs / np.sqrt((masses * present).sum(axis=0))
    firsts = present.argmax(axis=1)
    mapped = (masses.sum(axis=1) >= MAPPED) & (np.abs(solution.values[firsts]) > EQUAL)
    leading = {int(label): int(firsts[label]) for label in np.flatnonzero(mapped)}
    return Coordinates(operator, solution, factors.astype(np.float32), leading)


def aligned(coordinates: Coordinates, earlier: Guess) -> Coordinates:
    """Flip signs so that each coordinate agrees with the earlier version's coordinate of the same index."""
    operator = coordinates.operator
    agreement = np.zeros(coordinates.factors.shape[1])
    shared = min(len(agreement), len(earlier.values))
    for tile in range(len(operator.share.tiles)):
        agreement[:shared] += (coordinates.psi(tile)[:, :shared] * earlier.psi(tile)[:, :shared]).sum(axis=0)
    signs = np.where(total(operator.team, agreement) < 0, -1, 1).astype(np.float32)
    return replace(coordinates, factors=coordinates.factors * signs)


def _scramble(identities: Array) -> Array:
    """Hash each identity to a number in [−½, ½), by SplitMix64."""
    bits = (identities.astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(multiplier)
    return np.asarray(bits / 2.0**64 - 0.5)


@compiled
def _add_moments(vectors: Array, labels: Array, probe: Array, masses: Array, leanings: Array) -> None:
    for row in range(len(labels)):
        label = labels[row]
        for column in range(masses.shape[1]):
            entry = np.float64(vectors[row, column])
            masses[label, column] += entry * entry
            leanings[label, column] += entry * probe[row]

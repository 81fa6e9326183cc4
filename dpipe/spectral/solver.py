"""The leading non-trivial eigenpairs of T: when to measure, to restart and to stop.

A pair counts as found only when its true residual ‖Tv − γv‖ has been measured.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from dpipe.lanes import WIDTH
from dpipe.spectral.basis import Basis
from dpipe.spectral.chebyshev import USUAL_FLOOR, BelowFloorError, Filter, find_filter
from dpipe.spectral.kernels import Array
from dpipe.spectral.lanczos import Lanczos
from dpipe.spectral.operator import Operator
from dpipe.spectral.orthogonal import orthonormalize
from dpipe.spectral.team import agree, eigh

TOLERANCE = 1e-5
# Up to this many nodes, a dense solver is as quick.
DENSE_NODES = 400
# Eigenvalues this close can pass for copies of one another, with residuals that look converged.
CROWDED = 5 * TOLERANCE
# A relative residual under p(T) cannot fall below this in float32.
EXHAUSTED = 1e-7
# A new cut is the first factor as far from 1 as the last wanted eigenvalue. One nearer than the second moves.
CLEARANCE = 1.5
LEAST_CLEARANCE = 1.05
# An eigenvector that a guess lacks most likely lives on the new nodes.
NEW_NODE_NOISE = 4.0
# The same factor for a guess's last eigenvalue. A wide filter has a low degree, and so is cheap.
GUESS_CLEARANCE = 3.0


@dataclass(frozen=True)
class Solution:
    """Eigenpairs, with the largest eigenvalue first."""

    values: Array
    residuals: Array
    # This member's rows of the orthonormal eigenvectors, for a tile's index.
    vectors: Callable[[int], Array]
    converged: bool


@dataclass(frozen=True)
class Guess:
    """The eigenpairs of a similar graph, from which a solve can start."""

    values: Sequence[float]
    # For a tile's index: ψ at this member's rows, with 0 at the nodes that the other graph lacked.
    psi: Callable[[int], Array]


def ritz_blocks(count: int) -> int:
    """Count the blocks for `count` pairs and nearly one spare block, which speeds up their convergence."""
    return -(-(count - 1) // WIDTH) + 1


def basis_blocks(count: int) -> int:
    return max(16, 4 * ritz_blocks(count))


def solve(
    operator: Operator,
    count: int,
    *,
    seed: int,
    budget: int,
    dense_nodes: int = DENSE_NODES,
    frugal: bool = False,
    guess: Guess | None = None,
) -> Solution:
    """Find the `count` largest eigenpairs, or as many as exist, within `budget` block products."""
    capacity = min(basis_blocks(count), operator.dimension // WIDTH - 1)
    if operator.share.nodes <= dense_nodes or capacity < 3 * ritz_blocks(count):
        return _solve_dense(operator, min(count, operator.dimension))
    search = partial(_Search, Basis(operator, seed, frugal=frugal), count, capacity, budget, seed)
    try:
        return search(USUAL_FLOOR).run(guess)
    except BelowFloorError:
        return search(-1.0).run(guess)


def _solve_dense(operator: Operator, count: int) -> Solution:
    matrix = operator.dense()
    share = operator.share
    values, vectors = eigh(operator.team, matrix)
    values = values[:count]
    vectors = vectors[:, :count].astype(np.float32)
    residuals = np.linalg.norm(matrix @ vectors - vectors * values, axis=0)
    return Solution(values, residuals, lambda tile: vectors[share.start :][share.tiles[tile]], True)


class _Search:
    """The state of a solve across restarts. The latest Ritz vectors follow the basis in the slots."""

    def __init__(self, basis: Basis, count: int, capacity: int, budget: int, seed: int, floor: float) -> None:
        self.basis = basis
        self.floor = floor
        self.count = count
        self.capacity = capacity
        self.budget = budget
        self.blocks = ritz_blocks(count)
        self.slots = range(capacity, capacity + self.blocks)
        self.random = np.random.default_rng(seed)
        # Lower bounds on the last wanted eigenvalue, and on the last that the Ritz blocks can hold.
        self.wanted_bound = -1.0
        self.unwanted_bound = -1.0

    def run(self, guess: Guess | None) -> Solution:
        if guess is None:
            polynomial = find_filter(self.basis, self.blocks * WIDTH, self.budget - self.blocks, self.floor)
        else:
            polynomial = self._start_from(guess)
        width = 1
        while True:
            lanczos = Lanczos(self.basis, polynomial, width, self.capacity)
            solution, stalled = self._iterate(lanczos)
            if stalled and not solution.converged and width == self.blocks:
                solution = self._polish(lanczos) or solution
            if solution.converged and not _may_miss_copies(solution.values, width):
                return solution
            if not self._affords(polynomial):
                return replace(solution, converged=False)
            if not solution.converged:
                polynomial = self._next_filter(polynomial)
            if not self._affords(polynomial):
                return solution
            if solution.converged or stalled:
                width = self.blocks
            self._spill_start(width, afresh=solution.converged)

    def _start_from(self, guess: Guess) -> Filter:
        """Start from mixtures of the guessed vectors. Added noise supplies any pair that the guess lacks."""
        basis = self.basis
        operator = self.basis.operator
        count = len(guess.values)
        mixtures = (self.random.normal(size=(count, WIDTH)) / np.sqrt(count)).astype(np.float32)
        basis.randomize()
        for index, tile in enumerate(operator.share.tiles):
            psi = guess.psi(index)
            rows = basis.work[tile]
            rows[~psi.any(axis=1)] *= NEW_NODE_NOISE
            rows += psi @ mixtures * operator.root_degrees(index)[:, None]
        operator.deflate(basis.work)
        basis.save(0)
        return Filter.above(1 - GUESS_CLEARANCE * (1 - guess.values[-1]), self.floor)

    def _iterate(self, lanczos: Lanczos) -> tuple[Solution, bool]:
        """Run Lanczos until it converges or needs another filter, and tell whether rounding stalled it."""
        polynomial = lanczos.polynomial
        # The ratio of the true residual to its estimate, which every measurement corrects.
        ratio = 0.5 / polynomial.degree
        while True:
            if not self._affords(polynomial):
                return self._measure_so_far(lanczos), False
            lanczos.extend()
            if lanczos.done < self.blocks:
                continue
            ritz = lanczos.ritz()
            estimate = (ritz.residuals / np.maximum(np.abs(ritz.values), 1))[: self.count].max()
            # By now the wanted pairs should stand out, unless the filter damps some of them.
            doubtful = lanczos.done == 2 * self.blocks + lanczos.width and ritz.values[self.count - 1] < 1
            if ratio * estimate > TOLERANCE and not (lanczos.is_full or doubtful):
                continue
            solution = self._measure(lanczos, ritz.mixtures)
            if solution.converged or estimate < EXHAUSTED:
                return solution, solution.values[-1] > polynomial.cut
            ratio = min(max(solution.residuals.max(), TOLERANCE) / estimate, TOLERANCE / EXHAUSTED)
            if (lanczos.is_full or doubtful) and self._next_filter(polynomial) != polynomial:
                return solution, False
            if lanczos.is_full:
                lanczos.shrink(ritz, max(self.blocks, (self.capacity - lanczos.width) // 3))

    def _polish(self, lanczos: Lanczos) -> Solution | None:
        """Take one step of subspace iteration after the widest start has stalled. Return None if too costly.

        A filter of high degree has such large rounding errors that its Ritz vectors keep a little of the
        eigenvectors below the cut. Filtering them again damps that, and a projection under T itself does not
        bring it back.
        """
        basis = self.basis
        if basis.operator.products + self.blocks * (lanczos.polynomial.degree + 2) > self.budget:
            return None
        for position, slot in enumerate(self.slots):
            basis.load(slot)
            lanczos.polynomial.apply(basis)
            orthonormalize(basis, position)
            basis.save(position)
        columns = []
        for position in range(self.blocks):
            basis.load(position)
            basis.multiply()
            columns.append(basis.overlap(range(self.blocks)))
        projection = np.hstack(columns)
        _, mixtures = eigh(basis.team, (projection + projection.T) / 2)
        return self._measure(lanczos, mixtures)

    def _affords(self, polynomial: Filter) -> bool:
        return self.basis.operator.products + polynomial.degree + self.blocks <= self.budget

    def _next_filter(self, polynomial: Filter) -> Filter:
        """Choose the next filter. A change loses the basis, so it must be necessary or double the degree."""
        # Just above the cut, p hardly rises.
        safe = Filter.above(min(self.unwanted_bound, 1 - CLEARANCE * (1 - self.wanted_bound)), self.floor)
        if self.wanted_bound < 1 - (1 - polynomial.cut) / LEAST_CLEARANCE:
            return max(safe, polynomial.widened(3), key=lambda option: option.cut)
        return safe if safe.degree >= 2 * polynomial.degree else polynomial

    def _spill_start(self, width: int, *, afresh: bool) -> None:
        if afresh:
            # Converged vectors would converge again at once, before any missing copy had grown.
            for slot in range(width):
                self.basis.randomize()
                self.basis.save(slot)
        else:
            mixtures, _ = np.linalg.qr(self.random.normal(size=(self.blocks * WIDTH, width * WIDTH)))
            self.basis.combine(self.slots, agree(self.basis.team, lambda: mixtures), range(width))

    def _measure_so_far(self, lanczos: Lanczos) -> Solution:
        if lanczos.done:
            return self._measure(lanczos, lanczos.ritz().mixtures)
        return self._measure(lanczos, np.eye(WIDTH))

    def _measure(self, lanczos: Lanczos, mixtures: Array) -> Solution:
        """Form the leading Ritz vectors, and take their Rayleigh quotients and residuals under T itself."""
        basis = self.basis
        blocks = len(mixtures) // WIDTH
        slots = self.slots[:blocks]
        basis.combine(range(blocks), mixtures[:, : len(slots) * WIDTH], slots)
        quotients = []
        squares = []
        columns = []
        for position, slot in enumerate(slots):
            basis.load(slot)
            lengths = basis.gram().diagonal()
            basis.multiply()
            columns.append(basis.overlap(slots))
            quotients.append(columns[-1][position * WIDTH :].diagonal() / lengths)
            squares.append(basis.subtract([slot], np.diag(quotients[-1])).diagonal() / lengths)
        complete = len(slots) == self.blocks
        if complete:
            # By interlacing, T's eigenvalues are at least those of its projection on any subspace.
            bounds, _ = eigh(basis.team, np.hstack(columns))
            self.wanted_bound = max(self.wanted_bound, float(bounds[self.count - 1]))
            self.unwanted_bound = max(self.unwanted_bound, float(bounds[-1]))
        order = np.argsort(-np.concatenate(quotients)[: self.count], kind="stable")
        values = np.concatenate(quotients)[order]
        residuals = np.sqrt(np.concatenate(squares))[order]

        def vectors(tile: int) -> Array:
            return np.hstack([basis.tile(slot, tile).copy() for slot in slots]).take(order, axis=1)

        # Below the cut p is not monotone, so a pair from there may have overtaken a better one.
        in_order = values[-1] > lanczos.polynomial.cut or lanczos.polynomial.degree == 1
        return Solution(
            values, residuals, vectors, bool(complete and in_order and residuals.max() <= TOLERANCE)
        )


def _may_miss_copies(values: Array, width: int) -> bool:
    """Tell whether an eigenvalue has reached the highest multiplicity that `width` blocks can find."""
    span = width * WIDTH
    tops = values[: 1 - span]
    bottoms = values[span - 1 :]
    # More copies of the last value would change nothing.
    return bool(((tops - bottoms < CROWDED) & (tops - values[-1] > TOLERANCE)).any())

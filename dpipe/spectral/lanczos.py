"""The block Lanczos factorisation p(T) V = V H + Q B.

V is the `done` blocks that have been filtered, and Q the `width` blocks after them that are next in turn.
Together they are orthonormal, and fill the first slots of the basis. H = Vᵀ p(T) V is symmetric. For an
eigenpair (θ, y) of H, the Ritz vector V y has the residual ‖B y‖ under p(T).

Of an eigenvalue's copies it finds at most as many as Q has columns.
"""

from dataclasses import dataclass

import numpy as np

from dpipe.lanes import WIDTH
from dpipe.spectral.basis import Basis
from dpipe.spectral.chebyshev import Filter
from dpipe.spectral.kernels import Array
from dpipe.spectral.orthogonal import orthonormalize
from dpipe.spectral.team import eigh


@dataclass(frozen=True)
class Ritz:
    """The eigenpairs of H, largest first."""

    values: Array
    mixtures: Array
    residuals: Array


class Lanczos:
    def __init__(self, basis: Basis, polynomial: Filter, width: int, capacity: int) -> None:
        """Start from the first `width` spilled blocks, whatever they hold, with room for `capacity`."""
        self.basis = basis
        self.polynomial = polynomial
        self.width = width
        self.capacity = capacity
        self.done = 0
        # H, with B below it.
        self.projection = np.zeros((capacity * WIDTH, capacity * WIDTH))
        for slot in range(width):
            basis.load(slot)
            orthonormalize(basis, slot)
            basis.save(slot)

    @property
    def is_full(self) -> bool:
        return self.done + self.width == self.capacity

    def extend(self) -> None:
        """Filter the next block, and append the part of the result that is orthogonal to the basis."""
        blocks = self.done + self.width
        self.basis.load(self.done)
        self.polynomial.apply(self.basis)
        column = np.vstack(orthonormalize(self.basis, blocks, nearest=2 * self.width))
        self.basis.save(blocks)
        self.projection[: len(column), self.done * WIDTH : (self.done + 1) * WIDTH] = column
        self.done += 1

    def ritz(self) -> Ritz:
        size = self.done * WIDTH
        square = self.projection[:size, :size]
        values, mixtures = eigh(self.basis.team, (square + square.T) / 2)
        return Ritz(values, mixtures, np.sqrt(np.square(self._coupling() @ mixtures).sum(axis=0)))

    def shrink(self, ritz: Ritz, blocks: int) -> None:
        """A thick restart: replace V by its leading Ritz vectors, for which the factorisation still holds."""
        size = blocks * WIDTH
        coupling = self._coupling() @ ritz.mixtures[:, :size]
        self.basis.combine(range(self.done), ritz.mixtures[:, :size], range(blocks))
        for offset in range(self.width):
            self.basis.load(self.done + offset)
            self.basis.save(blocks + offset)
        self.projection[:] = 0
        self.projection[:size, :size] = np.diag(ritz.values[:size])
        self.projection[size : size + len(coupling), :size] = coupling
        self.done = blocks

    def _coupling(self) -> Array:
        size = self.done * WIDTH
        return self.projection[size : size + self.width * WIDTH, :size]

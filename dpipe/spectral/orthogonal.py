"""Orthonormalising a block against the basis: W = V C + Q R, with Qᵀ Q = I and Vᵀ Q = 0.

W is the working block, which Q replaces, and V is the first blocks in the spill buffer. Q is also orthogonal
to the trivial eigenvectors. Each pass subtracts V Vᵀ W and divides by a square root of the Gram matrix. That
root comes from an eigendecomposition, because a Cholesky factor does not exist when W has lost rank.
"""

import numpy as np

from dpipe.lanes import WIDTH
from dpipe.spectral.basis import Basis
from dpipe.spectral.kernels import Array
from dpipe.spectral.team import eigh

# These are squared lengths, relative to the longest before a pass. One below the first is rounding error.
# If all are above the second, the pass was accurate and no other is needed.
NOISE = 1e-7
CLEAN = 0.1
# Rounding usually supplies a new direction for one that is lost. After this many passes it will not.
PATIENCE = 3
MOST_PASSES = 12


def orthonormalize(basis: Basis, blocks: int, nearest: int = 0) -> tuple[Array, Array]:
    """Return C and R. A cheap first pass removes the last `nearest` blocks, which should hold most of W."""
    along = np.zeros((blocks * WIDTH, WIDTH))
    factor = np.eye(WIDTH)
    for attempt in range(MOST_PASSES):
        whole = attempt > 0 or not nearest
        slots = range(0 if whole else max(0, blocks - nearest), blocks)
        removed = basis.operator.deflate(basis.work) if whole else np.zeros(WIDTH)
        amounts = basis.overlap(slots)
        squares, directions = eigh(basis.team, basis.subtract(slots, amounts))
        along[slots.start * WIDTH :] += amounts @ factor
        longest = max(squares[0], (removed + np.square(amounts).sum(axis=0)).max(), 1e-30)
        lengths = np.sqrt(np.maximum(squares, NOISE * longest))
        basis.transform(directions / lengths)
        factor = (directions * lengths).T @ factor
        if whole and squares[-1] > CLEAN * longest:
            return along, factor
        lost = squares < NOISE * longest
        if attempt >= PATIENCE and lost.any():
            basis.randomize(lost)
            factor[lost] = 0
    raise FloatingPointError("A block of vectors could not be made orthonormal.")

"""Splitting one block's functions into those that a power of T keeps and those that it makes negligible.

Let A be the block's rows of the power. The left singular vectors of A above the cut span what is kept, but
they spread over the whole block. Each of the two spaces therefore gets a more local basis: the orthonormal
one nearest to some of the block's own functions, which pivoted QR chooses.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import linalg

from dpipe.extensions.wavelets.blocks import Indices

Dense = NDArray[np.float64]

# A Gram matrix squares the singular values, and loses those below this to rounding.
GRAM_RESOLUTION = 5e-7


@dataclass(frozen=True)
class Rotation:
    """An orthogonal matrix [scaling | wavelets]. Its columns lie nearest to functions `kept` and `shed`."""

    scaling: Dense
    wavelets: Dense
    kept: Indices
    shed: Indices


def rotation_of(columns: Dense, cut: float, least_shed: int) -> Rotation | None:
    """Return the rotation with ‖waveletsᵀA‖ ≤ cut for A = columnsᵀ, or None if it drops too few functions."""
    values, vectors = _left_singular(columns, cut)
    above = values > cut
    if np.count_nonzero(~above) < least_shed:
        return None
    kept = _pivots(vectors[:, above])
    shed = _pivots(vectors[:, ~above])
    return Rotation(_nearest(vectors[:, above], kept), _nearest(vectors[:, ~above], shed), kept, shed)


def _left_singular(columns: Dense, cut: float) -> tuple[Dense, Dense]:
    if cut >= GRAM_RESOLUTION:
        squares, vectors = linalg.eigh(columns.T @ columns, driver="evd", overwrite_a=True)
        return np.sqrt(np.maximum(squares, 0)), vectors
    _, values, rows = linalg.svd(np.linalg.qr(columns, mode="r"))
    return np.pad(values, (0, len(rows) - len(values))), rows.T


def _pivots(space: Dense) -> Indices:
    """Return the columns that pivoted QR would pick from spaceᵀ. Pivoted Cholesky finds them faster."""
    order = linalg.lapack.dpstrf(space @ space.T, tol=1e-10, overwrite_a=True)[1]
    return np.sort(order[: space.shape[1]] - 1).astype(np.intp)


def _nearest(space: Dense, chosen: Indices) -> Dense:
    """Return the orthonormal basis of `space` nearest to the unit vectors `chosen` (Löwdin's method)."""
    if not len(chosen):
        return space
    left, _, right = linalg.svd(space[chosen])
    return np.asarray(space @ (left @ right).T)

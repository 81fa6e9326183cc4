"""Computing the next power R Rᵀ, where R = Φᵀ(power), from dense strips of R without their zero columns."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from dpipe.extensions.wavelets.blocks import Indices
from dpipe.extensions.wavelets.rotation import Dense


@dataclass(frozen=True)
class Strip:
    """Some rows of a matrix, transposed: `columns[i]` is their column `reach[i]`, and the rest are zero."""

    reach: Indices
    columns: Dense


def strip_of(power: sparse.csr_array, block: Indices) -> Strip:
    rows = power[block]
    reach = np.flatnonzero(np.bincount(rows.indices, minlength=power.shape[1]))
    return Strip(reach, np.ascontiguousarray(rows[:, reach].toarray().T))


def product_rows(strips: Sequence[Strip], index: int, negligible: float) -> sparse.csr_array:
    """Return the rows of R Rᵀ that belong to one strip, without the entries below `negligible`."""
    # Both sides of the diagonal come from the same product, so the result is symmetric to the last bit.
    tiles = [
        _tile(strips[index], other, negligible)
        if index <= place
        else _tile(other, strips[index], negligible).T.tocsr()
        for place, other in enumerate(strips)
    ]
    return sparse.hstack(tiles, format="csr")


def _tile(first: Strip, second: Strip, negligible: float) -> sparse.csr_array:
    shared, in_first, in_second = np.intersect1d(
        first.reach, second.reach, assume_unique=True, return_indices=True
    )
    if not len(shared):
        return sparse.csr_array((first.columns.shape[1], second.columns.shape[1]))
    left = first.columns[in_first]
    return sparse_of(left.T @ (left if first is second else second.columns[in_second]), negligible)


def sparse_of(matrix: Dense, negligible: float = 0.0) -> sparse.csr_array:
    """Convert to CSR. SciPy's own conversion goes through coordinates, and is several times slower."""
    kept = np.abs(matrix) > negligible
    columns = np.broadcast_to(np.arange(matrix.shape[1], dtype=np.int32), matrix.shape)[kept]
    starts = np.concatenate([[0], np.cumsum(kept.sum(axis=1))]).astype(np.int32)
    return sparse.csr_array((matrix[kept], columns, starts), shape=matrix.shape)

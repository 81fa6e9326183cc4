"""The `wavelet` round's field: a ridge regression of known actions on the coarsest wavelet coordinates."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import linalg

from dpipe.extensions.wavelets.rotation import Dense
from dpipe.extensions.wavelets.tree import Tree
from dpipe.rounds.votes import Values

# The penalty on roughness at a node of mean degree, relative to the error on one known action.
SMOOTHING = 0.1
# Without this floor, a function that is constant on a component would have no penalty.
LEAST_ROUGHNESS = 1e-6


@dataclass(frozen=True)
class CoarseFunctions:
    values: Dense  # node × function, coarsest first; each has mean square 1, weighted by degree
    roughness: Dense  # φᵀ(I - T)φ for each function

    @classmethod
    def of(cls, tree: Tree, degrees: Dense, count: int) -> Self:
        basis = tree.inverse(np.eye(len(degrees), min(count, len(degrees))))
        roughness = 1 - (basis * (tree.levels[0].power @ basis)).sum(axis=0)
        return cls(basis * np.sqrt(degrees.sum() / degrees)[:, None], roughness.clip(min=LEAST_ROUGHNESS))

    def regress(self, counts: Dense, values: Values, sizes: Sequence[int]) -> Dense:
        """Fit the shares of `counts` (node × value) on each number of functions, as size × node × value."""
        fields = np.zeros((len(sizes), *counts.shape))
        for part in range(len(values.sizes)):
            columns = values.columns([part])
            known = counts[:, columns].sum(axis=1, keepdims=True)
            if not len(rows := np.flatnonzero(known)):
                continue
            prior = counts[:, columns].sum(axis=0) / known.sum()
            design = self.values[rows, : max(sizes)]
            gram = design.T @ (known[rows] * design)
            gram[np.diag_indices_from(gram)] += SMOOTHING * len(counts) * self.roughness[: max(sizes)]
            cross = design.T @ (counts[:, columns] - known * prior)[rows]
            factor = linalg.cholesky(gram, lower=True)
            for field, size in zip(fields, sizes, strict=True):
                slopes = linalg.cho_solve((factor[:size, :size], True), cross[:size])
                field[:, columns] = prior + self.values[:, :size] @ slopes
        return fields

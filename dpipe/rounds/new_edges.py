"""How a new situation joins the graph: by edges to its nearest nodes."""

from dataclasses import dataclass

import numpy as np

from dpipe.space.kernels import Kernel, relative, walk_affinity
from dpipe.space.points import Floats, Ints


@dataclass(frozen=True)
class NewEdges:
    """Situation × neighbour, nearest first. A list that is too short is filled with node 0, and no copies."""

    nodes: Ints
    squared: Floats
    radii: Floats  # each node's squared distance to its own last neighbour
    copies: Ints

    def __getitem__(self, rows: slice | Ints) -> "NewEdges":
        return NewEdges(self.nodes[rows], self.squared[rows], self.radii[rows], self.copies[rows])

    def walk_step(self, bandwidth: float) -> Floats:
        """The chance of stepping to each neighbour, in a label walk."""
        exponents = relative(self.squared, self.squared.max(axis=1, keepdims=True), self.radii)
        return _chances(walk_affinity(exponents.astype(np.float64), bandwidth) * self.copies)

    def map_step(self, kernel: Kernel, epsilon: float, masses: Floats) -> Floats:
        """The same in the walk of a map, whose nodes have these masses."""
        exponents = kernel.exponent(self.squared, self.squared.max(axis=1, keepdims=True), self.radii)
        exponents = np.where(self.copies > 0, exponents.astype(np.float64), np.finfo(np.float32).max)
        # Measured from the strongest edge, so that a far situation's weights don't all underflow.
        return _chances(
            np.exp((exponents.min(axis=1, keepdims=True) - exponents) * kernel.rate(epsilon)) * masses
        )


def mean_over(step: Floats, rows: Floats) -> Floats:
    """The expected row after one step. `rows` has one for each of the edges' nodes, flat."""
    means: Floats = (step[:, :, None] * rows.reshape(*step.shape, -1)).sum(axis=1)
    return means


def _chances(weights: Floats) -> Floats:
    chances: Floats = weights / np.maximum(weights.sum(axis=1, keepdims=True), 1e-300)
    return chances

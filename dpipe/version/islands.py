"""Eigenvectors that only single out a few barely linked nodes, and the pieces that a graph falls into.

A piece is a connected component or, where such a vector would lead its map, an island or the rest of it.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from dpipe.space.points import Floats, Ints, Mask
from dpipe_storage.layout import Eigenpairs
from dpipe_storage.mapped import Rows
from dpipe_storage.store import Store

TILE_NODES = 1 << 14
# An island's nodes have at least this share of the vector's largest entry.
RAISED = 0.25
# It has at most this share of its component's nodes, and at least this share of the vector's squared length.
MOST_NODES = 0.05
LEAST_MASS = 0.9
# A walk is more likely than not to stay on it.
LEAST_EIGENVALUE = 0.5
# A plot shows so many coordinates. Islands in later ones hide nothing.
PLOTTED = 3


@dataclass(frozen=True)
class Islands:
    """Both arrays are component × coordinate."""

    peaks: Floats  # the largest |ψ|, which is 0 for another component's coordinate
    isolating: Mask

    @property
    def pieces(self) -> int:
        """The components come first. Each isolating vector then has two, one for each sign."""
        return len(self.peaks) + 2 * int(self.isolating.sum())

    def piece_of(self, psi: Floats, components: Ints) -> Ints:
        if not self.isolating.any():
            return components
        heights = np.zeros(psi.shape)
        np.divide(np.abs(psi), self.peaks[components], out=heights, where=self.isolating[components])
        rows = np.arange(len(psi))
        columns = heights.argmax(axis=1)
        vectors = np.flatnonzero(self.isolating).searchsorted(components * psi.shape[1] + columns)
        islands = len(self.peaks) + 2 * vectors + (psi[rows, columns] > 0)
        return np.where(heights[rows, columns] >= RAISED, islands, components)


def tiles_of(store: Store, pairs: Eigenpairs) -> Iterator[tuple[Ints, Floats, Ints]]:
    """Some nodes at a time, with their ψ and their components."""
    psi = Rows.of_array(store, f"{pairs.folder}/psi")
    components = Rows.of_array(store, f"{pairs.folder}/component")
    for start in range(0, len(psi), TILE_NODES):
        stop = min(start + TILE_NODES, len(psi))
        yield np.arange(start, stop), psi.between(start, stop).astype(float), components.between(start, stop)


def find_islands(store: Store, pairs: Eigenpairs) -> Islands:
    sizes = np.zeros((pairs.components, 1))
    peaks, masses, raised_nodes, raised_masses = np.zeros((4, pairs.components, len(pairs.eigenvalues)))
    for _, psi, components in tiles_of(store, pairs):
        np.add.at(sizes, components, 1)
        np.maximum.at(peaks, components, np.abs(psi))
        np.add.at(masses, components, np.square(psi))
    for _, psi, components in tiles_of(store, pairs):
        is_raised = np.abs(psi) >= RAISED * peaks[components]
        np.add.at(raised_nodes, components, is_raised)
        np.add.at(raised_masses, components, is_raised * np.square(psi))
    isolating = (
        (raised_nodes <= MOST_NODES * sizes)
        & (raised_masses >= LEAST_MASS * masses)
        & (np.array(pairs.eigenvalues) >= LEAST_EIGENVALUE)
    )
    is_plotted = (peaks > 0).cumsum(axis=1) <= PLOTTED
    return Islands(peaks, isolating & (isolating & is_plotted).any(axis=1, keepdims=True))

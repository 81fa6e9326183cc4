"""The diffusion operator T = D^(−1/2) W D^(−1/2), on one member's rows.

W_ij = m_i m_j w_ij / (q_i q_j)^α, where q_i = Σ_j m_j w_ij is the density.
"""

import numpy as np

from dpipe.lanes import WIDTH
from dpipe.spectral import kernels
from dpipe.spectral.affinity import find_components, weigh
from dpipe.spectral.in_place import InPlace
from dpipe.spectral.kernels import Array, Block
from dpipe.spectral.share import Share
from dpipe.spectral.spill_buffer import SpillBuffer
from dpipe.spectral.symmetric_matrix import SymmetricMatrix
from dpipe.spectral.team import total


class Operator:
    """T on a spill buffer, and its trivial eigenvectors: √d on each component, with γ = 1."""

    def __init__(self, share: Share, spill_buffer: SpillBuffer, epsilon: float, alpha: float = 0.0) -> None:
        self.share = share
        self.spill_buffer = spill_buffer
        self.team = share.team
        self.products = 0
        self._matrix = SymmetricMatrix(share, spill_buffer)
        self.components, labels = find_components(share, epsilon)
        degrees = self._spill_entries(epsilon, alpha)[: share.rows]
        self._volumes = total(self.team, np.bincount(labels, degrees, self.components))
        for index, tile in enumerate(share.tiles):
            spill_buffer.put(("labels", index), labels[tile])
            spill_buffer.put(("root degrees", index), np.sqrt(degrees[tile]).astype(np.float32))

    @property
    def dimension(self) -> int:
        """How many non-trivial eigenpairs there are."""
        return self.share.nodes - self.components

    def labels(self, tile: int) -> Array:
        return self.spill_buffer.get(("labels", tile))

    def root_degrees(self, tile: int) -> Array:
        return self.spill_buffer.get(("root degrees", tile))

    def masses(self, tile: int) -> Array:
        """Return m_i / q_i^α for a tile. They are stored only if α is not 0."""
        return self.spill_buffer.get(("masses", tile))

    def multiply(
        self, source: Block, target: Block | InPlace, scale: float, shift: float, carry: float
    ) -> None:
        """One block product: target ← scale × (T − shift) source + carry × target."""
        self._matrix.multiply(source, target, scale, shift, carry)
        self.products += 1

    def deflate(self, block: Block) -> Array:
        """Project the trivial eigenvectors out of a block, and return each column's lost squared length."""
        sums = np.zeros((self.components, WIDTH))
        for index, tile in enumerate(self.share.tiles):
            kernels.add_by_label(block[tile], self.root_degrees(index), self.labels(index), sums)
        sums = total(self.team, sums)
        amounts = (sums / self._volumes[:, None]).astype(np.float32)
        for index, tile in enumerate(self.share.tiles):
            kernels.subtract_by_label(block[tile], self.root_degrees(index), self.labels(index), amounts)
        return np.asarray((sums * amounts).sum(axis=0))

    def dense(self) -> Array:
        """Return T as a dense matrix, with the trivial eigenvalues moved from 1 to −2, below the rest."""
        share = self.share
        ids = share.ids()
        matrix = np.zeros((share.nodes, share.nodes))
        trivial = np.zeros((share.nodes, self.components))
        for index, tile in enumerate(share.tiles):
            rows, columns, values = self._matrix.triples(index)
            matrix[ids[rows], ids[columns]] = values
            matrix[ids[tile], ids[tile]] = self._matrix.diagonal(index)
            trivial[ids[tile], self.labels(index)] = self.root_degrees(index)
        trivial = total(self.team, trivial) / np.sqrt(self._volumes)
        return np.asarray(total(self.team, matrix) - 3 * trivial @ trivial.T)

    def _spill_entries(self, epsilon: float, alpha: float) -> Array:
        """Store the entries in the spill buffer, and return the degrees."""
        share = self.share
        multiplicity = share.multiplicity()
        rate = share.kernel.rate(epsilon)
        degrees = np.empty(share.extent)
        for index, tile in enumerate(share.tiles):
            edges = share.edges(tile)
            weigh(edges.starts, edges.columns, edges.values, tile.start, multiplicity, rate, degrees)
            self._matrix.put(index, edges)
        share.fill_halo(degrees)
        masses = multiplicity
        if alpha:
            masses = multiplicity / (degrees / multiplicity) ** alpha
            np.square(masses, out=degrees)
            for index, tile in enumerate(share.tiles):
                rows, columns, values = self._matrix.triples(index)
                np.add.at(degrees, rows, masses[rows] * values * masses[columns])
                self.spill_buffer.put(("masses", index), masses[tile].astype(np.float32))
            share.fill_halo(degrees)
        self._matrix.normalize(masses / np.sqrt(degrees))
        return degrees

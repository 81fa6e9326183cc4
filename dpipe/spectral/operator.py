"""The diffusion operator T = D^(−1/2) W D^(−1/2), on one member's rows.

W_ij = m_i m_j w_ij / (q_i q_j)^α, where q_i = Σ_j m_j w_ij is the density.
"""

from collections.abc import Iterable

import numpy as np

from dpipe.lanes import WIDTH, add_scaled, load, store
from dpipe.spectral import kernels
from dpipe.spectral.affinity import find_components, weigh
from dpipe.spectral.kernels import Array, Block, compiled
from dpipe.spectral.share import Edges, Share
from dpipe.spectral.spill_buffer import SpillBuffer
from dpipe.spectral.team import total


class Operator:
    """T as CSR tiles on a spill buffer, and its trivial eigenvectors: √d on each component, with γ = 1.

    A tile's entries in the halo's columns are kept apart, as triples. So a product can do the rest while the
    halo is on its way.
    """

    def __init__(self, share: Share, spill_buffer: SpillBuffer, epsilon: float, alpha: float = 0.0) -> None:
        self.share = share
        self.spill_buffer = spill_buffer
        self.team = share.team
        self.products = 0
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
        self,
        source: Block,
        target: Block,
        scale: float,
        shift: float,
        carry: float,
        rooms: Iterable[Block] | None = None,
    ) -> None:
        """One block product: target ← scale × (T − shift) source + carry × target.

        If `target` is `source`, then `rooms` yields a place for each tile, and ends by filling `target`.
        """
        share = self.share
        share.send_halos(source)
        for index, room in enumerate(rooms or (target[tile] for tile in share.tiles)):
            kernels.multiply(
                *self._entries(index), share.tiles[index].start, source, room, scale, shift, carry
            )
        share.receive_halo(source)
        if len(share.halo):
            for index, tile in enumerate(share.tiles):
                _add_entries(*self._halo_entries(index), source, target[tile], scale)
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
            starts, columns, values, diagonal = self._entries(index)
            matrix[ids[tile].repeat(np.diff(starts)), ids[columns]] = values
            matrix[ids[tile], ids[tile]] = diagonal
            rows, columns, values = self._halo_entries(index)
            matrix[ids[tile][rows], ids[columns]] = values
            trivial[ids[tile], self.labels(index)] = self.root_degrees(index)
        trivial = total(self.team, trivial) / np.sqrt(self._volumes)
        return np.asarray(total(self.team, matrix) - 3 * trivial @ trivial.T)

    def _entries(self, tile: int) -> tuple[Array, Array, Array, Array]:
        get = self.spill_buffer.get
        return get(("starts", tile)), get(("columns", tile)), get(("values", tile)), get(("diagonal", tile))

    def _halo_entries(self, tile: int) -> tuple[Array, Array, Array]:
        get = self.spill_buffer.get
        return get(("halo rows", tile)), get(("halo columns", tile)), get(("halo values", tile))

    def _spill_tile(self, index: int, edges: Edges) -> None:
        starts = edges.starts
        columns = edges.columns.view(np.uint32)
        values = edges.values
        outer = np.flatnonzero(columns >= self.share.rows)
        put = self.spill_buffer.put
        put(("halo rows", index), (starts.searchsorted(outer, "right") - 1).astype(np.uint16))
        put(("halo columns", index), columns[outer])
        put(("halo values", index), values[outer])
        if len(outer):
            starts = starts - outer.searchsorted(starts)
            columns = np.delete(columns, outer)
            values = np.delete(values, outer)
        put(("starts", index), starts.astype(np.uint32))
        put(("columns", index), columns)
        put(("values", index), values)

    def _spill_entries(self, epsilon: float, alpha: float) -> Array:
        """Store the entries in the spill buffer, and return the degrees."""
        share = self.share
        spill_buffer = self.spill_buffer
        multiplicity = share.multiplicity()
        degrees = np.empty(share.extent)
        for index, tile in enumerate(share.tiles):
            edges = share.edges(tile)
            weigh(
                edges.starts,
                edges.columns,
                edges.values,
                tile.start,
                multiplicity,
                share.kernel.rate(epsilon),
                degrees,
            )
            self._spill_tile(index, edges)
        share.fill_halo(degrees)
        masses = multiplicity
        if alpha:
            masses = multiplicity / (degrees / multiplicity) ** alpha
            for index, tile in enumerate(share.tiles):
                starts, columns, values = (
                    spill_buffer.get((name, index)) for name in ("starts", "columns", "values")
                )
                count = len(starts) - 1
                pulls = np.bincount(np.arange(count).repeat(np.diff(starts)), values * masses[columns], count)
                rows, columns, values = self._halo_entries(index)
                pulls = pulls + np.bincount(rows, values * masses[columns], count)
                degrees[tile] = masses[tile] * (masses[tile] + pulls)
                spill_buffer.put(("masses", index), masses[tile].astype(np.float32))
            share.fill_halo(degrees)
        factors = masses / np.sqrt(degrees)
        for index, tile in enumerate(share.tiles):
            spill_buffer.put(("diagonal", index), np.square(factors[tile]).astype(np.float32))
            starts, columns, values, _ = self._entries(index)
            _scale_both_sides(starts, columns, values, tile.start, factors)
            spill_buffer.put(("values", index), values)
            rows, columns, values = self._halo_entries(index)
            values *= factors[tile][rows] * factors[columns]
            spill_buffer.put(("halo values", index), values)
        return degrees


@compiled
def _add_entries(
    rows: Array, columns: Array, values: Array, source: Block, target: Block, scale: float
) -> None:
    for entry, row in enumerate(rows):
        store(target, row, add_scaled(load(target, row), scale * values[entry], load(source, columns[entry])))


@compiled
def _scale_both_sides(starts: Array, columns: Array, values: Array, first: int, factors: Array) -> None:
    for row in range(len(starts) - 1):
        for entry in range(starts[row], starts[row + 1]):
            values[entry] *= factors[first + row] * factors[columns[entry]]

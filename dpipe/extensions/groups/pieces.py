"""The edge weights W_ij = μ_i μ_j w_ij, with w_ii = 1, and the subgraph of each group."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from dpipe.space.points import Floats, Ints
from dpipe.spectral.affinity import weigh
from dpipe.spectral.share import Share
from dpipe.spectral.team import gather, total

# Rows are cut out of W about this many entries at a time, which bounds the temporaries.
BLOCK_ENTRIES = 1 << 20


@dataclass(frozen=True)
class Piece:
    """A worker's rows of one group, without the edges that leave the group."""

    rows: Ints
    blocks: list[sparse.csr_array]

    def times(self, vector: Floats) -> Floats:
        """Multiply these rows by a vector that covers all the worker's rows and its halo."""
        return np.concatenate([np.empty(0), *(block @ vector for block in self.blocks)])


def read_weights(share: Share, epsilon: float, masses: Floats) -> sparse.csr_array:
    """Read a worker's rows of W, weighted as for the maps. `masses` is μ on its rows and halo."""
    multiplicity = share.multiplicity()
    degrees = np.empty(share.extent)
    tiles = [sparse.csr_array((0, share.extent), dtype=np.float32)]
    for tile in share.tiles:
        edges = share.edges(tile)
        shape = (tile.stop - tile.start, share.extent)
        rate = share.kernel.rate(epsilon)
        values = edges.values
        weigh(edges.starts, edges.columns, values, tile.start, multiplicity, rate, degrees)
        links = sparse.csr_array((values, edges.columns, edges.starts.astype(np.int32)), shape)
        # The sum also drops the links that were too weak to keep.
        links = links + sparse.eye_array(*shape, k=tile.start, dtype=np.float32, format="csr")
        links.data *= masses[tile].repeat(np.diff(links.indptr)) * masses[links.indices]
        tiles.append(links)
    return sparse.vstack(tiles, format="csr")


def piece_of(weights: sparse.csr_array, groups: Ints, group: int) -> Piece:
    inside = groups == group
    rows = np.flatnonzero(inside[: weights.shape[0]])
    blocks = []
    step = max(1, BLOCK_ENTRIES * weights.shape[0] // max(1, weights.nnz))
    for start in range(0, len(rows), step):
        block = weights[rows[start : start + step]]
        block.data *= inside[block.indices]
        block.eliminate_zeros()
        blocks.append(block.astype(np.float64))
    return Piece(rows, blocks)


def label_components(share: Share, pieces: list[Piece]) -> tuple[int, Ints]:
    """Return the number of components in all the pieces, and each row's component, or −1 if it has none."""
    sets = np.arange(share.extent, dtype=np.int32)
    count = share.extent
    inside = np.zeros(share.rows, bool)
    for piece in pieces:
        inside[piece.rows] = True
        done = 0
        for block in piece.blocks:
            left = sets[piece.rows[done : done + block.shape[0]]].repeat(np.diff(block.indptr))
            links = sparse.coo_array((np.ones(len(left), bool), (left, sets[block.indices])), (count, count))
            count, joined = connected_components(links, directed=False)
            sets = joined[sets]
            done += block.shape[0]
    # Workers exchange each component's lowest node number through their halos until nothing changes.
    labels = share.ids()
    changes = 1
    while changes:
        least = np.full(count, share.nodes, np.int32)
        np.minimum.at(least, sets, labels)
        before = labels
        labels = least[sets]
        share.fill_halo(labels)
        changes = total(share.team, np.array([np.count_nonzero(labels != before)]))[0]
    labels = labels[: share.rows]
    firsts = np.concatenate(gather(share.team, labels[inside & (labels == share.ids()[: share.rows])]))
    return len(firsts), np.where(inside, firsts.searchsorted(labels), -1)

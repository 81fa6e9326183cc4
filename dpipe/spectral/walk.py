"""Label walks: F_t = Σ_{s≤t} P^s Y, sixteen columns of Y at a time, on one member's rows.

P is the random walk of the local kernel. It has no self-loops, but a node's copies are each other's
neighbours.
"""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from dpipe.space.kernels import walk_affinity
from dpipe.spectral import kernels
from dpipe.spectral.kernels import Array, Block, new_block
from dpipe.spectral.share import Share
from dpipe.spectral.spill_buffer import SpillBuffer


class Walk:
    def __init__(self, share: Share, spill_buffer: SpillBuffer, bandwidth: float) -> None:
        self.share = share
        self._spill_buffer = spill_buffer
        self._bandwidth = bandwidth
        self._field = new_block(share.extent)
        self.weigh()

    def weigh(self, guess: Block | None = None) -> None:
        """Compute P. A `guess` adds to each edge's exponent the squared gap between its two ends."""
        share = self.share
        put = self._spill_buffer.put
        copies = share.multiplicity()
        for index, tile in enumerate(share.tiles):
            edges = share.edges(tile)
            rows = np.arange(tile.stop - tile.start).repeat(np.diff(edges.starts))
            exponents = edges.values
            if guess is not None:
                gaps = guess[tile][rows] - guess[edges.columns]
                exponents = exponents + self._bandwidth**2 * np.einsum("ij,ij->i", gaps, gaps)
            pulls = walk_affinity(exponents, self._bandwidth) * copies[edges.columns]
            degrees = np.bincount(rows, pulls, tile.stop - tile.start) + copies[tile] - 1
            put(("starts", index), edges.starts.astype(np.uint32))
            put(("columns", index), edges.columns.view(np.uint32))
            put(("values", index), (pulls / degrees[rows]).astype(np.float32))
            put(("diagonal", index), ((copies[tile] - 1) / degrees).astype(np.float32))
            put(("degrees", index), degrees.astype(np.float32))

    def degrees(self, tile: int) -> Array:
        """Return the degree of a single copy of each node in a tile."""
        return self._spill_buffer.get(("degrees", tile))

    def sums(self, sources: Callable[[int], Block], steps: Sequence[int]) -> Iterator[Block]:
        """Yield F_t for each of the ascending `steps`, in one reused array. `sources` gives tiles of Y."""
        share = self.share
        spill_buffer = self._spill_buffer
        field = self._field
        for index, tile in enumerate(share.tiles):
            field[tile] = sources(index)
            spill_buffer.put(("sources", index), field[tile])
        for step in range(steps[-1] + 1):
            if step in steps:
                yield field
            if step == steps[-1]:
                return
            # F_{t+1} = Y + P F_t. The new tiles are spilled, so that one block in memory is enough.
            share.fill_halo(field)
            for index, tile in enumerate(share.tiles):
                starts, columns, values, diagonal = (
                    spill_buffer.get((name, index)) for name in ("starts", "columns", "values", "diagonal")
                )
                target = spill_buffer.get(("sources", index)).copy()
                kernels.multiply(starts, columns, values, diagonal, tile.start, field, target, 1.0, 0.0, 1.0)
                spill_buffer.put(("next", index), target)
            for index, tile in enumerate(share.tiles):
                field[tile] = spill_buffer.get(("next", index))

"""Label walks: F_t = Σ_{s≤t} P^s Y, sixteen columns of Y at a time, on one member's rows.

P is the random walk of the local kernel. It has no self-loops, but a node's copies are each other's
neighbours. P is reversible, so its eigenvalues lie in [−1, 1], and a long sum is a Chebyshev series in P of
about 4√t terms.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial

import numpy as np

from dpipe.space.kernels import walk_affinity
from dpipe.spectral import kernels
from dpipe.spectral.in_place import InPlace
from dpipe.spectral.kernels import Array, Block, new_block
from dpipe.spectral.share import Share
from dpipe.spectral.spill_buffer import SpillBuffer
from dpipe.spectral.team import total

# A series reaches only as far as its degree. So it takes over only from a walk that has reached no further
# node between these two steps, and on a long thin graph every step is taken.
PROBED_STEPS = (24, 32)
# The terms that a Chebyshev series leaves out, as a share of all.
TRUNCATION = 1e-5


@cache
def chebyshev_series(steps: int) -> tuple[float, ...]:
    """Return the c_k for which Σ_{s≤steps} x^s ≈ Σ c_k T_k(x) on [−1, 1]. All are positive."""
    terms = np.polynomial.chebyshev.poly2cheb(np.ones(steps + 1))
    tails = terms[::-1].cumsum()[::-1]
    return tuple(terms[tails > TRUNCATION * tails[0]].tolist())


class Walk:
    def __init__(self, share: Share, spill_buffer: SpillBuffer, bandwidth: float) -> None:
        self.share = share
        self._spill_buffer = spill_buffer
        self._bandwidth = bandwidth
        self._field = new_block(share.extent)
        self.weigh()
        self._in_place = InPlace(share, spill_buffer)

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
            put(("copies", index), copies[tile].astype(np.float32))

    def copies(self, tile: int) -> Array:
        return self._spill_buffer.get(("copies", tile))

    def degrees(self, tile: int) -> Array:
        """Return the degree of a single copy of each node in a tile."""
        return self._spill_buffer.get(("degrees", tile))

    def sums(self, sources: Callable[[int], Block], steps: Sequence[int]) -> Iterator[Block]:
        """Yield F_t for each of the ascending `steps`, in one reused array. `sources` gives tiles of Y."""
        for index, tile in enumerate(self.share.tiles):
            self._field[tile] = sources(index)
            self._spill_buffer.put(("sources", index), self._field[tile])
        reached = []
        for step in range(steps[-1] + 1):
            if step:
                self._step(self._copy_sources)  # F_{t+1} = Y + P F_t
            if step in steps:
                yield self._field
            if step in PROBED_STEPS and steps[-1] > 2 * PROBED_STEPS[-1]:
                reached.append(self._count_reached())
                if len(reached) == 2 and reached[0] == reached[1]:
                    for count in (count for count in steps if count > step):
                        self._sum_series(chebyshev_series(count))
                        yield self._field
                    return

    def _count_reached(self) -> int:
        own = np.count_nonzero(self._field[: self.share.rows])
        return int(total(self.share.team, np.array([own]))[0])

    def _sum_series(self, series: Sequence[float]) -> None:
        """Clenshaw's recurrence: B_k = c_k Y + 2 P B_{k+1} − B_{k+2}. The last step takes P only once."""
        spill_buffer = self._spill_buffer
        tiles = self.share.tiles

        def begin(term: float, index: int, target: Block) -> None:
            np.multiply(spill_buffer.get(("sources", index)), term, out=target)
            target -= spill_buffer.get(("older", index))
            spill_buffer.put(("older", index), self._field[tiles[index]])

        for index, tile in enumerate(tiles):
            self._field[tile] = series[-1] * spill_buffer.get(("sources", index))
            spill_buffer.put(("older", index), np.zeros_like(self._field[tile]))
        for k in reversed(range(len(series) - 1)):
            self._step(partial(begin, series[k]), 2.0 if k else 1.0)

    def _copy_sources(self, index: int, target: Block) -> None:
        target[...] = self._spill_buffer.get(("sources", index))

    def _step(self, begin: Callable[[int, Block], None], scale: float = 1.0) -> None:
        """field ← scale × P field + what `begin` writes into each tile."""
        share = self.share
        get = self._spill_buffer.get
        field = self._field
        share.fill_halo(field)
        for index, room in enumerate(self._in_place.rooms(field)):
            target = self._in_place.held[room]
            begin(index, target)
            starts, columns, values, diagonal = (
                get((name, index)) for name in ("starts", "columns", "values", "diagonal")
            )
            first = share.tiles[index].start
            kernels.multiply(starts, columns, values, diagonal, first, field, target, scale)

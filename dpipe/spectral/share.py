"""One member's share of the graph: a range of rows, and the halo of other members' nodes that they touch.

A member numbers its own nodes from 0, and its halo after them.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from dpipe.space.kernels import KERNELS, Kernel
from dpipe.spectral.kernels import Array
from dpipe.spectral.team import WorkerTeam, others

# A tile of a block stays in the processor's cache, and a tile of the graph is small however dense it is.
TILE_ROWS = 4096
TILE_EDGES = 1 << 19


@dataclass(frozen=True)
class Edges:
    """Some rows of the graph, in CSR form."""

    starts: Array  # int64, from 0
    columns: Array  # int32
    values: Array  # float32: squared distances from a source, and the kernel's exponents from a share


class GraphSource(Protocol):
    """A symmetric graph without self-loops, read a range of nodes at a time into new arrays."""

    @property
    def mean_degree(self) -> float: ...

    def edges(self, start: int, stop: int) -> Edges: ...

    def multiplicity(self, start: int, stop: int) -> Array: ...

    def radius(self, start: int, stop: int) -> Array:
        """Return the squared distance from each node to the farthest neighbour that it chose."""

    def identity(self, start: int, stop: int) -> Array:
        """Return an integer for each node that does not depend on the nodes' order."""


class Share:
    """Member r has the nodes from bounds[r] up to bounds[r + 1]."""

    def __init__(
        self,
        team: WorkerTeam,
        source: GraphSource,
        bounds: Sequence[int],
        kernel: Kernel = KERNELS["gaussian"],
    ) -> None:
        self.team = team
        self.kernel = kernel
        self.source = source
        self.nodes = bounds[-1]
        self.start = bounds[team.rank]
        self.rows = bounds[team.rank + 1] - self.start
        step = int(np.clip(TILE_EDGES / max(1, source.mean_degree), 1, TILE_ROWS))
        self.tiles = [slice(row, min(row + step, self.rows)) for row in range(0, self.rows, step)]
        self.halo = self._find_halo()
        cuts = self.halo.searchsorted(bounds)
        wanted = {rank: self.halo[cuts[rank] : cuts[rank + 1]] for rank in others(team)}
        team.send(wanted)
        asked = team.receive(others(team))
        self._sent_rows = {rank: nodes - self.start for rank, nodes in asked.items() if len(nodes)}
        self._received_at = {rank: self.rows + cuts[rank] for rank, nodes in wanted.items() if len(nodes)}
        self._radii = self._with_halo(source.radius, np.float32) if kernel.local else None

    @property
    def extent(self) -> int:
        """The number of this member's own nodes and halo nodes together."""
        return self.rows + len(self.halo)

    def ids(self) -> Array:
        """The graph's number for each own node and each halo node."""
        return np.concatenate([np.arange(self.start, self.start + self.rows, dtype=np.int32), self.halo])

    def fill_halo(self, values: Array) -> None:
        """Fetch the halo's rows of an array of `extent` rows from the members that own them."""
        self.send_halos(values)
        self.receive_halo(values)

    def send_halos(self, values: Array) -> None:
        self.team.send({rank: values.take(rows, axis=0) for rank, rows in self._sent_rows.items()})

    def receive_halo(self, values: Array) -> None:
        for rank, rows in self.team.receive(self._received_at).items():
            values[self._received_at[rank] :][: len(rows)] = rows

    def read(self, reader: Callable[[int, int], Array], tile: slice) -> Array:
        return reader(self.start + tile.start, self.start + tile.stop)

    def multiplicity(self) -> Array:
        """Return the number of copies of each own node and each halo node."""
        return self._with_halo(self.source.multiplicity, np.int32)

    def _with_halo(self, reader: Callable[[int, int], Array], dtype: type) -> Array:
        values: Array = np.empty(self.extent, dtype)
        if self.rows:
            values[: self.rows] = self.read(reader, slice(0, self.rows))
        self.fill_halo(values)
        return values

    def edges(self, tile: slice) -> Edges:
        """Return a tile's rows, with their columns in this member's numbering."""
        edges = self.source.edges(self.start + tile.start, self.start + tile.stop)
        if self.rows < self.nodes:
            columns = edges.columns
            outside = self._outside(edges.columns)
            places = self.rows + self.halo.searchsorted(columns[outside])
            columns -= self.start
            columns[outside] = places
        left = edges.values
        right = edges.values
        if self._radii is not None:
            left = self._radii[tile].repeat(np.diff(edges.starts))
            right = self._radii[edges.columns]
        return Edges(edges.starts, edges.columns, self.kernel.exponent(edges.values, left, right))

    def _outside(self, columns: Array) -> Array:
        return np.flatnonzero((columns < self.start) | (columns >= self.start + self.rows))

    def _find_halo(self) -> Array:
        found = [np.empty(0, np.int32)]
        if self.rows < self.nodes:
            for tile in self.tiles:
                columns = self.source.edges(self.start + tile.start, self.start + tile.stop).columns
                found.append(_distinct(columns[self._outside(columns)]))
        return _distinct(np.concatenate(found))


def _distinct(nodes: Array) -> Array:
    # np.unique hashes, which is many times slower than sorting whole numbers.
    nodes = np.sort(nodes)
    return nodes.compress(np.diff(nodes, prepend=-1) != 0)

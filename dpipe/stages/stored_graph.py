"""A stored graph as a team's members read it, and how its rows are shared among them."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from dpipe.cluster.teams import TeamMember
from dpipe.settings import MapSettings
from dpipe.space.kernels import KERNELS
from dpipe.spectral.kernels import Array
from dpipe.spectral.memory import CHUNK_ENTRIES
from dpipe.spectral.share import Edges, Share
from dpipe.spectral.solver import Guess
from dpipe.stages.node_mapping import Succession
from dpipe_storage.layout import Graph, Maps, Nodes
from dpipe_storage.mapped import Rows
from dpipe_storage.store import Store


@dataclass(frozen=True)
class StoredGraph:
    store: Store
    nodes: Nodes
    graph: Graph

    @property
    def mean_degree(self) -> float:
        return self.graph.edges / self.nodes.count

    def edges(self, start: int, stop: int) -> Edges:
        starts = [np.zeros(1, np.int64)]
        columns = []
        distances = []
        for shard, cuts in self._cuts(start, stop):
            starts.append(cuts[1:] - cuts[0] + starts[-1][-1])
            columns.append(self._lists["neighbors"].chunk(shard)[cuts[0] : cuts[-1]])
            distances.append(self._lists["squared_distances"].chunk(shard)[cuts[0] : cuts[-1]])
        return Edges(np.concatenate(starts), np.concatenate(columns), np.concatenate(distances))

    def count_edges(self, start: int, stop: int) -> int:
        return sum(int(cuts[-1] - cuts[0]) for _, cuts in self._cuts(start, stop))

    def multiplicity(self, start: int, stop: int) -> Array:
        return self.nodes.shards.rows(self.store, "multiplicity").between(start, stop)

    def radius(self, start: int, stop: int) -> Array:
        return self.graph.shards.rows(self.store, "radius").between(start, stop)

    def identity(self, start: int, stop: int) -> Array:
        return self.nodes.shards.rows(self.store, self.nodes.keys_name).between(start, stop)

    def _cuts(self, start: int, stop: int) -> Iterator[tuple[int, Array]]:
        """Each shard that holds some of these rows, and their part of its `starts`."""
        offsets = self.graph.shards.offsets
        for shard in range(bisect_right(offsets, start) - 1, bisect_left(offsets, stop)):
            first = offsets[shard]
            yield shard, self._lists["starts"].chunk(shard)[max(start - first, 0) : stop - first + 1]

    @cached_property
    def _lists(self) -> dict[str, Rows]:
        """They are read a tile at a time, and each names every shard."""
        names = ("starts", "neighbors", "squared_distances")
        return {name: self.graph.shards.rows(self.store, name) for name in names}


@dataclass(frozen=True)
class Earlier:
    """The maps of a version to align with and, if `warm`, to start from."""

    nodes: Nodes
    maps: Maps
    warm: bool


@dataclass(frozen=True)
class GraphProblem:
    source: StoredGraph
    settings: MapSettings
    worker_memory: int
    dense_nodes: int
    earlier: Earlier | None = None

    def guess(self, share: Share, epsilon: float) -> Guess | None:
        if self.earlier is None:
            return None
        pairs = min(self.earlier.maps.spectra, key=lambda each: abs(math.log(each.epsilon / epsilon)))
        psi = partial(Succession(self.source.store, self.earlier.nodes, self.source.nodes).psi, pairs)
        return Guess(pairs.eigenvalues, lambda tile: share.read(psi, share.tiles[tile]))

    def chunk_rows(self, members: int) -> int:
        """A size that gives each member the same number of whole chunks to write."""
        rows = -(-self.source.nodes.count // members)
        chunks = -(-rows * self.settings.components // CHUNK_ENTRIES)
        return -(-rows // chunks)

    def share(self, member: TeamMember, kernel: str | None = None) -> Share:
        nodes = self.source.nodes.count
        chunk_rows = self.chunk_rows(member.size)
        chunks = -(-nodes // chunk_rows)
        bounds = [min(nodes, chunks * rank // member.size * chunk_rows) for rank in range(member.size + 1)]
        return Share(member, self.source, bounds, KERNELS[kernel or self.settings.kernel])

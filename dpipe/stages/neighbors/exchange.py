"""Neighbour lists on their way between the tasks of the neighbours stage.

A shard's lists are written once, as they were found at home. What its nodes found on visits to other shards
is merged into the few rows that it improves, and only those are written again.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dpipe.cluster.run import Run
from dpipe.graph.lists import Nearest
from dpipe.space.points import NO_NODE, Floats, Ints
from dpipe.stages.neighbors.recall import RecallSample
from dpipe.stages.shuffle import Received, Sent, Shuffle
from dpipe.version.situations import Situations
from dpipe_storage.arrays import write_array
from dpipe_storage.mapped import map_chunk
from dpipe_storage.store import fresh_name


@dataclass(frozen=True)
class ShardLists:
    """One shard's final lists."""

    home: str
    improved: str
    leaving: Sent  # the edges into other shards, reversed
    found: int  # of the true neighbours of the sample for recall


@dataclass(frozen=True)
class ListExchange:
    situations: Situations
    scratch: str

    @property
    def halos(self) -> Shuffle:
        return self._shuffle("searching/halos")

    @property
    def visits(self) -> Shuffle:
        return self._shuffle("searching/visits")

    @property
    def edges(self) -> Shuffle:
        return self._shuffle("edges")

    def keep(self, nearest: Nearest, **notes: Floats) -> str:
        """Write the lists that a shard's nodes found at home, and return their name."""
        home = fresh_name("home")
        self._write(home, nodes=nearest.nodes, squared=nearest.squared)
        self._write(f"searching/{home}", firsts=nearest.firsts, **notes)
        return home

    def noted(self, home: str, name: str) -> NDArray[Any]:
        """An array that is kept beside a shard's lists until they are merged."""
        return self._map(f"searching/{home}", name)

    def send_home(self, nodes: Ints, nearest: Nearest) -> Sent:
        return self.visits.send(self._owners(nodes), asked=nodes.astype(np.int32), **vars(nearest))

    def merge(
        self, run: Run, homes: Sequence[str], visits: Sequence[Sent], sample: RecallSample
    ) -> list[ShardLists]:
        jobs = zip(range(len(homes)), homes, self.visits.deliver(run, visits), strict=True)
        merged = run.each("merging visits", partial(self._merge, sample), jobs)
        run.store.remove(f"{self.scratch}/searching")
        return merged

    def read(self, lists: ShardLists) -> tuple[Ints, Floats]:
        """Each node's neighbours, and their squared distances."""
        rows = self._map(lists.improved, "rows")
        nodes, squared = (self._map(lists.home, name).copy() for name in ("nodes", "squared"))
        nodes[rows] = self._map(lists.improved, "nodes")
        squared[rows] = self._map(lists.improved, "squared")
        return nodes, squared

    def _merge(self, sample: RecallSample, job: tuple[int, str, Received]) -> ShardLists:
        shard, home, visits = job
        first = int(self.situations.offsets[shard])
        before = self._map(home, "nodes")
        nearest = Nearest(before.copy(), self._map(home, "squared").copy(), self.noted(home, "firsts").copy())
        for piece in visits.split(len(before)):
            nearest.absorb(piece.gather("asked") - first, gather_lists(piece))
        rows = np.flatnonzero((nearest.nodes != before).any(axis=1))
        improved = fresh_name("improved")
        self._write(improved, rows=rows, nodes=nearest.nodes[rows], squared=nearest.squared[rows])
        return ShardLists(
            home, improved, self._send_leaving(first, nearest), sample.count_found(first, nearest.squared)
        )

    def _send_leaving(self, first: int, nearest: Nearest) -> Sent:
        rows, count = nearest.nodes.shape
        nodes = nearest.nodes.ravel()
        leaving = np.flatnonzero((nodes != NO_NODE) & ((nodes < first) | (nodes >= first + rows)))
        edges = np.column_stack([nodes[leaving], leaving // count + first]).astype(np.int32)
        return self.edges.send(
            self._owners(nodes[leaving]), edges=edges, squared=nearest.squared.ravel()[leaving]
        )

    def _owners(self, nodes: Ints) -> Ints:
        return self.situations.offsets.searchsorted(nodes, "right") - 1

    def _shuffle(self, name: str) -> Shuffle:
        return Shuffle(self.situations.store, f"{self.scratch}/{name}", len(self.situations.nodes.shards))

    def _write(self, folder: str, **arrays: Ints | Floats) -> None:
        for name, values in arrays.items():
            key = f"{self.scratch}/{folder}/{name}"
            write_array(self.situations.store, key, values, ["node", "neighbor"][: values.ndim])

    def _map(self, folder: str, name: str) -> NDArray[Any]:
        return map_chunk(self.situations.store, f"{self.scratch}/{folder}/{name}")


def gather_lists(received: Received) -> Nearest:
    return Nearest(received.gather("nodes"), received.gather("squared"), received.gather("firsts"))

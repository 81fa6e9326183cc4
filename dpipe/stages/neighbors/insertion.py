"""The neighbours stage of a re-fit: an earlier graph, with the nodes that have come and gone.

A node is wanting if it is new or has lost a neighbour. It searches its own shard and, as a halo node, those
around it. Every other node keeps its list, and compares it only with the wanting nodes that come by.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from dpipe.cluster.run import Run
from dpipe.graph import exact
from dpipe.graph.lists import Nearest, columns
from dpipe.space.points import NO_NODE, Ints
from dpipe.stages.neighbors.halo import merge_visits, send_halo
from dpipe.stages.neighbors.nearest import all_candidates, read_nearest, search_everywhere, write_nearest
from dpipe.stages.neighbors.recall import find_truth, measure_recall
from dpipe.stages.neighbors.stage import build_graph, join_graph
from dpipe.stages.node_mapping import Succession
from dpipe.stages.shuffle import Sent, Slice, deliver, gather
from dpipe.version.situations import Situations
from dpipe_storage.arrays import write_array
from dpipe_storage.layout import Graph, Nodes
from dpipe_storage.mapped import map_chunk
from dpipe_storage.store import fresh_name

# Wider than a halo, since here only one of two neighbours travels.
HOSTS = 5
RATIO = 1.5
# Beyond this fall in recall the graph is built afresh.
MOST_RECALL_LOST = 0.01


def grow_graph(run: Run, situations: Situations, nodes: Nodes, earlier: Graph, folder: str) -> Graph:
    """`earlier` is the graph of `nodes`. An exact graph stays exact."""
    count = min(run.settings.neighbors, situations.nodes.count - 1)
    shards = range(len(situations.nodes.shards))
    scratch = f"{folder}/scratch"
    truth = find_truth(run, situations, count)
    insertion = _Insertion(
        situations, Succession(run.store, nodes, situations.nodes), earlier, scratch, count
    )
    kept, halo_nodes = zip(*run.each("finding what has changed", insertion.carry_over, shards), strict=True)
    found = run.each("inserting nodes", insertion.search, zip(shards, kept, deliver(halo_nodes), strict=True))
    sent = run.each(
        "merging visits", partial(merge_visits, situations, scratch, count), enumerate(deliver(found))
    )
    recall = measure_recall(situations, truth, [lists.folder for lists in sent])
    if recall < earlier.recall - MOST_RECALL_LOST:
        run.progress.note(f"Inserting found {recall:.1%} of the neighbours, so the graph is built afresh.")
        return build_graph(run, situations.schema, situations.nodes, folder)
    return join_graph(run, situations, folder, sent, truth, count, is_exact=earlier.exact)


@dataclass(frozen=True)
class _Insertion:
    situations: Situations
    succession: Succession
    earlier: Graph
    scratch: str
    count: int

    def carry_over(self, shard: int) -> tuple[str, Sent]:
        """The folder of a shard's earlier lists in the new numbering, and its wanting nodes' visits."""
        store = self.situations.store
        graph = self.earlier.shards
        origins = self.succession.origins(*self.situations.offsets[shard : shard + 2])
        old = np.flatnonzero(origins != NO_NODE)
        lengths, neighbors = graph.lists(store, "starts", "neighbors").take(origins[old])
        _, squared = graph.lists(store, "starts", "squared_distances").take(origins[old])
        # Beyond its radius a row has only the nodes that chose it, and there may be nearer ones.
        own = squared <= graph.rows(store, "radius").take(origins[old]).repeat(lengths)
        rows = old.repeat(lengths)[own]
        squared = squared[own]
        nodes, keys = self.succession.successors(neighbors[own])
        nearest = Nearest.empty(len(origins), self.count)
        nearest.absorb(rows, Nearest(nodes[:, None], squared[:, None], keys.astype(np.int32)[:, None]))
        wanting = nearest.nodes[:, -1] == NO_NODE
        wanting[rows[nodes == NO_NODE]] = True

        folder = fresh_name(f"{self.scratch}/kept")
        write_nearest(store, folder, nearest)
        write_array(store, f"{folder}/wanting", np.flatnonzero(wanting), ["node"])
        hosts, ratio = (len(self.situations.offsets), np.inf) if self.earlier.exact else (HOSTS, RATIO)
        return folder, send_halo(self.situations, self.scratch, ratio, shard, np.flatnonzero(wanting), hosts)

    def search(self, job: tuple[int, str, list[Slice]]) -> Sent:
        shard, kept, in_halo = job
        situations = self.situations
        store = self.situations.store
        own = situations.nodes_of(shard)
        wanting = map_chunk(store, f"{kept}/wanting")
        halo_nodes = gather(store, in_halo, "halo") if in_halo else own[:0]
        nodes = np.sort(np.append(own, halo_nodes))
        searching = np.append(own[wanting], halo_nodes)
        nearest = Nearest.empty(len(nodes), self.count)
        settled = np.delete(np.arange(len(own)), wanting)
        nearest.absorb(nodes.searchsorted(own[settled]), read_nearest(store, kept)[settled])
        if len(searching):
            nearest.absorb(nodes.searchsorted(searching), self._search_shard(shard, searching, len(wanting)))
            self._offer(searching, shard, nodes.searchsorted(own[settled]), settled, nearest)
        folder = fresh_name(f"{self.scratch}/found")
        write_nearest(store, folder, nearest)
        write_array(store, f"{folder}/asked", nodes, ["node"])
        return Sent(folder, nodes.searchsorted(situations.offsets))

    def _search_shard(self, shard: int, nodes: Ints, at_home: int) -> Nearest:
        """The first `at_home` of the nodes are the shard's own."""
        candidates = all_candidates(self.situations, shard)
        if len(candidates.nodes) <= self.count:  # too few to fill a list
            return search_everywhere(self.situations, nodes, self.count)
        found = exact.search_one(self.situations.take(nodes), nodes, self.count + 1, candidates)
        found.nodes[:at_home, 0] = NO_NODE
        return found

    def _offer(self, offered: Ints, shard: int, places: Ints, rows: Ints, nearest: Nearest) -> None:
        """Improve these places of `nearest`, which are those rows of the shard."""
        situations = self.situations
        ones = np.ones(len(rows), np.int32)
        tree = exact.Candidates(
            situations.take(offered), offered, situations.node_keys.take(offered), np.ones_like(offered)
        ).tree
        # Starting from a full list, the search rules out most of the tree at once.
        lists = nearest[places]
        tree.search(
            columns(situations.shard(shard)[rows])[0], NO_NODE * ones, ones, np.arange(len(rows)), lists
        )
        nearest.absorb(places, lists)

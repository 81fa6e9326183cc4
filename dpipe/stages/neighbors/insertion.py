"""The neighbours stage of a re-fit, which updates an earlier graph for the nodes that have come and gone.

A node's list is incomplete if the node is new or has lost a neighbour. Such a node searches its own shard
and, as a halo node, the nearby ones. Every other node keeps its list, and compares it only with those nodes.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from dpipe.cluster.run import Run
from dpipe.graph import exact
from dpipe.graph.lists import Nearest, columns
from dpipe.space.points import NO_NODE, Ints
from dpipe.stages.neighbors.halo import merge_visits, send_found, send_halo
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

# These are wider than in a full fit, because here only one node of a pair joins the other's shard.
HOSTS = 5
RATIO = 1.5
# Beyond this fall in recall the graph is built afresh.
MOST_RECALL_LOST = 0.01


def grow_graph(
    run: Run, neighbors: int, situations: Situations, nodes: Nodes, earlier: Graph, folder: str
) -> Graph:
    """Update `earlier`, which is the graph of `nodes`. An exact graph stays exact."""
    count = min(neighbors, situations.nodes.count - 1)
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
        run.progress.note(f"The updated graph has only {recall:.1%} of the neighbours, so it is rebuilt.")
        return build_graph(run, neighbors, situations.schema, situations.nodes, folder)
    return join_graph(run, situations, folder, sent, truth, count, is_exact=earlier.exact)


@dataclass(frozen=True)
class _Insertion:
    situations: Situations
    succession: Succession
    earlier: Graph
    scratch: str
    count: int

    def carry_over(self, shard: int) -> tuple[str, Sent]:
        """Renumber a shard's earlier lists, and send the nodes with incomplete ones to nearby halos."""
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
        incomplete = nearest.nodes[:, -1] == NO_NODE
        incomplete[rows[nodes == NO_NODE]] = True

        folder = fresh_name(f"{self.scratch}/kept")
        write_nearest(store, folder, nearest)
        searching = np.flatnonzero(incomplete)
        write_array(store, f"{folder}/wanting", searching, ["node"])
        hosts, ratio = (len(self.situations.offsets), np.inf) if self.earlier.exact else (HOSTS, RATIO)
        return folder, send_halo(self.situations, self.scratch, ratio, shard, searching, hosts)

    def search(self, job: tuple[int, str, list[Slice]]) -> Sent:
        shard, kept, in_halo = job
        situations = self.situations
        store = self.situations.store
        own = situations.nodes_of(shard)
        incomplete = map_chunk(store, f"{kept}/wanting")
        halo_nodes = gather(store, in_halo, "halo") if in_halo else own[:0]
        nodes = np.sort(np.append(own, halo_nodes))
        searching = np.append(own[incomplete], halo_nodes)
        nearest = Nearest.empty(len(nodes), self.count)
        settled = np.delete(np.arange(len(own)), incomplete)
        nearest.absorb(nodes.searchsorted(own[settled]), read_nearest(store, kept)[settled])
        if len(searching):
            found = self._search_shard(shard, searching, len(incomplete))
            nearest.absorb(nodes.searchsorted(searching), found)
            self._offer(searching, shard, nodes.searchsorted(own[settled]), settled, nearest)
        return send_found(situations, self.scratch, nodes, nearest)

    def _search_shard(self, shard: int, nodes: Ints, at_home: int) -> Nearest:
        """Search a shard for the neighbours of `nodes`, of which the first `at_home` belong to that shard."""
        candidates = all_candidates(self.situations, shard)
        if len(candidates.nodes) <= self.count:  # too few to fill a list
            return search_everywhere(self.situations, nodes, self.count)
        found = exact.search_one(self.situations.take(nodes), nodes, self.count + 1, candidates)
        found.nodes[:at_home, 0] = NO_NODE
        return found

    def _offer(self, offered: Ints, shard: int, places: Ints, rows: Ints, nearest: Nearest) -> None:
        """Merge the `offered` nodes into the lists of a shard's `rows`, at `places` in `nearest`."""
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

"""The neighbours stage of a re-fit, which updates an earlier graph for the nodes that have come and gone.

A node's list is incomplete if the node is new or has lost a neighbour. Such a node searches its own shard
and then the nearby ones. On its way it is offered to every other node whose list reaches as far.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from dpipe.cluster.run import Run
from dpipe.graph.exact import Candidates, without_itself
from dpipe.graph.lists import Nearest
from dpipe.graph.symmetric import copy_lists
from dpipe.graph.tree import Queries
from dpipe.space.points import NO_NODE, Floats, Ints
from dpipe.stages.neighbors.halo import merge_visits, send_found, send_halo
from dpipe.stages.neighbors.nearest import NEAREST_ARRAYS, all_candidates, search_everywhere, write_nearest
from dpipe.stages.neighbors.reach import try_tree
from dpipe.stages.neighbors.recall import find_truth, measure_recall
from dpipe.stages.neighbors.stage import build_graph, join_graph
from dpipe.stages.node_mapping import Succession
from dpipe.stages.shuffle import Sent, Slice, deliver, gather
from dpipe.version.situations import Situations
from dpipe_storage.arrays import write_array
from dpipe_storage.layout import Graph, Nodes
from dpipe_storage.mapped import locate, map_chunk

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
    reach = 1.0 if earlier.exact else try_tree(run, situations, count).reach
    insertion = _Insertion(
        situations, Succession(run.store, nodes, situations.nodes), earlier, scratch, count, reach
    )
    kept, halo_nodes = zip(*run.each("inserting nodes", insertion.at_home, shards), strict=True)
    visits = run.each("visiting shards", insertion.visit, zip(shards, kept, deliver(halo_nodes), strict=True))
    found = [*kept, *(each for visit in visits for each in visit)]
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
    reach: float

    def at_home(self, shard: int) -> tuple[Sent, Sent]:
        """Complete a shard's lists from that shard alone, and send the nodes that searched to nearby ones."""
        situations = self.situations
        store = situations.store
        nodes = situations.nodes_of(shard)
        nearest = self._carried_over(shard)
        searching = np.flatnonzero(nearest.nodes[:, -1] == NO_NODE)
        radii = nearest.squared[:, -1].copy()
        radii[searching] = -1
        if len(searching):
            found = Nearest.empty(len(searching), self.count + 1)
            nearest.absorb(*self._search(all_candidates(situations, shard), nodes[searching], found, radii))
            nearest.absorb(searching, without_itself(found))
            if len(nodes) <= self.count:  # too few to fill a list
                nearest.absorb(searching, search_everywhere(situations, nodes[searching], self.count))
        kept = send_found(situations, self.scratch, nodes, nearest)
        write_array(store, f"{kept.folder}/radii", radii, ["node"])

        hosts, ratio = (len(situations.offsets), np.inf) if self.earlier.exact else (HOSTS, RATIO)
        halo = send_halo(situations, self.scratch, ratio, shard, searching, hosts)
        write_nearest(store, halo.folder, nearest[map_chunk(store, f"{halo.folder}/halo") - nodes[0]])
        return kept, halo

    def visit(self, job: tuple[int, Sent, list[Slice]]) -> list[Sent]:
        """Other shards' nodes search this one. Their lists from home rule out most of it at once."""
        shard, kept, in_halo = job
        if not in_halo:
            return []
        situations = self.situations
        store = situations.store
        visitors = gather(store, in_halo, "halo")
        nearest = Nearest(*(gather(store, in_halo, name) for name in NEAREST_ARRAYS))
        radii = map_chunk(store, f"{kept.folder}/radii")
        rows, offers = self._search(all_candidates(situations, shard), visitors, nearest, radii)
        return [
            send_found(situations, self.scratch, visitors, nearest),
            send_found(situations, self.scratch, rows + situations.offsets[shard], offers),
        ]

    def _search(
        self, shard: Candidates, nodes: Ints, nearest: Nearest, radii: Floats
    ) -> tuple[Ints, Nearest]:
        """Improve the nodes' lists, and return their offers to the shard's rows."""
        queries = Queries.of(self.situations.take(nodes), nodes)
        keys = self.situations.node_keys.take(nodes)
        return shard.tree.search_both_ways(queries, keys, nearest, radii, self.reach).flattened()

    def _carried_over(self, shard: int) -> Nearest:
        """A shard's earlier lists, renumbered. That of a new node, or one that lost a neighbour, is empty."""
        store = self.situations.store
        graph = self.earlier.shards
        origins = self.succession.origins(*self.situations.offsets[shard : shard + 2])
        old = np.flatnonzero(origins != NO_NODE)
        nearest = Nearest.empty(len(origins), self.count)
        # Unless the layout has started afresh, they all come from one shard.
        for source, places, rows in locate(np.array(graph.offsets), origins[old]):
            starts, neighbors, squared, radii = (
                graph.rows(store, name).chunk(source)
                for name in ("starts", "neighbors", "squared_distances", "radius")
            )
            nodes, keys = self.succession.successors_around(source, neighbors)
            copy_lists((starts, nodes, squared), keys, radii, rows, nearest, old[places])
        return nearest

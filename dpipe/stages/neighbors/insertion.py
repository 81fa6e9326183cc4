"""The neighbours stage of a re-fit, which updates an earlier graph for the nodes that have come and gone.

A node's list is incomplete if the node is new or has lost a neighbour. Such a node searches its own shard
and then the nearby ones. On its way it is offered to every other node whose list reaches as far.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from dpipe.cluster.run import Run
from dpipe.graph.exact import without_itself
from dpipe.graph.lists import Nearest
from dpipe.graph.symmetric import copy_lists
from dpipe.graph.tree import Queries
from dpipe.space.points import NO_NODE
from dpipe.stages.neighbors.exchange import ListExchange, gather_lists
from dpipe.stages.neighbors.halo import find_hosts
from dpipe.stages.neighbors.nearest import all_candidates, search_everywhere
from dpipe.stages.neighbors.reach import try_tree
from dpipe.stages.neighbors.recall import Finds, RecallSample, SampleSearch
from dpipe.stages.neighbors.stage import build_graph, join_graph
from dpipe.stages.node_mapping import Succession
from dpipe.stages.shuffle import Received, Sent
from dpipe.version.situations import Situations
from dpipe_storage.layout import Graph, Nodes
from dpipe_storage.mapped import locate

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
    exchange = ListExchange(situations, f"{folder}/scratch")
    search = SampleSearch.draw(run, situations, count)
    reach = 1.0 if earlier.exact else try_tree(run, situations, count).reach
    insertion = _Insertion(exchange, Succession(run.store, nodes, situations.nodes), earlier, count, reach)
    homes, sent, finds = zip(
        *run.each("inserting nodes", partial(insertion.at_home, search), shards), strict=True
    )
    sample = RecallSample.of(search.combine(finds), count)
    jobs = zip(shards, homes, exchange.halos.deliver(run, sent), strict=True)
    visits = run.each("visiting shards", insertion.visit, [job for job in jobs if job[-1]])
    lists = exchange.merge(run, homes, visits, sample)
    recall = sample.recall(each.found for each in lists)
    if recall < earlier.recall - MOST_RECALL_LOST:
        run.progress.note(f"The updated graph has only {recall:.1%} of the neighbours, so it is rebuilt.")
        run.store.remove(exchange.scratch)
        return build_graph(run, neighbors, situations.schema, situations.nodes, folder)
    return join_graph(run, exchange, folder, lists, sample, is_exact=earlier.exact)


@dataclass(frozen=True)
class _Insertion:
    exchange: ListExchange
    succession: Succession
    earlier: Graph
    count: int
    reach: float

    @property
    def situations(self) -> Situations:
        return self.exchange.situations

    def at_home(self, sample: SampleSearch, shard: int) -> tuple[str, Sent, Finds]:
        """Complete a shard's lists from that shard alone, and send the nodes that searched to nearby ones.

        The sample for recall searches here too, while the shard's tree is built.
        """
        situations = self.situations
        candidates = all_candidates(situations, shard)
        nodes = candidates.nodes
        nearest = self._carried_over(shard)
        searching = np.flatnonzero(nearest.nodes[:, -1] == NO_NODE)
        radii = nearest.squared[:, -1].copy()
        radii[searching] = -1
        points = candidates.points[searching]
        queries = Queries.of(points, nodes[searching])
        keys = candidates.firsts[searching]
        if len(searching):
            found = Nearest.empty(len(searching), self.count + 1)
            offers = candidates.tree.search_both_ways(queries, keys, found, radii, self.reach)
            nearest.absorb(np.arange(len(nodes)), offers)
            nearest.absorb(searching, without_itself(found))
            if len(nodes) <= self.count:  # too few to fill a list
                nearest.absorb(searching, search_everywhere(situations, nodes[searching], self.count))

        count, ratio = (len(situations.offsets), np.inf) if self.earlier.exact else (HOSTS, RATIO)
        rows, hosts, _ = find_hosts(situations, shard, points, ratio, count)
        sent = self.exchange.halos.send(
            hosts,
            halo=queries.own[rows],
            matrix=queries.matrix[rows],
            keys=keys[rows],
            **vars(nearest[searching[rows]]),
        )
        return self.exchange.keep(nearest, radii=radii), sent, sample.search(candidates)

    def visit(self, job: tuple[int, str, Received]) -> Sent:
        """Other shards' nodes search this one. Their lists from home rule out most of it at once."""
        shard, home, halo = job
        candidates = all_candidates(self.situations, shard)
        visitors = halo.gather("halo")
        queries = Queries(halo.gather("matrix"), visitors, np.ones_like(visitors))
        nearest = gather_lists(halo)
        radii = self.exchange.noted(home, "radii")
        offers = candidates.tree.search_both_ways(queries, halo.gather("keys"), nearest, radii, self.reach)
        offered = np.flatnonzero(offers.nodes[:, 0] != NO_NODE)
        return self.exchange.send_home(
            np.append(visitors, candidates.nodes[offered]), Nearest.join([nearest, offers[offered]])
        )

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

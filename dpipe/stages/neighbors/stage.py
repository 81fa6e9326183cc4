"""The neighbours stage: find each node's nearest neighbours, and then make the graph symmetric."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from dpipe.cluster.plan import searches_exactly
from dpipe.cluster.run import Run
from dpipe.graph.symmetric import join_rows
from dpipe.space.hashing import uniform
from dpipe.space.points import Floats
from dpipe.space.schema import Schema
from dpipe.stages.neighbors.exchange import ListExchange, ShardLists
from dpipe.stages.neighbors.halo import search_with_halo
from dpipe.stages.neighbors.nearest import search_everywhere
from dpipe.stages.neighbors.recall import RecallSample, find_truth
from dpipe.stages.shuffle import Received
from dpipe.version.situations import Situations
from dpipe_storage.arrays import write_array
from dpipe_storage.layout import Graph, Nodes, Shards
from dpipe_storage.store import fresh_name

# Below this recall the search is redone exactly, if nodes² × features is within some minutes' work.
LEAST_RECALL = 0.98
RESCUE_WORK = 4e13
DISTANCE_SAMPLE_NODES = 100_000


def build_graph(run: Run, neighbors: int, schema: Schema, nodes: Nodes, folder: str) -> Graph:
    situations = Situations(run.store, schema, nodes)
    exchange = ListExchange(situations, f"{folder}/scratch")
    count = min(neighbors, nodes.count - 1)
    truth = find_truth(run, situations, count)
    sample = RecallSample.of(truth, count)
    if not searches_exactly(nodes.count, schema.width):
        lists = exchange.merge(run, *search_with_halo(run, exchange, count, truth), sample)
        found = sample.recall(each.found for each in lists)
        if found >= LEAST_RECALL or nodes.count**2 * schema.width > RESCUE_WORK:
            return join_graph(run, exchange, folder, lists, sample, is_exact=False)
        run.progress.note(f"The quick search found {found:.0%} of the neighbours, so an exact one follows.")
        run.store.remove(exchange.scratch)
    homes = run.each("searching exactly", partial(_search_exactly, exchange, count), range(len(nodes.shards)))
    return join_graph(run, exchange, folder, exchange.merge(run, homes, [], sample), sample, is_exact=True)


def join_graph(
    run: Run,
    exchange: ListExchange,
    folder: str,
    lists: Sequence[ShardLists],
    sample: RecallSample,
    *,
    is_exact: bool,
) -> Graph:
    """Build the symmetric graph from each shard's final neighbour lists."""
    nodes = exchange.situations.nodes
    incoming = exchange.edges.deliver(run, [each.leaving for each in lists])
    jobs = zip(range(len(lists)), lists, incoming, strict=True)
    written = run.each("joining the graph", partial(_write_rows, exchange, folder), jobs)
    run.store.remove(exchange.scratch)

    folders, edges, samples = zip(*written, strict=True)
    first, last = np.sqrt(np.concatenate(samples), dtype=np.float64).T
    return Graph(
        Shards(folders, nodes.shards.offsets),
        neighbors=sample.count,
        edges=sum(edges),
        exact=is_exact,
        recall=sample.recall(each.found for each in lists),
        reach=float(np.quantile(last, 0.9)),
        spacing=float(np.median(first)),
    )


def _search_exactly(exchange: ListExchange, count: int, shard: int) -> str:
    situations = exchange.situations
    return exchange.keep(search_everywhere(situations, situations.nodes_of(shard), count))


def _write_rows(
    exchange: ListExchange, folder: str, job: tuple[int, ShardLists, Received]
) -> tuple[str, int, Floats]:
    """Write one shard's CSR rows, which hold each node's own neighbours and the nodes that chose it."""
    shard, lists, incoming = job
    situations = exchange.situations
    store = situations.store
    nodes, squared = exchange.read(lists)
    edges = incoming.gather("edges") if incoming else np.empty((0, 2), np.int32)
    lengths = incoming.gather("squared") if incoming else np.empty(0, np.float32)
    starts, neighbors, distances = join_rows(nodes, squared, int(situations.offsets[shard]), edges, lengths)

    ends = _first_and_last(squared)
    folder = fresh_name(f"{folder}/shard")
    write_array(store, f"{folder}/starts", starts, ["node_edge"])
    write_array(store, f"{folder}/neighbors", neighbors, ["edge"])
    write_array(store, f"{folder}/squared_distances", distances, ["edge"])
    write_array(store, f"{folder}/radius", ends[:, 1], ["node"])
    sampled = uniform(situations.node_keys.chunk(shard)) < DISTANCE_SAMPLE_NODES / situations.nodes.count
    return folder, len(neighbors), ends[sampled]


def _first_and_last(squared: Floats) -> Floats:
    ends = squared[:, [0, -1]]
    short = np.isinf(ends[:, 1])
    listed = np.nan_to_num(squared[short], posinf=0)
    ends[short] = np.column_stack([listed[:, 0], listed.max(axis=1)])
    return ends

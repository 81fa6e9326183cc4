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
from dpipe.stages.neighbors.halo import search_with_halo
from dpipe.stages.neighbors.nearest import search_everywhere, send_edges
from dpipe.stages.neighbors.recall import ExactSample, find_truth, measure_recall
from dpipe.stages.shuffle import Sent, Slice, deliver, gather
from dpipe.version.situations import Situations
from dpipe_storage.arrays import write_array
from dpipe_storage.layout import Graph, Nodes, Shards
from dpipe_storage.mapped import map_chunk
from dpipe_storage.store import fresh_name

# Below this recall the search is redone exactly, if nodes² × features is within some minutes' work.
LEAST_RECALL = 0.98
RESCUE_WORK = 4e13
DISTANCE_SAMPLE_NODES = 100_000


def build_graph(run: Run, neighbors: int, schema: Schema, nodes: Nodes, folder: str) -> Graph:
    situations = Situations(run.store, schema, nodes)
    scratch = f"{folder}/scratch"
    count = min(neighbors, nodes.count - 1)
    shards = range(len(nodes.shards))
    truth = find_truth(run, situations, count)
    features = situations.schema.width
    is_exact = searches_exactly(nodes.count, features)
    if not is_exact:
        sent = search_with_halo(run, situations, scratch, count, truth)
        found = measure_recall(situations, truth, [s.folder for s in sent])
        is_exact = found < LEAST_RECALL and nodes.count**2 * features <= RESCUE_WORK
        if is_exact:
            run.progress.note(
                f"The quick search found {found:.0%} of the neighbours, so an exact one follows."
            )
    if is_exact:
        sent = run.each("searching exactly", partial(_search_exactly, situations, scratch, count), shards)
    return join_graph(run, situations, folder, sent, truth, count, is_exact=is_exact)


def join_graph(
    run: Run,
    situations: Situations,
    folder: str,
    sent: Sequence[Sent],
    truth: ExactSample,
    count: int,
    *,
    is_exact: bool,
) -> Graph:
    """Build the symmetric graph from each shard's final neighbour lists."""
    nodes = situations.nodes
    incoming = deliver(sent)
    shards = range(len(nodes.shards))
    task = partial(_write_rows, situations, folder)
    written = run.each("joining the graph", task, [(s, sent[s].folder, incoming[s]) for s in shards])
    recall = measure_recall(situations, truth, [s.folder for s in sent])
    run.store.remove(f"{folder}/scratch")

    folders, edges, samples = zip(*written, strict=True)
    first, last = np.sqrt(np.concatenate(samples), dtype=np.float64).T
    return Graph(
        Shards(folders, nodes.shards.offsets),
        neighbors=count,
        edges=sum(edges),
        exact=is_exact,
        recall=recall,
        reach=float(np.quantile(last, 0.9)),
        spacing=float(np.median(first)),
    )


def _search_exactly(situations: Situations, scratch: str, count: int, shard: int) -> Sent:
    return send_edges(
        situations, scratch, shard, search_everywhere(situations, situations.nodes_of(shard), count)
    )


def _write_rows(
    situations: Situations, folder: str, job: tuple[int, str, list[Slice]]
) -> tuple[str, int, Floats]:
    """Write one shard's CSR rows, which hold each node's own neighbours and the nodes that chose it."""
    shard, source, incoming = job
    store = situations.store
    nodes, squared = (map_chunk(store, f"{source}/{name}") for name in ("nodes", "squared"))
    # With nothing incoming, an empty slice still gives the arrays their shape.
    edges = (gather(store, incoming or [(source, 0, 0)], name) for name in ("edges", "edge_squared"))
    starts, neighbors, distances = join_rows(nodes, squared, int(situations.offsets[shard]), *edges)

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

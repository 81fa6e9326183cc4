"""A test graph, written as the earlier stages would leave it."""

from itertools import pairwise

import numpy as np

from dpipe_storage.arrays import write_array
from dpipe_storage.layout import Graph, Nodes, Shards


def write_graph(store, sample, shards=1, folder="input"):
    """Shards are uneven, and the first of several has 3 nodes."""
    count = len(sample)
    offsets = (
        0,
        *(3 + int((count - 3) * (shard / (shards - 1)) ** 1.3) for shard in range(shards - 1)),
        count,
    )
    layout = Shards(tuple(f"{folder}/shard={shard}" for shard in range(shards)), offsets)
    for key, (start, stop) in zip(layout.folders, pairwise(offsets), strict=True):
        edges = sample.edges(start, stop)
        write_array(store, f"{key}/starts", edges.starts, ["cut"])
        write_array(store, f"{key}/neighbors", edges.columns, ["edge"])
        write_array(store, f"{key}/squared_distances", edges.values, ["edge"])
        write_array(store, f"{key}/multiplicity", sample.multiplicity(start, stop), ["node"])
        write_array(store, f"{key}/first", sample.identity(start, stop), ["node"])
    experiences = np.random.default_rng(0).permutation(np.arange(count, dtype=np.int32).repeat(sample.copies))
    write_array(store, f"{folder}/node", experiences, ["experience"], chunk_rows=1 << 16)
    nodes = Nodes(
        folder=folder,
        shards=layout,
        experiences=len(experiences),
        labelled=(0,),
        electorates=((0,),),
        word_costs=None,
    )
    graph = Graph(
        shards=layout,
        neighbors=15,
        edges=sample.squared.nnz,
        exact=True,
        recall=1.0,
        reach=sample.reach,
        spacing=sample.reach,
    )
    return nodes, graph

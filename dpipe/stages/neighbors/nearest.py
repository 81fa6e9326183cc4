"""Searching the stored shards exactly."""

from functools import partial

import numpy as np

from dpipe.graph.exact import Candidates, search, without_itself
from dpipe.graph.lists import Nearest
from dpipe.graph.tree import Queries
from dpipe.space.points import Ints
from dpipe.version.situations import Situations


def all_candidates(situations: Situations, shard: int) -> Candidates:
    nodes = situations.nodes_of(shard)
    return Candidates(situations.shard(shard), nodes, situations.node_keys.chunk(shard), np.ones_like(nodes))


def search_everywhere(situations: Situations, nodes: Ints, count: int) -> Nearest:
    """Find the exact nearest neighbours of these nodes among all the shards."""
    load = partial(all_candidates, situations)
    [nearest] = search(Queries.of(situations.take(nodes), nodes), count + 1, situations.offsets, load)
    return without_itself(nearest)

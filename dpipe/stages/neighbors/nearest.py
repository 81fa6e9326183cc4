"""Neighbour lists on their way between the tasks of the neighbours stage."""

from functools import partial

import numpy as np

from dpipe.graph.exact import Candidates, search, without_itself
from dpipe.graph.lists import Nearest
from dpipe.graph.tree import Queries
from dpipe.space.points import NO_NODE, Ints
from dpipe.stages.shuffle import Sent
from dpipe.version.situations import Situations
from dpipe_storage.arrays import write_array
from dpipe_storage.mapped import map_chunk
from dpipe_storage.store import Store, fresh_name

NEAREST_ARRAYS = ("nodes", "squared", "firsts")


def all_candidates(situations: Situations, shard: int) -> Candidates:
    nodes = situations.nodes_of(shard)
    return Candidates(situations.shard(shard), nodes, situations.node_keys.chunk(shard), np.ones_like(nodes))


def search_everywhere(situations: Situations, nodes: Ints, count: int) -> Nearest:
    """Find the exact nearest neighbours of these nodes among all the shards."""
    load = partial(all_candidates, situations)
    [nearest] = search(Queries.of(situations.take(nodes), nodes), count + 1, situations.offsets, load)
    return without_itself(nearest)


def write_nearest(store: Store, folder: str, nearest: Nearest) -> None:
    for name in NEAREST_ARRAYS:
        write_array(store, f"{folder}/{name}", getattr(nearest, name), ["node", "neighbor"])


def read_nearest(store: Store, folder: str) -> Nearest:
    return Nearest(*(map_chunk(store, f"{folder}/{name}") for name in NEAREST_ARRAYS))


def send_edges(situations: Situations, scratch: str, shard: int, nearest: Nearest) -> Sent:
    """Write a shard's final lists, and their edges into other shards, reversed and sorted by that shard."""
    store = situations.store
    folder = fresh_name(f"{scratch}/lists")
    write_array(store, f"{folder}/nodes", nearest.nodes, ["node", "neighbor"])
    write_array(store, f"{folder}/squared", nearest.squared, ["node", "neighbor"])
    first, last = situations.offsets[shard : shard + 2].tolist()
    nodes = nearest.nodes.ravel()
    leaving = np.flatnonzero((nodes != NO_NODE) & ((nodes < first) | (nodes >= last)))
    edges = np.column_stack([nodes[leaving], leaving // nearest.nodes.shape[1] + first])
    owners = situations.offsets.searchsorted(edges[:, 0], "right") - 1
    order = owners.astype(np.min_scalar_type(len(situations.offsets))).argsort(kind="stable")
    write_array(store, f"{folder}/edges", edges.astype(np.int32)[order], ["edge", "end"])
    write_array(store, f"{folder}/edge_squared", nearest.squared.ravel()[leaving[order]], ["edge"])
    return Sent(folder, owners[order].searchsorted(np.arange(len(situations.offsets))))

"""Exact nearest neighbours of stored nodes, across shards, with few shards in memory at a time."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from dpipe.graph.lists import Nearest, columns
from dpipe.graph.tree import BOUND_MARGIN, BoxTree
from dpipe.space.points import Floats, Ints, Points

# The minimum and the maximum of each numeric column.
Box = tuple[Floats, Floats]


@dataclass(frozen=True)
class Candidates:
    """The nodes of one shard that may be found. A query finds only those that share a tag bit with it."""

    points: Points
    nodes: Ints
    firsts: Ints
    tags: Ints

    @cached_property
    def tree(self) -> BoxTree:
        return BoxTree(self.points, self.nodes, self.firsts, self.tags)


def search(
    queries: Points,
    own: Ints,
    tags: Ints,
    count: int,
    offsets: Ints,
    load: Callable[[int], Candidates],
    box: Callable[[int], Box] | None = None,
) -> Nearest:
    """Find each query's `count` nearest nodes. Its `own` node comes first if that is a candidate.

    A shard is not loaded if its `box` is too far from every query.
    """
    nearest = Nearest.empty(len(queries), count)
    asked = (columns(queries)[0], np.array(own, np.int32), np.array(tags, np.int32))
    homes = offsets.searchsorted(own, "right") - 1
    load = lru_cache(maxsize=2)(load)
    # A query's own shard goes first: it gives a bound that rules out most of the others.
    visited = np.unique(homes).tolist()
    extent = box_of(queries.numbers)
    for shard in visited:
        if len(load(shard).nodes):
            load(shard).tree.search(*asked, np.flatnonzero(homes == shard), nearest)
    for shard in reversed(range(len(offsets) - 1)):
        rows = np.flatnonzero(homes != shard)
        if box is not None and shard not in visited and not _comes_near(queries, extent, nearest, box(shard)):
            continue
        if len(rows) and len(load(shard).nodes):
            load(shard).tree.search(*asked, rows, nearest)
    return nearest


def box_of(numbers: Floats) -> Box:
    return numbers.min(axis=0), numbers.max(axis=0)


def _comes_near(queries: Points, extent: Box, nearest: Nearest, box: Box) -> bool:
    worst = nearest.squared[:, -1].clip(min=0) / BOUND_MARGIN
    apart = np.maximum(box[0] - extent[1], extent[0] - box[1]).clip(min=0)
    if apart @ apart > worst.max():
        return False
    gaps = queries.numbers - queries.numbers.clip(*box)
    return bool((np.einsum("ij,ij->i", gaps, gaps) <= worst).any())


def search_one(queries: Points, own: Ints, count: int, candidates: Candidates) -> Nearest:
    """Do the same as `search` within one shard, which need not be the queries' own."""
    nearest = Nearest.empty(len(queries), count)
    rows = np.arange(len(queries))
    candidates.tree.search(
        columns(queries)[0], np.array(own, np.int32), np.ones_like(rows, np.int32), rows, nearest
    )
    return nearest


def without_itself(nearest: Nearest) -> Nearest:
    return Nearest(nearest.nodes[:, 1:], nearest.squared[:, 1:], nearest.firsts[:, 1:])

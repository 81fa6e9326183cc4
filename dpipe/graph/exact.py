"""Exact nearest neighbours of stored nodes, across shards, with few shards in memory at a time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import pairwise

import numpy as np

from dpipe.graph.lists import Nearest
from dpipe.graph.tree import BoxTree, Queries
from dpipe.space.points import NO_NODE, Floats, Ints, Points

# The minimum and the maximum of each numeric column.
Box = tuple[Floats, Floats]
# A shard's bound is summed in another order than a distance, so it may round above it.
BOUND_MARGIN = np.float32(1 - 1e-4)


@dataclass(frozen=True)
class Candidates:
    """The nodes of one shard that may be found. A query finds only those that share a tag bit with it."""

    points: Points
    nodes: Ints
    firsts: Ints
    tags: Ints
    # A typical one of the scales at which they will be searched.
    scale: Floats | None = None

    @cached_property
    def tree(self) -> BoxTree:
        return BoxTree(self.points, self.nodes, self.firsts, self.tags, self.scale)


def search(
    queries: Queries,
    count: int,
    offsets: Ints,
    load: Callable[[int], Candidates],
    box: Callable[[int], Box] | None = None,
    scales: Sequence[Floats | None] = (None,),
) -> list[Nearest]:
    """Find each query's `count` nearest nodes at each scale of the columns. Its own node comes first.

    A shard is not loaded if its `box` is too far from every query.
    """
    found = [Nearest.empty(len(queries.own), count) for _ in scales]
    homes = offsets.searchsorted(queries.own, "right") - 1
    load = lru_cache(maxsize=2)(load)

    def visit(shard: int, rows: Ints) -> None:
        if len(rows) and len(load(shard).nodes):
            for scale, nearest in zip(scales, found, strict=True):
                load(shard).tree.search(queries, rows, nearest, scale)

    # A query's own shard goes first: it gives a bound that rules out most of the others.
    visited = np.unique(homes).tolist()
    for shard in visited:
        if len(load(shard).nodes):
            _search_first(load(shard).tree, queries, np.flatnonzero(homes == shard), scales, found)
    extent = box_of(queries.matrix)
    for shard in reversed(range(len(offsets) - 1)):
        if (
            box is None
            or shard in visited
            or any(
                _comes_near(queries, extent, box(shard), *pair) for pair in zip(scales, found, strict=True)
            )
        ):
            visit(shard, np.flatnonzero(homes != shard))
    return found


def _search_first(
    tree: BoxTree, queries: Queries, rows: Ints, scales: Sequence[Floats | None], found: Sequence[Nearest]
) -> None:
    """Fill empty lists. Where no column grows from one scale to the next, one list bounds the next."""
    tree.search(queries, rows, found[0], scales[0])
    for (wider, earlier), (scale, nearest) in pairwise(zip(scales, found, strict=True)):
        left = rows
        if wider is not None and scale is not None and (scale <= wider).all():
            nearest.squared[rows, -1] = earlier.squared[rows, -1] / BOUND_MARGIN
            tree.search(queries, rows, nearest, scale)
            # Between nearly equal points, rounding may exceed the margin.
            left = rows[(nearest.nodes[rows, -1] == NO_NODE) & np.isfinite(nearest.squared[rows, -1])]
            nearest.nodes[left] = NO_NODE
            nearest.squared[left] = np.inf
        tree.search(queries, left, nearest, scale)


def box_of(numbers: Floats) -> Box:
    return numbers.min(axis=0), numbers.max(axis=0)


def _comes_near(queries: Queries, extent: Box, box: Box, scale: Floats | None, nearest: Nearest) -> bool:
    factors = np.ones(len(box[0]), np.float32) if scale is None else scale
    low, high, least, most = (corner[: len(factors)] * factors for corner in (*box, *extent))
    worst = nearest.squared[:, -1].clip(min=0) / BOUND_MARGIN
    apart = np.maximum(low - most, least - high).clip(min=0)
    if apart @ apart > worst.max():
        return False
    numbers = queries.matrix[:, : len(factors)] * factors
    gaps = numbers - numbers.clip(low, high)
    return bool((np.einsum("ij,ij->i", gaps, gaps) <= worst).any())


def search_one(queries: Queries, count: int, candidates: Candidates, reach: float = 1.0) -> Nearest:
    """Search one shard, which need not be the queries' own."""
    nearest = Nearest.empty(len(queries.own), count)
    candidates.tree.search(queries, np.arange(len(queries.own)), nearest, reach=reach)
    return nearest


def without_itself(nearest: Nearest) -> Nearest:
    return Nearest(nearest.nodes[:, 1:], nearest.squared[:, 1:], nearest.firsts[:, 1:])

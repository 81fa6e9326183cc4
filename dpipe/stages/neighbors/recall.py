"""Exact neighbours of a sample of nodes: to size the halo and a query's search, and to measure recall."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from dpipe.cluster.run import Run
from dpipe.graph.exact import BOUND_MARGIN, Candidates
from dpipe.graph.lists import Nearest, squared_as_listed
from dpipe.graph.tree import Queries
from dpipe.space.points import NO_NODE, Floats, Ints
from dpipe.stages.neighbors.nearest import all_candidates
from dpipe.version.situations import Situations

# Recall is measured on other nodes than those that size the halo.
RECALL_NODES = 400
HALO_NODES = 200
# A query should find this share of its QUERY_NEIGHBORS nearest.
QUERY_RECALL = 0.99
QUERY_NEIGHBORS = 20
# Up to this many nodes, a query compares with all of them and is exact.
FULL_SCAN_NODES = 32_768

# Those of a sample's rows that found anything in one shard, and their lists.
Finds = tuple[Ints, Nearest]


@dataclass(frozen=True)
class ExactSample:
    """A random sample of nodes, with the exact nearest neighbours of each."""

    nodes: Ints
    neighbors: Ints
    squared: Floats


@dataclass(frozen=True)
class RecallSample:
    """Nodes, and how far each one's `count` true neighbours reach. So any tied node counts as right."""

    nodes: Ints
    radii: Floats  # squared
    count: int

    @classmethod
    def of(cls, truth: ExactSample, count: int) -> Self:
        return cls(truth.nodes[-RECALL_NODES:], truth.squared[-RECALL_NODES:, count - 1], count)

    def count_found(self, first: int, squared: Floats) -> int:
        """Count the sample's true neighbours in the lists of the nodes from `first` on."""
        is_here = (self.nodes >= first) & (self.nodes < first + len(squared))
        return int((squared[self.nodes[is_here] - first] <= self.radii[is_here, None]).sum())

    def recall(self, found: Iterable[int]) -> float:
        return sum(found) / (len(self.nodes) * self.count)


@dataclass(frozen=True)
class SampleSearch:
    """The exact search for a sample's neighbours, a shard at a time."""

    queries: Queries
    depth: int  # with the node itself
    # Squared distances within which each has that many, so that most shards return nothing.
    bounds: Floats

    @classmethod
    def draw(cls, run: Run, situations: Situations, count: int) -> "SampleSearch":
        total = situations.nodes.count
        size = min(total, RECALL_NODES + HALO_NODES)
        sample = np.random.default_rng(run.seed).choice(total, size, replace=False)
        task = partial(_bounded, situations, max(count, QUERY_NEIGHBORS) + 1)
        return run.each("drawing nodes", task, [sample])[0]

    def search(self, shard: Candidates) -> Finds:
        nearest = Nearest.empty(len(self.bounds), self.depth)
        # The search takes the last place's distance for its bound, even while that place is empty.
        nearest.squared[:, -1] = self.bounds
        shard.tree.search(self.queries, np.arange(len(self.bounds)), nearest)
        rows = np.flatnonzero(nearest.nodes[:, 0] != NO_NODE)
        return rows, nearest[rows]

    def combine(self, finds: Iterable[Finds]) -> ExactSample:
        """Merge the shards' lists with NumPy alone, so that the driver need not load Numba's kernels."""
        nodes = np.full((len(self.bounds), self.depth), NO_NODE, np.int32)
        squared = np.full(nodes.shape, np.inf, np.float32)
        for rows, found in finds:
            both = np.hstack([squared[rows], np.where(found.nodes == NO_NODE, np.inf, found.squared)])
            best = both.argsort(axis=1, kind="stable")[:, : self.depth]
            nodes[rows] = np.take_along_axis(np.hstack([nodes[rows], found.nodes]), best, axis=1)
            squared[rows] = np.take_along_axis(both, best, axis=1)
        return ExactSample(self.queries.own, nodes[:, 1:], squared[:, 1:])


def find_truth(run: Run, situations: Situations, count: int) -> ExactSample:
    sample = SampleSearch.draw(run, situations, count)
    task = partial(_search_shard, situations, sample)
    shards = range(len(situations.nodes.shards))
    return sample.combine(run.each("searching for a sample exactly", task, shards))


def _bounded(situations: Situations, depth: int, sample: Ints) -> SampleSearch:
    """Each node's bound is the furthest of the `depth` nodes that follow it in the layout."""
    total = situations.nodes.count
    points = situations.take(sample)
    bounds = np.full(len(sample), np.inf, np.float32)
    if len(situations.nodes.shards) > 1 and total >= depth:
        following = np.minimum(sample, total - depth)[:, None] + np.arange(depth)
        # Neighbouring rows are taken together, so that a shard is read about once.
        for rows in np.array_split(sample.argsort(), min(len(sample), depth)):
            squared = squared_as_listed(points[rows.repeat(depth)], situations.take(following[rows].ravel()))
            bounds[rows] = squared.reshape(-1, depth).max(axis=1) / BOUND_MARGIN
    return SampleSearch(Queries.of(points, sample), depth, bounds)


def _search_shard(situations: Situations, sample: SampleSearch, shard: int) -> Finds:
    return sample.search(all_candidates(situations, shard))


def size_scan(run: Run, situations: Situations) -> int:
    """Return how many nodes a query must scan, nearest cells first, to reach QUERY_RECALL."""
    if situations.nodes.count <= FULL_SCAN_NODES:
        return situations.nodes.count
    truth = find_truth(run, situations, QUERY_NEIGHBORS)
    return run.each("sizing the search", partial(_size_scan, situations), [truth])[0]


def _size_scan(situations: Situations, truth: ExactSample) -> int:
    centres = situations.cell_centres.astype(np.float64)
    ranks = []
    norms = np.square(centres).sum(axis=1)
    for vector, nodes in zip(situations.sketch(situations.take(truth.nodes)), truth.neighbors, strict=True):
        scores = norms - 2 * (centres @ vector)
        wanted = scores[situations.cell_starts.searchsorted(nodes[:QUERY_NEIGHBORS], "right") - 1]
        ranks.append(np.sort(scores[scores <= wanted.max()]).searchsorted(wanted, "right"))
    return int(np.quantile(ranks, QUERY_RECALL, method="higher") * situations.nodes.count / len(centres))

"""Exact neighbours of a sample of nodes: to size the halo and a query's search, and to measure recall."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from dpipe.cluster.run import Run
from dpipe.graph.exact import BOUND_MARGIN
from dpipe.graph.lists import Nearest, squared_as_listed
from dpipe.graph.tree import Queries
from dpipe.space.points import NO_NODE, Floats, Ints, Points
from dpipe.stages.neighbors.nearest import all_candidates
from dpipe.version.situations import Situations
from dpipe_storage.mapped import Rows

# Recall is measured on other nodes than those that size the halo.
RECALL_NODES = 400
HALO_NODES = 200
# A query should find this share of its QUERY_NEIGHBORS nearest.
QUERY_RECALL = 0.99
QUERY_NEIGHBORS = 20
# Up to this many nodes, a query compares with all of them and is exact.
FULL_SCAN_NODES = 32_768
# A task merges its shards' results, so that what the driver gets back doesn't grow with the base.
TASKS_PER_WORKER = 8


@dataclass(frozen=True)
class ExactSample:
    """A random sample of nodes, with the exact nearest neighbours of each."""

    nodes: Ints
    neighbors: Ints
    squared: Floats


def find_truth(run: Run, situations: Situations, count: int) -> ExactSample:
    total = situations.nodes.count
    sample = np.random.default_rng(run.seed).choice(
        total, min(total, RECALL_NODES + HALO_NODES), replace=False
    )
    depth = max(count, QUERY_NEIGHBORS) + 1
    points = situations.take(sample)
    bounds = _bounds(situations, sample, points, depth)
    task = partial(_search_shards, situations, Queries.of(points, sample), bounds, depth)
    shards = range(len(situations.nodes.shards))
    step = min(len(shards), TASKS_PER_WORKER * run.plan.workers)
    found = run.each("searching for a sample exactly", task, [shards[i::step] for i in range(step)])
    nodes = np.hstack([each.nodes for each in found])
    squared = np.hstack([each.squared for each in found])
    others = np.arange(len(sample))[:, None], squared.argsort(axis=1, kind="stable")[:, 1:depth]
    return ExactSample(sample, nodes[others], squared[others])


def _bounds(situations: Situations, sample: Ints, points: Points, depth: int) -> Floats:
    """Squared distances within which there are `depth` nodes: those that follow each one in the layout."""
    total = situations.nodes.count
    if total <= FULL_SCAN_NODES or total < depth:
        return np.full(len(sample), np.inf, np.float32)
    starts = np.minimum(sample, total - depth)
    squared = [squared_as_listed(points, situations.take(starts + step)) for step in range(depth)]
    bounds: Floats = np.max(squared, axis=0) / BOUND_MARGIN
    return bounds


def _search_shards(
    situations: Situations, sample: Queries, bounds: Floats, depth: int, shards: range
) -> Nearest:
    nearest = Nearest.empty(len(sample.own), depth)
    # The search takes the last place's distance for its bound, even while that place is empty.
    nearest.squared[:, -1] = bounds
    for shard in shards:
        all_candidates(situations, shard).tree.search(sample, np.arange(len(sample.own)), nearest)
    nearest.squared[nearest.nodes == NO_NODE] = np.inf
    return nearest


def measure_recall(situations: Situations, truth: ExactSample, lists: Sequence[str]) -> float:
    """Return the share of true neighbours found. It compares distances, so that any tied node is right."""
    rows = Rows.of_shards(situations.store, lists, "squared", situations.nodes.shards.offsets)
    listed = rows.take(truth.nodes[-RECALL_NODES:])
    return float((listed <= truth.squared[-RECALL_NODES:, listed.shape[1] - 1, None]).mean())


def size_scan(run: Run, situations: Situations) -> int:
    """Return how many nodes a query must scan, nearest cells first, to reach QUERY_RECALL."""
    if situations.nodes.count <= FULL_SCAN_NODES:
        return situations.nodes.count
    truth = find_truth(run, situations, QUERY_NEIGHBORS)
    centres = situations.cell_centres.astype(np.float64)
    ranks = []
    norms = np.square(centres).sum(axis=1)
    for vector, nodes in zip(situations.sketch(situations.take(truth.nodes)), truth.neighbors, strict=True):
        scores = norms - 2 * (centres @ vector)
        wanted = scores[situations.cell_starts.searchsorted(nodes[:QUERY_NEIGHBORS], "right") - 1]
        ranks.append(np.sort(scores).searchsorted(wanted, "right"))
    return int(np.quantile(ranks, QUERY_RECALL, method="higher") * situations.nodes.count / len(centres))

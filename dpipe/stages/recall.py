"""Exact neighbours of a sample of nodes, to measure the graph's recall and to size a query's search."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from dpipe.graph import exact
from dpipe.graph.lists import Nearest
from dpipe.query.situations import Situations
from dpipe.space.points import Ints, Points
from dpipe.stages.nearest import all_candidates
from dpipe.stages.run import Run
from storage.mapped import Rows

SAMPLE_NODES = 512
# A query should find this share of its QUERY_NEIGHBORS nearest.
QUERY_RECALL = 0.99
QUERY_NEIGHBORS = 20
# Up to this many nodes, a query compares with all of them and is exact.
FULL_SCAN_NODES = 32_768


def check_on_sample(run: Run, situations: Situations, lists: Sequence[str], count: int) -> tuple[float, int]:
    """The share of true neighbours that the lists hold, and how many voters a query must scan."""
    total = situations.nodes.count
    sample = np.sort(
        np.random.default_rng(run.settings.seed).choice(total, min(total, SAMPLE_NODES), replace=False)
    )
    points, depth = situations.take(sample), max(count, QUERY_NEIGHBORS) + 1
    truth = Nearest.empty(len(sample), depth)
    task = partial(_search_shard, situations, points, sample, depth)
    for found in run.each("measuring recall", task, range(len(lists))):
        truth.absorb(np.arange(len(sample)), found)

    # By distance, since any of several equally near nodes is a right answer.
    listed = Rows.of_shards(run.store, lists, "squared", situations.nodes.shards.offsets).take(sample)
    recall = float((listed <= truth.squared[:, count, None]).mean())
    if total <= FULL_SCAN_NODES:
        return recall, total
    return recall, _scan(situations, points, truth.nodes[:, 1 : QUERY_NEIGHBORS + 1])


def _search_shard(situations: Situations, points: Points, sample: Ints, depth: int, shard: int) -> Nearest:
    return exact.search_one(points, sample, depth, all_candidates(situations, shard))


def _scan(situations: Situations, points: Points, neighbors: Ints) -> int:
    cells = len(situations.cell_centres)
    ranks = []
    for vector, nodes in zip(situations.sketch(points), neighbors, strict=True):
        squared = np.square(situations.cell_centres - vector).sum(axis=1)
        wanted = squared[situations.cell_starts.searchsorted(nodes, "right") - 1]
        ranks.append((squared <= wanted[:, None]).sum(axis=1))
    return int(np.quantile(ranks, QUERY_RECALL, method="higher") * situations.nodes.count / cells)

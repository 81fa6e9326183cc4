"""Whether a k-d tree searches this table's shards faster than descent does, and how far it must reach.

Where the nodes lie near a surface of few dimensions, boxes at the edge of a search seldom hold a neighbour.
The choice rests on counts and not on times, so that the same table always gets the same graph.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from dpipe.cluster.run import Run
from dpipe.graph.lists import Nearest
from dpipe.graph.tree import Queries
from dpipe.space.points import Ints
from dpipe.stages.neighbors.nearest import all_candidates
from dpipe.version.situations import Situations

REACHES = (1.0, 0.8, 0.7, 0.6, 0.55, 0.5, 0.45, 0.4)
TREE_RECALL = 0.998
TRIED_SHARDS = 4
TRIED_NODES = 200
# As measured: for each neighbour, descent takes as long as this many boxes with 64 more columns.
DESCENT_BOXES = 3
DESCENT_COLUMNS = 64


@dataclass(frozen=True)
class TreeTrial:
    reach: float  # the least at which the tree finds TREE_RECALL of the neighbours in a shard
    beats_descent: bool


def try_tree(run: Run, situations: Situations, count: int) -> TreeTrial:
    shards = range(len(situations.nodes.shards))
    tried = shards[:: -(-len(shards) // TRIED_SHARDS)]
    asked, found, boxes = np.sum(run.each("trying a tree", partial(_try, situations, count), tried), axis=0).T
    best = np.flatnonzero(found >= TREE_RECALL * found[0]).max()
    width = situations.schema.width
    is_faster = boxes[best] * width <= DESCENT_BOXES * asked[best] * count * (width + DESCENT_COLUMNS)
    return TreeTrial(REACHES[best], bool(is_faster))


def _try(situations: Situations, count: int, shard: int) -> Ints:
    """For each reach: the nodes asked, the true neighbours found, and the boxes visited."""
    candidates = all_candidates(situations, shard)
    sample = slice(None, None, -(-len(candidates.nodes) // TRIED_NODES))
    queries = Queries.of(candidates.points[sample], candidates.nodes[sample])
    rows = np.arange(len(queries.own))
    lists = [Nearest.empty(len(rows), count + 1) for _ in REACHES]
    tried = []
    for reach, nearest in zip(REACHES, lists, strict=True):
        boxes = candidates.tree.search(queries, rows, nearest, reach=reach)
        tried.append((len(rows), (nearest.squared[:, 1:] <= lists[0].squared[:, -1:]).sum(), boxes))
    return np.array(tried)

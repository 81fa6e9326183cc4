"""What finding out a feature would tell about the action.

Among the experiences that are nearest in the known features, it is the mutual information of the feature
and the action. Each experience is predicted without itself, so that many values gain nothing by chance.
"""

import math
from collections.abc import Sequence

import numpy as np

from dpipe.query.following.neighbours import Neighbours
from dpipe.query.voting import Query
from dpipe.space.features.feature import Feature
from dpipe.space.points import Floats, Ints

NEAREST = 256
BIN_COUNTS = (2, 4, 8)
# A bin's shares of the actions are drawn towards those of all the neighbours by so many imagined votes.
PRIOR_VOTES = 2.0


def worth_of(query: Query, features: Sequence[Feature]) -> dict[str, float]:
    """Return each feature's worth in bits, largest first. Ties keep the order of `features`."""
    node_index = query.node_index
    left_out = query.points.left_out
    bits = dict.fromkeys((feature.name for feature in features), 0.0)
    for part_group in node_index.part_groups["weighted"]:
        if left_out is not None and left_out.all():
            nodes = part_group.situations.spaced_sample(NEAREST)
        else:
            (nodes,), (squared,) = query.voters("weighted", part_group.index, NEAREST)
            # In a small base, so many would be alike in nothing. Those that tie with the last one stay.
            count = min(len(nodes), 2 * math.isqrt(part_group.situations.nodes.count))
            nodes = nodes[squared <= squared[count - 1]]
        neighbours = Neighbours.at(node_index, part_group, nodes)
        for feature in features if len(neighbours.experiences) > 1 else ():
            binnings = _binnings(feature, neighbours.cells[feature.name])
            for part, actions in neighbours.actions.items():
                gain = max(information(bins, actions, neighbours.copies) for bins in binnings)
                bits[feature.name] += node_index.schema.parts[part].weight * max(gain, 0.0)
    return dict(sorted(bits.items(), key=lambda item: -round(item[1], 9)))


def information(bins: Ints, actions: Ints, copies: Floats) -> float:
    """By how many bits the bins lower the leave-one-out log loss of the actions."""
    votes = np.bincount(actions, copies)
    own = np.minimum(copies, 1)
    overall = (votes[actions] - own + 1 / np.count_nonzero(votes)) / (copies.sum() - own + 1)
    pairs = bins * len(votes) + actions
    alike = np.bincount(pairs, copies)[pairs] - own
    within = (alike + PRIOR_VOTES * overall) / (np.bincount(bins, copies)[bins] - own + PRIOR_VOTES)
    return float(np.average(np.log2(within / overall), weights=copies))


def _binnings(feature: Feature, cells: Floats) -> list[Ints]:
    """Ways to group the neighbours by one feature. Those in which it is empty are a group of their own."""
    is_empty = np.isnan(cells[:, 0])
    if feature.is_coded or is_empty.all():
        return [np.unique(cells[:, 0], return_inverse=True)[1]]
    given = cells[~is_empty]
    if feature.embedding:
        centred = given - given.mean(axis=0)
        given = centred @ np.linalg.svd(centred, full_matrices=False)[2][:1].T
    ascending = np.sort(given[:, 0])
    binnings: list[Ints] = []
    for count in BIN_COUNTS:
        edges = ascending[np.arange(1, count) * (len(given) - 1) // count]
        bins = np.zeros(len(cells), np.int64)
        # A value that many share is a bin by itself, even if it is the highest.
        is_edge = (given == edges[1:][np.diff(edges) == 0]).any(axis=1)
        bins[~is_empty] = 1 + 2 * edges.searchsorted(given[:, 0]) + is_edge
        binnings.append(bins)
    return binnings

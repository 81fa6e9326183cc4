"""What finding out a feature would tell about the action.

Among the experiences that are nearest in the known features, it is the mutual information of the feature
and the action. Each experience is predicted without itself, so that many values gain nothing by chance.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dpipe.query.following.neighbours import Neighbours
from dpipe.query.served import Served
from dpipe.space.features.feature import Feature
from dpipe.space.points import Floats, Ints, Mask, Points
from dpipe.version.empties import without_unused

NEAREST = 256
BIN_COUNTS = (2, 4, 8)
# A bin's shares of the actions are drawn towards those of all the neighbours by so many imagined votes.
PRIOR_VOTES = 2.0


def worth_of(served: Served, points: Points, unknown: Mask, features: Sequence[Feature]) -> dict[str, float]:
    """In bits, largest first. Ties keep the order of `features`. `unknown` is in the schema's order."""
    node_index = served.node_index
    # A feature that has not been asked for is left out even where an empty cell would be a value.
    known = without_unused(served.encoder, points, unknown, ())
    query = replace(served.new_query(points), points=known)
    bits = dict.fromkeys((feature.name for feature in features), 0.0)
    for part_group in node_index.part_groups["weighted"]:
        if unknown.all():
            nodes = part_group.situations.spaced_sample(NEAREST)
        else:
            (nodes,), _ = query.voters("weighted", part_group.index, NEAREST)
        neighbours = Neighbours.at(node_index, part_group, nodes)
        for feature in features if len(neighbours.experiences) > 1 else ():
            binnings = _binnings(feature, neighbours.cells[feature.name])
            for part, actions in neighbours.actions.items():
                gain = max(information(bins, actions, neighbours.copies) for bins in binnings)
                bits[feature.name] += served.parts[part].weight * max(gain, 0.0)
    return dict(sorted(bits.items(), key=lambda item: -round(item[1], 9)))


def information(bins: Ints, actions: Ints, copies: Floats) -> float:
    """By how many bits the bins lower the leave-one-out log loss of the actions."""
    _, bins = np.unique(bins, return_inverse=True)
    values, actions = np.unique(actions, return_inverse=True)
    own = np.minimum(copies, 1)
    overall = (np.bincount(actions, copies)[actions] - own + 1 / len(values)) / (copies.sum() - own + 1)
    pairs = bins * len(values) + actions
    alike = np.bincount(pairs, copies)[pairs] - own
    within = (alike + PRIOR_VOTES * overall) / (np.bincount(bins, copies)[bins] - own + PRIOR_VOTES)
    return float(np.average(np.log2(within / overall), weights=copies))


def _binnings(feature: Feature, cells: Floats) -> list[Ints]:
    """Ways to group the neighbours by one feature. Those in which it is empty are a group of their own."""
    is_empty = np.isnan(cells[:, 0])
    if feature.is_coded or is_empty.all():
        return [np.where(is_empty, -1, cells[:, 0]).astype(np.int64)]
    given = cells[~is_empty]
    if feature.embedding:
        centred = given - given.mean(axis=0)
        given = centred @ np.linalg.svd(centred, full_matrices=False)[2][:1].T
    binnings = []
    for count in BIN_COUNTS:
        edges = np.quantile(given, np.arange(1, count) / count, method="lower")
        bins = np.full(len(cells), -1)
        # A value that many share is a bin by itself, even if it is the highest.
        is_edge = np.isin(given[:, 0], edges[1:][np.diff(edges) == 0])
        bins[~is_empty] = 2 * edges.searchsorted(given[:, 0]) + is_edge
        binnings.append(bins)
    return binnings

"""The arrays that say, node by node, which experiences are there and what they did."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from dpipe.rounds.votes import Values
from dpipe.space.hashing import Hashes, extend, mix
from dpipe.space.points import Floats, Ints
from dpipe_storage.tables import Member

# A situation may have a million amounts, and votes with at most so many for each fold and other action.
TALLIED_AMOUNTS = 15
DIMENSIONS = {
    "member_starts": ["node_edge"],
    "members": ["member", "member_field"],
    "weights": ["member"],
    "tally_starts": ["node_edge"],
    "tallies": ["tally", "tally_field"],
    "tally_weights": ["tally"],
}


def list_members(
    values: Values, count: int, nodes: Ints, members: Ints, weights: Floats
) -> dict[str, NDArray[Any]]:
    """For `count` nodes, from members at these. Each node's stay in the order given."""
    order = nodes.argsort(kind="stable")
    edges = np.arange(count + 1)
    nodes = nodes[order]
    members = members[order]
    weights = weights[order]
    labelled = np.flatnonzero((members[:, Member.ACTION :] >= 0).any(axis=1))
    counted = members[labelled]
    for part in values.amounts:
        others = counted[:, Member.FOLD :].copy()
        others[:, 1 + np.array(values.amounts)] = 0
        column = Member.ACTION + part
        counted[:, column] = _thinned(counted[:, column], extend(mix(nodes[labelled]), others))
    kinds = extend(mix(nodes[labelled]), counted[:, Member.FOLD :])
    _, firsts, places, counts = np.unique(kinds, return_index=True, return_inverse=True, return_counts=True)
    order = firsts.argsort()
    rows = labelled[firsts[order]]
    tallies = np.column_stack(
        [members[rows, Member.EXPERIENCE], counts[order], counted[firsts[order], Member.FOLD :]]
    )
    return {
        "member_starts": nodes.searchsorted(edges),
        "members": members,
        "weights": weights,
        "tally_starts": nodes[rows].searchsorted(edges),
        "tallies": tallies.astype(np.int32),
        "tally_weights": np.bincount(places, weights[labelled])[order].astype(np.float32),
    }


def _thinned(codes: Ints, groups: Hashes) -> Ints:
    """Each group's known amounts, cut into equal slices that each take their middle one."""
    known = np.flatnonzero(codes >= 0)
    order = known[np.lexsort((codes[known], groups[known]))]
    starts = groups[order].searchsorted(groups[order])
    sizes = groups[order].searchsorted(groups[order], "right") - starts
    slices = np.minimum(sizes, TALLIED_AMOUNTS)
    own = (np.arange(len(order)) - starts) * slices // sizes
    thinned = codes.copy()
    thinned[order] = codes[order[starts + (2 * own + 1) * sizes // (2 * slices)]]
    return thinned


def nodes_of_members(starts: Ints) -> Ints:
    return np.arange(len(starts) - 1).repeat(np.diff(starts))


def count_actions(
    values: Values, folds: int, members: Ints, weights: Floats, keys: Ints
) -> tuple[Floats, Ints]:
    """Fold × value: the summed outcomes, and the lowest order key."""
    shape = (folds, values.count)
    counts = np.zeros(shape)
    firsts = np.full(shape, np.iinfo(np.int32).max, np.int32)
    for offset, action in zip(values.offsets, values.of_actions(members[:, Member.ACTION :]).T, strict=True):
        known = action >= 0
        places = (members[known, Member.FOLD], offset + action[known])
        np.add.at(counts, places, weights[known].astype(np.float64))
        np.minimum.at(firsts, places, keys[known])
    return counts, firsts

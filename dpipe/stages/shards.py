"""The second half of the cells stage: merge a shard's identical situations, and lay them out by cell."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dpipe.rounds.votes import Values
from dpipe.space.cells import CELL_NODES, Centres, find_centres, sketch
from dpipe.space.hashing import extend, mix
from dpipe.space.points import Floats, Ints, Points
from dpipe.stages.shuffle import Slice, gather, take
from storage.arrays import write_array
from storage.store import Store, fresh_name
from storage.tables import Member, Tally


@dataclass(frozen=True)
class Shard:
    folder: str
    arrivals: str  # the key of each gathered row's node within the shard
    centres: Floats
    cell_sizes: Ints
    cell_voters: Ints  # cell × electorate
    labelled: Ints  # for each fold
    action_weights: Floats  # fold × value
    action_firsts: Ints


@dataclass(frozen=True)
class ShardWriter:
    store: Store
    folder: str
    scratch: str
    word_counts: Sequence[int]
    word_costs: tuple[float, ...] | None
    values: Values
    electorates: Sequence[Sequence[int]]
    folds: int
    seed: int

    def __call__(self, slices: Sequence[Slice]) -> Shard:
        members, hashes, weights = (
            gather(self.store, slices, name) for name in ("members", "hashes", "weights")
        )
        # Blocks arrive in order, so a situation's first row is its first experience.
        _, first_rows, distinct = np.unique(hashes[:, 0], return_index=True, return_inverse=True)
        numbers, codes = (take(self.store, slices, name, first_rows) for name in ("numbers", "codes"))
        points = Points(numbers, codes, self.word_costs)
        vectors = sketch(points, self.word_counts)
        centres = find_centres(vectors, CELL_NODES, self.seed)
        used, cells, cell_sizes = np.unique(
            Centres(centres).nearest(vectors)[0][:, 0], return_inverse=True, return_counts=True
        )
        del vectors
        order = np.lexsort((first_rows, cells))
        nodes = order.argsort()[distinct]
        arrivals = fresh_name(f"{self.scratch}/arrivals")
        write_array(self.store, arrivals, nodes.astype(np.int32), ["experience"])

        by_node = nodes.argsort(kind="stable")
        nodes, members, weights = nodes[by_node], members[by_node], weights[by_node, 0]
        starts = nodes.searchsorted(np.arange(len(order) + 1))
        tally_nodes, tallies, tally_weights = _tally(nodes, members, weights)
        folder = fresh_name(f"{self.folder}/shard")
        arrays: dict[str, tuple[NDArray[Any], list[str]]] = {
            "numbers": (points.numbers[order], ["node", "number"]),
            "codes": (points.codes[order], ["node", "word"]),
            "multiplicity": (np.diff(starts).astype(np.int32), ["node"]),
            "first": (members[starts[:-1], Member.EXPERIENCE].astype(np.int64), ["node"]),
            "member_starts": (starts, ["node_edge"]),
            "members": (members, ["member", "member_field"]),
            "tally_starts": (tally_nodes.searchsorted(np.arange(len(order) + 1)), ["node_edge"]),
            "tallies": (tallies, ["tally", "tally_field"]),
            "weights": (weights, ["member"]),
            "tally_weights": (tally_weights, ["tally"]),
            "identities": (np.sort(hashes[:, 1:].T), ["identity", "member"]),
        }
        for name, (values, dimensions) in arrays.items():
            write_array(self.store, f"{folder}/{name}", values, dimensions)

        voters = [
            np.unique(tally_nodes[tallies[:, Tally.ACTION + parts[0]] >= 0]) for parts in self.electorates
        ]
        cell_voters = np.column_stack([np.bincount(cells[order][v], minlength=len(used)) for v in voters])
        labelled = np.bincount(tallies[:, Tally.FOLD], tallies[:, Tally.COUNT], self.folds).astype(np.int64)
        return Shard(
            folder,
            arrivals,
            centres[used],
            cell_sizes,
            cell_voters,
            labelled,
            *self._count_actions(members, weights),
        )

    def _count_actions(self, members: Ints, weights: Floats) -> tuple[Floats, Ints]:
        shape = (self.folds, self.values.count)
        counts, firsts = np.zeros(shape), np.full(shape, np.iinfo(np.int32).max, np.int32)
        for offset, action in zip(self.values.offsets, members[:, Member.ACTION :].T, strict=True):
            known = action >= 0
            places = (members[known, Member.FOLD], offset + action[known])
            np.add.at(counts, places, weights[known].astype(np.float64))
            np.minimum.at(firsts, places, members[known, Member.EXPERIENCE])
        return counts, firsts


def _tally(nodes: Ints, members: Ints, weights: Floats) -> tuple[Ints, Ints, Floats]:
    labelled = np.flatnonzero((members[:, Member.ACTION :] >= 0).any(axis=1))
    kinds = extend(mix(nodes[labelled]), members[labelled, Member.FOLD :])
    _, firsts, places, counts = np.unique(kinds, return_index=True, return_inverse=True, return_counts=True)
    order = firsts.argsort()
    rows = labelled[firsts[order]]
    tallies = np.column_stack([members[rows, Member.EXPERIENCE], counts[order], members[rows, Member.FOLD :]])
    return (
        nodes[rows],
        tallies.astype(np.int32),
        np.bincount(places, weights[labelled])[order].astype(np.float32),
    )

"""The second half of the cells stage: merge a shard's identical situations, and lay them out by cell."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dpipe.graph.tree import arrange_runs
from dpipe.rounds.votes import Values
from dpipe.space.cells import CELL_NODES, Centres, find_centres, sketch
from dpipe.space.hashing import Hashes, hash_points
from dpipe.space.points import Floats, Ints, Points
from dpipe.stages.cells.by_experience import ByExperience
from dpipe.stages.shuffle import Received, Sent
from dpipe.version.membership import DIMENSIONS, count_actions, list_members, nodes_of_members
from dpipe.version.situations import Situations
from dpipe_storage.arrays import write_array
from dpipe_storage.experiences.contents import Contents
from dpipe_storage.experiences.retired import read_retired
from dpipe_storage.layout import Order
from dpipe_storage.store import Store, fresh_name
from dpipe_storage.tables import Member, Tally

# The solver's rows for this many nodes stay in a processor's cache. With more, it matters that consecutive
# nodes share their neighbours.
CACHED_NODES = 16_384


@dataclass(frozen=True)
class Shard:
    folder: str
    # Each experience's node within the shard, for the block that it is in.
    numbered: Sent
    centres: Floats
    cell_sizes: Ints
    cell_voters: Ints  # cell × part group
    labelled: Ints  # for each fold
    action_weights: Floats  # fold × value
    action_firsts: Ints


@dataclass(frozen=True)
class _Gathered:
    """Distinct points, and the experiences at them. Those at one point are in canonical order."""

    points: Points
    firsts: Ints  # for each point, its first row of `members`
    places: Ints  # for each member, its point
    members: Ints
    weights: Floats
    keys: Ints
    identities: Hashes  # member × kind; a learned layout has no kinds


@dataclass(frozen=True)
class ShardWriter:
    store: Store
    folder: str
    numbering: ByExperience
    contents: Contents
    order: Order
    word_counts: Sequence[int]
    word_costs: tuple[float, ...] | None
    values: Values
    part_groups: Sequence[Sequence[int]]
    folds: int
    seed: int

    def afresh(self, job: tuple[int, Received]) -> Shard | None:
        shard, received = job
        if not received:
            return None
        order, keys, members, weights = _in_canonical_order(received)
        _, firsts, places = np.unique(
            received.gather("hashes")[order], return_index=True, return_inverse=True
        )
        numbers, codes = (received.take(name, order[firsts]) for name in ("numbers", "codes"))
        points = Points(numbers, codes, self.word_costs)
        gathered = _Gathered(points, firsts, places, members, weights, keys, received.gather("identities"))
        return self._write(shard, *self._in_cells(gathered, None))

    def grown(self, earlier: Situations, job: tuple[int, Received]) -> Shard | None:
        """An earlier shard with these rows and without the retired, in its own cells."""
        shard, received = job
        members, weights, starts, identities = (
            earlier.rows(name).chunk(shard) for name in ("members", "weights", "member_starts", "identities")
        )
        stands = ~read_retired(self.store, self.contents.retirements).holds(members[:, Member.EXPERIENCE])
        points = earlier.shard(shard)
        identities = identities.T
        rows = nodes_of_members(starts)[stands]
        members = members[stands]
        weights = weights[stands]
        keys = earlier.member_keys(shard)[stands]
        if received:
            # The new follow the earlier, so that a node keeps its first experience and its key.
            order, new_keys, new, outcomes = _in_canonical_order(received)
            keys = np.append(keys, new_keys)
            rows = np.append(rows, len(points) + np.arange(len(new)))
            numbers, codes = (received.gather(name)[order] for name in ("numbers", "codes"))
            points = Points.join([points, Points(numbers, codes)])
            members = np.concatenate([members, new])
            weights = np.append(weights, outcomes)
            added = received.gather("identities")
            kinds = added.shape[1]
            identities = np.concatenate([np.pad(identities, [(0, 0), (0, kinds)])[:, :kinds], added])
        if not len(members):
            return None
        _, firsts, places = np.unique(hash_points(points)[rows], return_index=True, return_inverse=True)
        first, last = earlier.cell_starts.searchsorted(earlier.offsets[shard : shard + 2])
        gathered = _Gathered(points[rows[firsts]], firsts, places, members, weights, keys, identities)
        return self._write(shard, *self._in_cells(gathered, earlier.cell_centres[first:last]))

    def relabelled(self, earlier: Situations, job: tuple[int, Received]) -> Shard:
        """An earlier shard's very nodes and cells, with these rows as their experiences."""
        shard, received = job
        order, keys, members, weights = _in_canonical_order(received)
        points = earlier.shard(shard)
        _, firsts, places = np.unique(
            received.gather("hashes")[order], return_index=True, return_inverse=True
        )
        by_hash = hash_points(points).argsort()
        identities = received.gather("identities")
        gathered = _Gathered(points[by_hash], firsts, places, members, weights, keys, identities)
        first, last = earlier.cell_starts.searchsorted(earlier.offsets[shard : shard + 2])
        sizes = np.diff(earlier.cell_starts[first : last + 1])
        return self._write(shard, gathered, by_hash.argsort(), earlier.cell_centres[first:last], sizes)

    def _in_cells(self, gathered: _Gathered, centres: Floats | None) -> tuple[_Gathered, Ints, Floats, Ints]:
        """Add the order of the points by cell, and the centres and sizes of the cells that are not empty."""
        vectors = sketch(gathered.points, self.word_counts)
        centres = find_centres(vectors, CELL_NODES, self.seed) if centres is None else centres
        cells = Centres(centres).nearest(vectors)[0][:, 0]
        sizes = np.bincount(cells, minlength=len(centres))
        order: Ints = (cells.astype(np.int64) << 32 | gathered.keys[gathered.firsts]).argsort()
        if len(order) > CACHED_NODES:
            order = arrange_runs(vectors, order, sizes)
        return gathered, order, centres[sizes > 0], sizes[sizes > 0]

    def _write(
        self, shard: int, gathered: _Gathered, order: Ints, centres: Floats, cell_sizes: Ints
    ) -> Shard:
        points = gathered.points
        members = gathered.members
        firsts = members[gathered.firsts, Member.EXPERIENCE]
        node_keys = gathered.keys[gathered.firsts]
        nodes = order.argsort()[gathered.places]
        listed = list_members(self.values, len(order), nodes, members, gathered.weights)
        member_keys = gathered.keys[nodes.argsort(kind="stable")]
        arrays: dict[str, tuple[NDArray[Any], list[str]]] = {
            "numbers": (points.numbers[order], ["node", "number"]),
            "codes": (points.codes[order], ["node", "word"]),
            "multiplicity": (np.diff(listed["member_starts"]).astype(np.int32), ["node"]),
            "first": (firsts[order].astype(np.int64), ["node"]),
            "node_keys": (node_keys[order], ["node"]),
            "member_keys": (member_keys, ["member"]),
            "identities": (np.sort(_without_absent(gathered.identities.T)), ["identity", "hash"]),
            **{name: (values, DIMENSIONS[name]) for name, values in listed.items()},
        }
        folder = fresh_name(f"{self.folder}/shard")
        for name, (values, dimensions) in arrays.items():
            write_array(self.store, f"{folder}/{name}", values, dimensions)

        tallies = listed["tallies"]
        tallied = nodes_of_members(listed["tally_starts"])
        cells = np.arange(len(centres)).repeat(cell_sizes)
        cell_voters = np.zeros((len(centres), len(self.part_groups)), np.int64)
        for index, parts in enumerate(self.part_groups):
            voters = np.bincount(tallied[tallies[:, Tally.ACTION + parts[0]] >= 0], minlength=len(cells)) > 0
            cell_voters[:, index] = np.bincount(cells[voters], minlength=len(centres))
        return Shard(
            folder,
            self.numbering.send(members[:, Member.EXPERIENCE], nodes, shard),
            centres,
            cell_sizes,
            cell_voters,
            np.bincount(tallies[:, Tally.FOLD], tallies[:, Tally.COUNT], self.folds).astype(np.int64),
            *count_actions(self.values, self.folds, listed["members"], listed["weights"], member_keys),
        )


def _in_canonical_order(received: Received) -> tuple[Ints, Ints, Ints, Floats]:
    """Return the canonical order, and in it the order keys, the members and their weights."""
    keys = received.gather("order_keys")
    order = keys.argsort()
    return order, keys[order], received.gather("members")[order], received.gather("weights")[order]


def _without_absent(identities: Hashes) -> Hashes:
    """Drop the last kinds of identity, if no experience has one."""
    return identities[: len(np.trim_zeros(identities.max(axis=1), "b"))]

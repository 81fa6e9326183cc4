"""An overlay on one layout, in memory: shards with other members, and one more shard of late nodes.

A late situation that a stored node has already is that node's twin. Its experiences join the stored node,
so that they share its votes as they will after a re-fit.
"""

from collections.abc import Mapping
from functools import cached_property, lru_cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dpipe.rounds.kinds import Space
from dpipe.rounds.votes import Values
from dpipe.space.cells import Centres, halved
from dpipe.space.hashing import hash_points
from dpipe.space.points import NO_NODE, Ints, Mask, Points
from dpipe.version.membership import DIMENSIONS, list_members, nodes_of_members
from dpipe.version.overlays.overlay import Late, Overlay
from dpipe.version.situations import KEPT_SHARDS, Situations
from dpipe_storage.mapped import AmendedRows, Rows, locate
from dpipe_storage.tables import Member

LATE_CELL_NODES = 128

Arrays = Mapping[str, NDArray[Any]]


class OverlayShards:
    """A shard is amended when it is first read, so that opening a version reads none."""

    def __init__(self, stored: Situations, overlay: Overlay, space: Space) -> None:
        self.overlay = overlay
        self._stored = stored
        self._values = Values.of(overlay.schema)
        self._shards = len(stored.nodes.shards)
        order = overlay.keys.argsort()
        self._late = late = (overlay.late or _nobody(stored, space))[order]
        _, firsts, nodes = np.unique(hash_points(late.points[space]), return_index=True, return_inverse=True)
        by_cell, self.cell_edges = halved(stored.sketch(late.points[space][firsts]), LATE_CELL_NODES)
        firsts = firsts[by_cell]
        self._nodes = by_cell.argsort()[nodes]
        self.points = late.points[space][firsts]
        self.homes = Centres(stored.index("shard_centres")).nearest(stored.sketch(self.points))[0][:, 0]
        self._own = {
            "numbers": self.points.numbers,
            "codes": self.points.codes,
            "first": late.members[firsts, Member.EXPERIENCE].astype(np.int64),
            "node_keys": overlay.keys[order][firsts],
            **list_members(self._values, len(firsts), self._nodes, late.members, late.weights),
        }
        self.twins = lru_cache(None)(self._find_twins)
        self._amended = lru_cache(KEPT_SHARDS)(self._amend)

    def rows(self, name: str, stored: Rows) -> Rows:
        return (
            AmendedRows(stored, partial(self._chunk, name), len(self.points)) if name in self._own else stored
        )

    def settled(self, nodes: Ints) -> Ints:
        """These late nodes, each replaced by its twin if it has one."""
        settled = nodes.copy()
        late = nodes - self._stored.nodes.count
        homes = np.where(nodes == NO_NODE, -1, self.homes.take(late, mode="clip"))
        for shard in np.unique(homes[homes >= 0]).tolist():
            own, twins = self.twins(shard)
            twins = twins[own.searchsorted(late[homes == shard])]
            settled[homes == shard] = np.where(
                twins < 0, nodes[homes == shard], twins + self._stored.offsets[shard]
            )
        return settled

    def nodes_of(self, experiences: Ints) -> Ints:
        """The late node of each of these late experiences."""
        numbers, nodes = self._by_experience
        return self._stored.nodes.count + nodes[numbers.searchsorted(experiences)]

    @cached_property
    def _by_experience(self) -> tuple[Ints, Ints]:
        numbers = self._late.members[:, Member.EXPERIENCE]
        order = numbers.argsort()
        return numbers[order].astype(np.int64), self._nodes[order]

    def lost_voters(self, nodes: Ints) -> Mask:
        """Whether each stored node has had an experience with a known action retired."""
        lost = np.zeros(len(nodes), bool)
        for shard, places, rows in locate(self._stored.offsets, nodes):
            if amended := self._amended(shard):
                lost[places] = amended["lost"][rows]
        return lost

    def _chunk(self, name: str, shard: int) -> NDArray[Any] | None:
        if shard == self._shards:
            return np.asarray(self._own[name])
        amended: Arrays = self._amended(shard) if name in DIMENSIONS else {}
        return amended.get(name)

    def _find_twins(self, shard: int) -> tuple[Ints, Ints]:
        """The late nodes that belong in a shard, and the row there of each one's twin, or −1."""
        own = np.flatnonzero(self.homes == shard)
        twins = np.full(len(own), -1)
        if len(own):
            late = self.points[own]
            stored = self._stored.shard(shard)
            # One column rules out most, at a fraction of the cost of hashing all.
            rows = np.flatnonzero(np.isin(_first_column(stored), _first_column(late)))
            _, places, found = np.intersect1d(
                hash_points(late), hash_points(stored[rows]), return_indices=True
            )
            twins[places] = rows[found]
        return own, twins

    def _amend(self, shard: int) -> Arrays:
        stored = self._stored
        late = self._late
        own, twins = self.twins(shard)
        members = stored.rows("members").chunk(shard)
        gone = self.overlay.retired.holds(members[:, Member.EXPERIENCE])
        joining = np.flatnonzero(np.isin(self._nodes, own[twins >= 0]))
        if not (gone.any() or len(joining)):
            return {}
        starts = stored.rows("member_starts").chunk(shard)
        nodes = nodes_of_members(starts)
        lost = np.zeros(len(starts) - 1, bool)
        lost[nodes[gone & (members[:, Member.ACTION :] >= 0).any(axis=1)]] = True
        return {"lost": lost} | list_members(
            self._values,
            len(lost),
            np.append(nodes[~gone], twins[own.searchsorted(self._nodes[joining])]),
            np.concatenate([members[~gone], late.members[joining]]),
            np.append(stored.rows("weights").chunk(shard)[~gone], late.weights[joining]),
        )


def _first_column(points: Points) -> NDArray[Any]:
    return (points.numbers if points.numbers.shape[1] else points.codes)[:, 0]


def _nobody(stored: Situations, space: Space) -> Late:
    members, weights = (stored.rows(name).chunk(0)[:0] for name in ("members", "weights"))
    return Late({space: stored.shard(0)[:0]}, members, weights, np.empty((0, 3), np.uint64))

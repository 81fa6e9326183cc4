"""The experiences that may vote on a group of parts: those where the parts are known and not hidden."""

import math

import numpy as np

from dpipe.rounds.prior import ALL_FOLDS
from dpipe.rounds.votes import Ballots, Values
from dpipe.space.parts.kinds import kind_of_part
from dpipe.space.points import NO_NODE, Floats, Ints, Mask
from dpipe.version.membership import TALLIED_AMOUNTS
from dpipe.version.situations import Situations, united
from dpipe_storage.tables import Member, Tally

# Some parts, each with the code of a value.
Taking = tuple[tuple[int, int], ...]


class PartGroup:
    """With `taking`, only the experiences that took those values."""

    def __init__(self, situations: Situations, index: int, taking: Taking = ()) -> None:
        self.situations = situations
        self.taking = taking
        self.index = index
        self.parts = list(situations.part_groups[index])
        # Its index in the stored arrays, which differs where an overlay has split a part group.
        self.fitted = situations.nodes.part_group_of(self.parts[0])
        self.values = Values.of(situations.schema, self.parts)
        self.columns = Values.of(situations.schema).columns(self.parts)
        self._kept_fields = np.append(np.arange(Tally.ACTION), np.array(self.parts) + Tally.ACTION)
        self._tallies = situations.lists("tally_starts", "tallies")
        self._members = situations.lists("member_starts", "members")
        self._tally_weights = situations.lists("tally_starts", "tally_weights")
        self._weights = situations.lists("member_starts", "weights")

    @classmethod
    def all_of(cls, situations: Situations) -> list["PartGroup"]:
        return [cls(situations, index) for index in range(len(situations.part_groups))]

    @property
    def ballots_per_node(self) -> float:
        """At most, on average. Copies of a situation share a ballot if their fold and action are the same."""
        nodes = self.situations.nodes
        kinds = nodes.folds * math.prod(
            TALLIED_AMOUNTS if kind_of_part(part).is_estimated else len(part.values) + 1
            for part in self.situations.schema.parts
        )
        return max(1, min(sum(nodes.labelled) / nodes.count, kinds))

    def folds(self, shard: int) -> Ints:
        """For each of a shard's nodes, a bit for each fold in which it has a voter."""
        tallies = self._tallies.values.chunk(shard)
        bits = np.where(self._may_vote(tallies[:, Tally.ACTION :]), 1 << tallies[:, Tally.FOLD], 0)
        return united(bits, self._tallies.starts.chunk(shard))

    def ballots(self, nodes: Ints, visible: Ints | int = ALL_FOLDS) -> Ballots:
        """`nodes` has a list for each row, and `visible` a mask of folds for each row or for all."""
        listed = np.flatnonzero(nodes != NO_NODE)
        lengths, tallies = self._tallies.take(nodes.ravel()[listed])
        slots = listed.repeat(lengths)
        masks = visible if isinstance(visible, int) else visible[slots // nodes.shape[1]]
        voting = np.flatnonzero(
            self._may_vote(tallies[:, Tally.ACTION :]) & (masks >> tallies[:, Tally.FOLD] & 1 != 0)
        )
        slots = slots[voting]
        whole = tallies[voting, Tally.ACTION :] if self.values.amounts else None
        # A copy of only these columns: a view would keep those of every other part in memory too.
        tallies = tallies.take(self._kept_fields, axis=1).take(voting, axis=0)
        counts = tallies[:, Tally.COUNT]
        weights = counts
        if self.situations.schema.weight is not None:
            weights = self._tally_weights.take(nodes.ravel()[listed])[1][voting]
        known = np.bincount(slots, counts, nodes.size).astype(np.int64).reshape(nodes.shape)
        actions = tallies[:, Tally.ACTION :]
        return Ballots(self.values, nodes, known, slots, weights, actions, tallies[:, Tally.FIRST], whole)

    def members(self, nodes: Ints) -> tuple[Ints, Ints, Floats]:
        """The voters at these nodes: each one's place in `nodes`, its row of `members`, and its weight."""
        lengths, members = self._members.take(nodes)
        voting = self._may_vote(members[:, Member.ACTION :])
        return (
            np.arange(len(nodes)).repeat(lengths)[voting],
            members[voting],
            self._weights.take(nodes)[1][voting],
        )

    def _may_vote(self, actions: Ints) -> Mask:
        may_vote: Mask = actions[:, self.parts[0]] >= 0
        for part, code in self.taking:
            may_vote &= actions[:, part] == code
        return may_vote

"""A version in which the experiences that fail `where` are as if withdrawn."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from dpipe.rounds.prior import ALL_FOLDS, Prior
from dpipe.rounds.votes import Values
from dpipe.space.points import Floats, Ints, Mask
from dpipe.version.membership import count_actions
from dpipe.version.overlays.overlay import Overlay
from dpipe.version.situations import Situations
from dpipe_storage.experiences.retired import Retired
from dpipe_storage.tables import Member


@dataclass(frozen=True, eq=False)
class Excluded(Retired):
    """The retired experiences, and those without a bit in `matches`, which keep their places."""

    matches: NDArray[np.uint8]

    def holds(self, experiences: Ints) -> Mask:
        is_excluded: Mask = self.matches[experiences >> 3] >> (experiences & 7) & 1 == 0
        return is_excluded | super().holds(experiences)


@dataclass(frozen=True)
class LimitedOverlay(Overlay):
    stored: Situations  # as fitted, in the plain distance

    is_limited = True

    @classmethod
    def of(cls, overlay: Overlay, stored: Situations, matches: NDArray[np.uint8]) -> "LimitedOverlay":
        excluded = Excluded(overlay.retired.numbers, matches)
        late = overlay.late and overlay.late[~excluded.holds(overlay.late.members[:, Member.EXPERIENCE])]
        return cls(overlay.fitted, overlay.schema, overlay.start, late, excluded, stored)

    def prior(self, weights: Floats, firsts: Ints) -> Prior:
        """Count the matching experiences. A part that none knows gets even shares, which decide nothing."""
        prior = self._counted
        return replace(prior, weights=prior.weights + self.unknown_parts[prior.values.parts])

    @cached_property
    def unknown_parts(self) -> Mask:
        prior = self._counted
        return np.asarray(np.add.reduceat(prior.counts(ALL_FOLDS), prior.values.offsets) == 0)

    def matching_in(self, shard: int) -> tuple[Ints, Ints]:
        """The rows of a stored shard's `members` that match, and those members."""
        members = self.stored.rows("members").chunk(shard)
        rows = np.flatnonzero(~self.retired.holds(members[:, Member.EXPERIENCE]))
        return rows, members[rows]

    @cached_property
    def _counted(self) -> Prior:
        stored = self.stored
        values = Values.of(self.fitted)
        counted = []
        for shard in range(len(stored.nodes.shards)):
            rows, members = self.matching_in(shard)
            weights = stored.rows("weights").chunk(shard)[rows]
            keys = stored.member_keys(shard)[rows]
            counted.append(count_actions(values, stored.nodes.folds, members, weights, keys))
        totals, firsts = zip(*counted, strict=True)
        return super().prior(np.sum(totals, axis=0), np.min(firsts, axis=0))

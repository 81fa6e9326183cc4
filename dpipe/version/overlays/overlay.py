"""The changes since a version was fitted: late experiences, which vote, and retired ones, which don't."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dpipe.rounds.kinds import Space
from dpipe.rounds.prior import Prior
from dpipe.rounds.votes import Values
from dpipe.selection.split import FOLDS
from dpipe.space.hashing import Hashes
from dpipe.space.order import as_cells, order_keys, parts_by_name, sortable
from dpipe.space.points import Floats, Ints, Mask, Points
from dpipe.space.schema import Schema
from dpipe.version.membership import count_actions
from dpipe_storage.experiences.retired import Retired
from dpipe_storage.tables import Member

# A fold of their own keeps late votes in tallies of their own.
LATE_FOLD = FOLDS


@dataclass(frozen=True)
class Late:
    """A row for each experience, in order."""

    points: dict[Space, Points]
    members: Ints
    weights: Floats
    identities: Hashes

    def __len__(self) -> int:
        return len(self.members)

    def __getitem__(self, rows: slice | Ints | Mask) -> "Late":
        points = {space: placed[rows] for space, placed in self.points.items()}
        return Late(points, self.members[rows], self.weights[rows], self.identities[rows])

    @staticmethod
    def join(pieces: Sequence["Late"]) -> "Late":
        return Late(
            {space: Points.join([piece.points[space] for piece in pieces]) for space in pieces[0].points},
            np.concatenate([piece.members for piece in pieces]),
            np.concatenate([piece.weights for piece in pieces]),
            np.concatenate([piece.identities for piece in pieces]),
        )


@dataclass(frozen=True)
class Overlay:
    fitted: Schema
    schema: Schema  # with the late words and values
    start: int  # the first late experience's number
    late: Late | None  # none of them retired
    retired: Retired

    # Whether it leaves only some experiences, among which a search must then find as many as ever.
    is_limited = False

    @cached_property
    def columns(self) -> Ints:
        """Where each of the fit's values is, among all the values numbered end to end."""
        fitted = Values.of(self.fitted)
        columns: Ints = np.arange(fitted.count) + (self._values.offsets - fitted.offsets)[fitted.parts]
        return columns

    @cached_property
    def actions(self) -> Ints:
        """Experience × part."""
        parts = len(self.schema.parts)
        return np.empty((0, parts), np.int32) if self.late is None else self.late.members[:, Member.ACTION :]

    @cached_property
    def keys(self) -> Ints:
        """The late experiences' order keys."""
        if not self.late:
            return np.empty(0, np.int32)
        points = self.late.points["euclidean"]
        actions = self.actions[:, parts_by_name(self.schema)]
        rows = sortable(as_cells([points.numbers, points.codes, actions, self.late.weights]))
        return order_keys(rows, self.start)

    def widen(self, amounts: Floats) -> Floats:
        """Rows over the fit's values, with 0 for each later one."""
        wide = np.zeros((len(amounts), self._values.count), amounts.dtype)
        wide[:, self.columns] = amounts
        return wide

    def part_groups(self, fitted: Sequence[Sequence[int]]) -> tuple[tuple[int, ...], ...]:
        """Parts that the late experiences don't know together no longer share their voters."""
        split: dict[tuple[int, bytes], list[int]] = {}
        for index, parts in enumerate(fitted):
            for part in parts:
                split.setdefault((index, (self.actions[:, part] >= 0).tobytes()), []).append(part)
        return tuple(map(tuple, split.values()))

    def whole_actions(self, taken: Ints) -> Ints:
        late = self.actions[self.keys.argsort()]
        late = late * self._values.is_category
        actions = np.concatenate([taken, late[(late >= 0).all(axis=1)]])
        return actions[np.sort(np.unique(actions, axis=0, return_index=True)[1])]

    def prior(self, weights: Floats, firsts: Ints) -> Prior:
        if self.late is None:
            return Prior(Values.of(self.fitted), weights, firsts)
        counts, earliest = count_actions(
            self._values, LATE_FOLD + 1, self.late.members, self.late.weights, self.keys
        )
        counts[: len(weights), self.columns] = weights
        earliest[: len(firsts), self.columns] = firsts
        return Prior(self._values, counts, earliest)

    @cached_property
    def _values(self) -> Values:
        return Values.of(self.schema)

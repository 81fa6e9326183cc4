"""The input and the result of comparing a new table with the stored ones."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np

from dpipe.space.points import Ints, Mask
from dpipe_storage.experiences.contents import Batch

NO_EXPERIENCE = -1


@dataclass(frozen=True)
class Arrival:
    """A new table that has been written whole as a draft, and what the user has said about it."""

    table: Batch
    # The columns that every table of the store has, and those of them that a fit uses.
    columns: tuple[str, ...]
    used: tuple[str, ...]
    is_named: bool  # false for a frame and for standard input
    is_alone: bool  # whether it is the only table of its add
    is_resent: bool  # whether the last table of its name had the same content
    repeats: str | None  # "skip" or "keep", if the user has said what equal rows are
    restore: bool
    is_current: bool = False  # whether its lake shows that it is no outdated export


@dataclass
class Change:
    """What a table changes. Each array has an entry for each of the table's rows."""

    kept: Mask  # whether it is to be stored
    experiences: Ints  # the stored experience that it repeats or, if it is kept, succeeds
    replaced: Ints  # the standing experience that it replaces, if it is kept
    is_withdrawn: Mask  # whether it is left out because it was withdrawn
    edition_of: str | None = None
    notes: list[str] = field(default_factory=list)

    @classmethod
    def all_new(cls, rows: int) -> Self:
        nobody = np.full(rows, NO_EXPERIENCE)
        return cls(np.ones(rows, bool), nobody, nobody.copy(), np.zeros(rows, bool))

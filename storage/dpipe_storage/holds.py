"""Tables that are held back: their rows are stored and retired until the user accepts or discards them."""

from dataclasses import dataclass

from dpipe_storage.contents import Retirement


@dataclass(frozen=True)
class Hold:
    table: str  # the batch's folder
    rows: Retirement
    reason: str
    # The numbers of those rows that have since been withdrawn, or whose ids a later table has used.
    dropped: tuple[int, ...] = ()

    @property
    def count(self) -> int:
        return self.rows.count - len(self.dropped)


@dataclass(frozen=True)
class Agreement:
    """How well the served version decided one part of a table's actions. The shares are of its rows."""

    table: str  # the batch's folder
    part: str
    rows: int  # those with a known action; rows in one place count once
    right: float
    expected: float  # the share that would be right if the table were like the held-out rows
    chance: float  # the share that would be right if its actions were drawn at random
    sure: float  # the share that was decided with the usual confidence


@dataclass(frozen=True)
class Review:
    """What a log entry changes about the held tables."""

    held: tuple[Hold, ...] = ()
    changed: tuple[Hold, ...] = ()
    released: tuple[str, ...] = ()  # the tables that are held no longer
    # The latest tables that disagreed, but were too small to judge alone. None leaves them as they were.
    doubts: tuple[Agreement, ...] | None = None

    def applied_to(self, holds: tuple[Hold, ...]) -> tuple[Hold, ...]:
        by_table = {hold.table: hold for hold in (*holds, *self.changed, *self.held)}
        return tuple(hold for table, hold in by_table.items() if table not in self.released)

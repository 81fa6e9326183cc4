"""Tables that are held back: their rows are stored, but retired until the user accepts them."""

from dataclasses import dataclass

from dpipe_storage.experiences.contents import Retirement


@dataclass(frozen=True)
class Hold:
    table: str  # the batch's folder
    rows: Retirement
    reason: str


@dataclass(frozen=True)
class Review:
    """What a log entry changes about the held tables."""

    held: tuple[Hold, ...] = ()
    released: tuple[str, ...] = ()  # the tables that have been accepted or withdrawn

    def applied_to(self, holds: tuple[Hold, ...]) -> tuple[Hold, ...]:
        return (*(hold for hold in holds if hold.table not in self.released), *self.held)

"""What an entry of the log can say. The tags and the fields' names are the store's format."""

from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Any, TypeVar

import msgspec

from dpipe_storage.experiences.contents import Batch, Edition, Lake, Retirement, Successions
from dpipe_storage.experiences.holds import Review
from dpipe_storage.records import FORMAT_3

Stored = TypeVar("Stored", Batch, Retirement, Successions)


class Add(msgspec.Struct, frozen=True, tag="add"):
    batches: tuple[Batch, ...]
    roles: dict[str, Any]
    replaced: Retirement | None = None
    review: Review | None = None
    editions: tuple[Edition, ...] = ()
    successions: Successions | None = None
    lakes: Annotated[tuple[Lake, ...], FORMAT_3] = ()


class Withdraw(msgspec.Struct, frozen=True, tag="withdraw"):
    withdrawn: Retirement
    review: Review | None = None
    erase: Annotated[bool, FORMAT_3] = False  # whether an erasure of all that is withdrawn begins
    # It erases these experiences too. They have the ids that were named, but may have been retired otherwise.
    named: Annotated[tuple[int, ...], FORMAT_3] = ()


class Rewrite(msgspec.Struct, frozen=True, tag="rewrite"):
    """Runs of consecutive folders are each replaced by one, in which every experience has the same number.

    Each new record is listed under the first of the folders that it replaces.
    """

    replaced: Annotated[tuple[str, ...], FORMAT_3]
    previous: int = 0  # the entry of the rewrite before this one, or 0
    batches: dict[str, Batch] = {}
    retirements: dict[str, Retirement] = {}
    successions: dict[str, Successions] = {}
    erased: int = 0  # the withdrawn rows among the first so many retired experiences have been emptied

    @property
    def folders(self) -> list[str]:
        records = (*self.batches.values(), *self.retirements.values(), *self.successions.values())
        return [each.folder for each in records]  # type: ignore[attr-defined]

    def applied(self, old: tuple[Stored, ...], new: dict[str, Stored]) -> tuple[Stored, ...]:
        gone = set(self.replaced) - new.keys()
        return tuple(new.get(each.folder, each) for each in old if each.folder not in gone)


class Configure(msgspec.Struct, frozen=True, tag="configure"):
    """A fit has begun with these settings."""

    settings: dict[str, Any]


class Publish(msgspec.Struct, frozen=True, tag="publish"):
    """A version has been fitted. Versions are numbered from 1, in the order of these entries."""

    record: str
    batches: int  # it was fitted on this many of the log's first batches, and likewise `retirements`
    roles: dict[str, Any]
    retirements: int = 0
    # Serving is part of this entry, so that no crash leaves a version unserved after it passed its gate.
    serve: bool = False
    rejected: bool = False
    incremental: bool = False
    score: float | None = None
    attachments: dict[str, str] = {}  # it must not be served without these
    labelled: int | None = None  # how many of its experiences have a known part
    interval: tuple[float, float] | None = None  # of its score
    # Once batches have been rewritten, this counts instead: how many experiences were numbered and retired.
    extent: Annotated[tuple[int, int] | None, FORMAT_3] = None


class Serve(msgspec.Struct, frozen=True, tag="serve"):
    version: int
    replaces: int | None


class Attach(msgspec.Struct, frozen=True, tag="attach"):
    version: int
    kind: str
    folder: str


class Prune(msgspec.Struct, frozen=True, tag="prune"):
    """These versions cannot be opened any more, and these keys are about to be deleted."""

    versions: tuple[int, ...]
    deleted: tuple[str, ...]
    swept: Annotated[int, FORMAT_3] = 0  # so are the folders that rewrites up to this entry have replaced
    erasure: Annotated[int, FORMAT_3] = 0  # the erasure that this entry began has finished


Event = Add | Withdraw | Rewrite | Configure | Publish | Serve | Attach | Prune


@dataclass(frozen=True)
class Entry:
    time: datetime
    event: Event

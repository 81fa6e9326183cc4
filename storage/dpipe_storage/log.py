"""The log: numbered, create-only entries whose fold is the store's state.

Data is made durable first and its entry last. There are no locks: a writer that loses the race for a number
reads the log again, checks again and retries.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from typing import Any

import msgspec

from dpipe_storage.backends.files import PrunedError, StoreError
from dpipe_storage.experiences.contents import Batch, Contents, Edition, Retirement, Successions
from dpipe_storage.experiences.holds import Hold, Review
from dpipe_storage.log_files import (
    CHECKPOINTS,
    complete_pairs,
    count_entries,
    key_in,
    numbers_in,
    read_entry,
    write_entry,
)
from dpipe_storage.names import PENDING
from dpipe_storage.store import Store, top_folder

ENTRIES_PER_CHECKPOINT = 32
# This is longer than any writer runs.
DELETIONS_REMEMBERED = timedelta(days=30)


class Add(msgspec.Struct, frozen=True, tag="add"):
    batches: tuple[Batch, ...]
    roles: dict[str, Any]
    replaced: Retirement | None = None
    review: Review | None = None
    editions: tuple[Edition, ...] = ()
    successions: Successions | None = None


class Withdraw(msgspec.Struct, frozen=True, tag="withdraw"):
    withdrawn: Retirement
    review: Review | None = None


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


Event = Add | Withdraw | Configure | Publish | Serve | Attach | Prune


@dataclass(frozen=True)
class Entry:
    time: datetime
    event: Event


@dataclass(frozen=True)
class Listing:
    """What the log knows of a version."""

    published: Publish
    time: datetime
    # When it was published or, if later, stopped being served. Readers may linger after that.
    left: datetime
    was_served: bool = False
    pruned: bool = False
    attachments: dict[str, str] = field(default_factory=dict)  # the folder of each kind
    replaced: dict[str, datetime] = field(default_factory=dict)  # earlier such folders, and when they went


@dataclass(frozen=True)
class State:
    entries: int = 0
    contents: Contents = field(default_factory=Contents)
    versions: tuple[Listing, ...] = ()
    served: int | None = None
    # What the user last said of the columns.
    roles: dict[str, Any] = field(default_factory=dict)
    rollbacks: int = 0
    deleted: dict[str, datetime] = field(default_factory=dict)
    # What a fit was last given. Empty means the defaults.
    settings: dict[str, Any] = field(default_factory=dict)
    held: tuple[Hold, ...] = ()
    # These are apart from the contents, since an edition that brings nothing new changes no experience.
    editions: tuple[Edition, ...] = ()
    successions: tuple[Successions, ...] = ()

    @property
    def folders(self) -> set[str]:
        """All that the log names under `batches/`."""
        editions = {edition.folder for edition in self.editions if edition.folder}
        return self.contents.folders | editions | {each.folder for each in self.successions}

    def fitted(self, version: int) -> Contents:
        published = self.versions[version - 1].published
        contents = self.contents
        return Contents(contents.batches[: published.batches], contents.retirements[: published.retirements])

    def attachment(self, version: int | None, kind: str) -> str | None:
        return self.versions[version - 1].attachments.get(kind) if version else None

    def after(self, entry: Entry) -> "State":
        state = replace(self, entries=self.entries + 1)
        time = entry.time
        match event := entry.event:
            case Add():
                contents = self.contents.plus(event.batches, event.replaced)
                editions = self.editions + event.editions
                state = replace(state, contents=contents, roles=event.roles, editions=editions)
                if event.successions:
                    state = replace(state, successions=(*self.successions, event.successions))
                return state._reviewed(event.review)
            case Withdraw():
                return replace(state, contents=self.contents.plus((), event.withdrawn))._reviewed(
                    event.review
                )
            case Configure():
                return replace(state, settings=event.settings)
            case Publish():
                listing = Listing(
                    msgspec.structs.replace(event, roles={}), time, time, attachments=event.attachments
                )
                state = replace(state, versions=(*self.versions, listing), roles=event.roles)
                return state._serving(len(state.versions), time) if event.serve else state
            case Serve():
                return replace(state._serving(event.version, time), rollbacks=self.rollbacks + 1)
            case Attach():
                listing = self.versions[event.version - 1]
                replaced = {key: when for key, when in listing.replaced.items() if key not in self.deleted}
                if earlier := listing.attachments.get(event.kind):
                    replaced[earlier] = time
                attachments = listing.attachments | {event.kind: event.folder}
                return state._marking([event.version], attachments=attachments, replaced=replaced)
            case Prune():
                recent = {
                    key: when for key, when in self.deleted.items() if when > time - DELETIONS_REMEMBERED
                }
                state = state._marking(event.versions, pruned=True)
                return replace(state, deleted=recent | dict.fromkeys(event.deleted, time))

    def require_kept(self, folders: Iterable[str]) -> None:
        """Raise if a prune has deleted one of these folders. Call this before an entry names them."""
        if lost := sorted(self.deleted.keys() & set(map(top_folder, folders))):
            raise PrunedError(f"A prune has deleted {lost[0]}, which this run was using. Run it again.")

    def _reviewed(self, review: Review | None) -> "State":
        if review is None:
            return self
        retirements = (*self.contents.retirements, *(hold.rows for hold in review.held))
        return replace(
            self,
            contents=replace(self.contents, retirements=retirements),
            held=review.applied_to(self.held),
        )

    def _serving(self, version: int, time: datetime) -> "State":
        state = self._marking([self.served], left=time)._marking([version], was_served=True)
        return replace(state, served=version)

    def _marking(self, numbers: Iterable[int | None], **marks: Any) -> "State":
        versions = list(self.versions)
        for number in filter(None, numbers):
            versions[number - 1] = replace(versions[number - 1], **marks)
        return replace(self, versions=tuple(versions))


def read_state(store: Store, entries: int | None = None) -> State:
    """Return the latest state, or the state after the given number of entries."""
    checkpoints = numbers_in(store, CHECKPOINTS)
    if entries is None:
        entries = count_entries(store)
    state = State()
    if start := max((number for number in checkpoints if number <= entries), default=0):
        # A checkpoint only saves time, so the entries stand in for one that cannot be read.
        with suppress(StoreError):
            state = store.read(key_in(CHECKPOINTS, start), State)
    for number in range(state.entries + 1, entries + 1):
        state = state.after(read_entry(store, number, Entry))
    return state


def states_of(store: Store) -> Iterator[State]:
    """Yield the state after each entry in turn."""
    state = State()
    for number in range(1, count_entries(store) + 1):
        state = state.after(read_entry(store, number, Entry))
        yield state


def append(store: Store, propose: Callable[[State], Event | None]) -> State:
    """Log the event that `propose` returns for the latest state, unless it returns None."""
    while True:
        state = read_state(store)
        event = propose(state)
        # This is needed even with nothing to log, because a rerun reports what its killed run had logged.
        complete_pairs(store)
        if event is None:
            _unmark_logged(store, state)
            return state
        entry = Entry(datetime.now(UTC), event)
        if write_entry(store, state.entries + 1, entry):
            state = state.after(entry)
            # The entry stands, so nothing here must look like a failure.
            with suppress(OSError):
                _unmark_logged(store, state)
                if not state.entries % ENTRIES_PER_CHECKPOINT:
                    store.write(key_in(CHECKPOINTS, state.entries), state)
            return state


def _unmark_logged(store: Store, state: State) -> None:
    marks = {f"batches/{name}" for name in store.files.names("batches") if name.endswith(PENDING)}
    for mark in marks & {folder + PENDING for folder in state.folders}:
        store.remove(mark)


def unreadable(store: Store, key: str, problem: str) -> StoreError:
    """Return the error for a needed file that cannot be read, because it was pruned or is damaged."""
    with suppress(StoreError):
        if top_folder(key) in read_state(store).deleted:
            return PrunedError(
                f"This version of {store.root} has been pruned. Call refresh(), or open the store again."
            )
    return store.damaged(key, problem)

"""The log: numbered, create-only entries whose fold is the store's state.

Data is made durable first and its entry last. There are no locks: a writer that loses the race for a number
reads the log again, checks again and retries.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from itertools import accumulate
from typing import Annotated, Any, TypeVar

import msgspec

from dpipe_storage.backends.files import DamagedError, PrunedError, StoreError
from dpipe_storage.experiences.contents import (
    Batch,
    Contents,
    Edition,
    Lake,
    Retirement,
    Successions,
    with_lakes,
    with_starts,
)
from dpipe_storage.experiences.holds import Hold, Review
from dpipe_storage.log_files import (
    CHECKPOINTS,
    complete_last_pair,
    count_entries,
    count_entries_from,
    key_in,
    numbers_in,
    read_entry,
    write_entry,
)
from dpipe_storage.names import PENDING
from dpipe_storage.records import FORMAT_3
from dpipe_storage.store import Store, top_folder

Stored = TypeVar("Stored", Batch, Retirement, Successions)

ENTRIES_PER_CHECKPOINT = 32
# Beside the latest checkpoints, one in so many entries stays, from which an earlier state is replayed.
KEPT_CHECKPOINTS = 2
ENTRIES_PER_LASTING_CHECKPOINT = 256
# This is longer than any writer runs.
DELETIONS_REMEMBERED = timedelta(days=30)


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
class Erasure:
    """An erasure that has not finished."""

    entry: int
    versions: int  # so many first versions may hold erased values
    named: tuple[int, ...]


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
    lakes: Annotated[tuple[Lake, ...], FORMAT_3] = ()
    last_rewrite: Annotated[int, FORMAT_3] = 0  # its entry
    erased: Annotated[int, FORMAT_3] = 0  # as in `Rewrite`
    erasure: Annotated[Erasure | None, FORMAT_3] = None
    # A fit that began before this entry has read files that are gone, or rows that are being erased.
    outdated: Annotated[int, FORMAT_3] = 0

    @property
    def folders(self) -> set[str]:
        """All that the log names under `batches/`."""
        editions = {edition.folder for edition in self.editions if edition.folder}
        return self.contents.folders | editions | {each.folder for each in self.successions}

    def fitted(self, version: int) -> Contents:
        published = self.versions[version - 1].published
        contents = self.contents
        if published.extent:
            return contents.until(*published.extent)
        return Contents(contents.batches[: published.batches], contents.retirements[: published.retirements])

    def extents(self) -> list[tuple[int, int]]:
        """Return for each version how many experiences had been numbered and retired when it was fitted."""
        numbered = [0, *accumulate(batch.rows for batch in self.contents.batches)]
        retired = [0, *accumulate(each.count for each in self.contents.retirements)]
        published = (listing.published for listing in self.versions)
        return [each.extent or (numbered[each.batches], retired[each.retirements]) for each in published]

    def holds_erased(self, version: int | None) -> bool:
        return self.erasure is not None and version is not None and version <= self.erasure.versions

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
                if event.lakes:
                    state = replace(state, lakes=with_lakes(self.lakes, event.lakes))
                if event.successions:
                    state = replace(state, successions=(*self.successions, event.successions))
                return state._reviewed(event.review)
            case Withdraw():
                if event.erase:
                    named = (self.erasure.named if self.erasure else ()) + event.named
                    erasure = Erasure(state.entries, len(self.versions), named)
                    state = replace(state, erasure=erasure, outdated=state.entries)
                state = replace(state, contents=self.contents.plus((), event.withdrawn))
                return state._reviewed(event.review)
            case Rewrite():
                return state._rewritten(event)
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
                return replace(
                    state._marking(event.versions, pruned=True),
                    deleted=recent | dict.fromkeys(event.deleted, time),
                    outdated=max(self.outdated, event.swept),
                    erasure=None if self.erasure and self.erasure.entry == event.erasure else self.erasure,
                )

    def require_kept(self, folders: Iterable[str]) -> None:
        """Raise if a prune has deleted one of these folders. Call this before an entry names them."""
        if lost := sorted(self.deleted.keys() & set(map(top_folder, folders))):
            raise PrunedError(f"A prune has deleted {lost[0]}, which this run was using. Run it again.")

    def require_current(self, began: "State") -> None:
        """Raise if a fit that began at that state may not become a version."""
        if began.entries < self.outdated or began.contents.retired < self.erased:
            raise PrunedError("Tables that this fit has read have been erased or pruned since. Run it again.")

    def stored_as(self, contents: Contents, successions: tuple[Successions, ...]) -> "State":
        """Return this state with the same experiences in other folders."""
        versions = tuple(
            listing
            if listing.published.extent
            else replace(listing, published=msgspec.structs.replace(listing.published, extent=extent))
            for listing, extent in zip(self.versions, self.extents(), strict=True)
        )
        return replace(self, contents=contents, successions=successions, versions=versions)

    def _rewritten(self, event: Rewrite) -> "State":
        batches = event.applied(self.contents.batches, event.batches)
        contents = Contents(batches, event.applied(self.contents.retirements, event.retirements))
        # A rewritten batch lists its own sheets.
        spans = [range(start, start + batch.rows) for batch, start in with_starts(batches) if batch.tables]
        return replace(
            self.stored_as(contents, event.applied(self.successions, event.successions)),
            editions=tuple(each for each in self.editions if not any(map(each.is_sheet_in, spans))),
            last_rewrite=self.entries,
            erased=max(self.erased, event.erased),
        )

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
    """Return the latest state, or that after so many entries. Either names the folders of today."""
    checkpoints = numbers_in(store, CHECKPOINTS)
    latest = _replayed(store, checkpoints, count_entries_from(store, max(checkpoints, default=0)))
    if entries is None or entries == latest.entries:
        return latest
    state = _replayed(store, checkpoints, entries)
    if latest.last_rewrite <= entries:
        return state
    contents = latest.contents.until(state.contents.numbered, state.contents.retired)
    return state.stored_as(contents, latest.successions)


def _replayed(store: Store, checkpoints: list[int], entries: int) -> State:
    state = State()
    for start in (number for number in reversed(checkpoints) if number <= entries):
        # A checkpoint only saves time, so the entries stand in for one that cannot be read.
        with suppress(StoreError):
            state = store.read(key_in(CHECKPOINTS, start), State)
            break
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
        if state.entries:
            _complete(store, state.entries)
        if event is None:
            return state
        entry = Entry(datetime.now(UTC), event)
        if write_entry(store, state.entries + 1, entry):
            state = state.after(entry)
            # The entry stands, so nothing here must look like a failure.
            with suppress(OSError):
                _unmark(store, event)
                if isinstance(event, Rewrite) or not state.entries % ENTRIES_PER_CHECKPOINT:
                    write_checkpoint(store, state)
            return state


def write_checkpoint(store: Store, state: State) -> None:
    store.write(key_in(CHECKPOINTS, state.entries), state)
    for number in numbers_in(store, CHECKPOINTS)[:-KEPT_CHECKPOINTS]:
        if number % ENTRIES_PER_LASTING_CHECKPOINT:
            store.remove(key_in(CHECKPOINTS, number))


def _complete(store: Store, number: int) -> None:
    """Do what the writer of an entry may have been killed before doing."""
    complete_last_pair(store, number)
    with suppress(DamagedError):
        _unmark(store, read_entry(store, number, Entry).event)


def _unmark(store: Store, event: Event) -> None:
    folders = []
    if isinstance(event, Rewrite):
        folders = event.folders
    elif isinstance(event, Add | Withdraw):
        folders = sorted(State().after(Entry(datetime.now(UTC), event)).folders)
    # The marks go in order, so if the last has gone then all have.
    if folders and store.has(folders[-1] + PENDING):
        for folder in folders:
            store.remove(folder + PENDING)


def unreadable(store: Store, key: str, problem: str) -> StoreError:
    """Return the error for a needed file that cannot be read, because it was pruned or is damaged."""
    folder = top_folder(key)
    with suppress(StoreError):
        state = read_state(store)
        is_rewritten = (
            state.last_rewrite and folder.startswith("batches/batch-") and folder not in state.folders
        )
        if folder in state.deleted or is_rewritten:
            return PrunedError(
                f"This version of {store.root} has been pruned. Call refresh(), or open the store again."
            )
    return store.damaged(key, problem)

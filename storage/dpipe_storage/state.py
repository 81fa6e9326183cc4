"""A store's state, which is the fold of its log's entries."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from itertools import accumulate
from typing import Annotated, Any

import msgspec

from dpipe_storage.backends.files import PrunedError
from dpipe_storage.events import Add, Attach, Configure, Entry, Prune, Publish, Rewrite, Serve, Withdraw
from dpipe_storage.experiences.contents import Contents, Edition, Lake, Successions, with_lakes, with_starts
from dpipe_storage.experiences.holds import Hold, Review
from dpipe_storage.records import FORMAT_3
from dpipe_storage.store import top_folder

# This is longer than any writer runs.
DELETIONS_REMEMBERED = timedelta(days=30)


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

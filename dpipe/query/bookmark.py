"""A point in a store's log, from which another process opens the same version with the same overlay."""

from dataclasses import dataclass
from typing import Self

from dpipe.query.opened import OpenVersion
from dpipe.query.served import open_version
from dpipe_storage.log import State, read_state
from dpipe_storage.store import Store, StoreError


@dataclass(frozen=True)
class Bookmark:
    """Users' pickles name this class, so it keeps its name and its module."""

    entries: int
    # A store may be deleted and made again at one address.
    record: str
    version: int | None = None  # if one was asked for by number

    @classmethod
    def of(cls, state: State, version: int | None = None) -> Self:
        return cls(state.entries, state.versions[-1].published.record, version)

    def open(self, store: Store, *, keep: bool = True) -> OpenVersion:
        latest = read_state(Store.open(store.root))
        records = {listing.published.record for listing in latest.versions}
        if self.record not in records or latest.entries < self.entries:
            raise StoreError(
                f"{store.root} has been replaced by another store since it was opened. Open it again, or "
                "call refresh()."
            )
        state = latest if latest.entries == self.entries else read_state(store, self.entries)
        return open_version(store, self.version, keep=keep, state=state)

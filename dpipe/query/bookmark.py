"""A point in a store's log, from which another process opens the same version with the same overlay."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Self

from dpipe.errors import InputError
from dpipe.query.serving.opened import OpenVersion
from dpipe.query.serving.opening import deciding, open_version
from dpipe.query.serving.served import Served
from dpipe.version.record import read_version
from dpipe.version.state_name import StateName
from dpipe_storage.log import read_state
from dpipe_storage.state import State
from dpipe_storage.store import Store, StoreError

# A version's number, a decision's state, or None for what the store serves.
VersionOrState = int | str | None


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


@lru_cache(maxsize=1)
def opened_at(store: Store, bookmark: Bookmark) -> OpenVersion:
    """All the pieces of a table meet one version and one overlay, which each worker reads once."""
    return bookmark.open(store, keep=False)


def served_at(store: Store, bookmark: Bookmark) -> Served:
    return deciding(opened_at(store, bookmark))


def open_at(store: Store, which: VersionOrState, *, keep: bool = True) -> tuple[OpenVersion, Bookmark]:
    state, number = locate(store, which)
    return open_version(store, number, keep=keep, state=state), Bookmark.of(state, number)


def open_served_at(store: Store, which: VersionOrState, *, keep: bool = True) -> tuple[Served, Bookmark]:
    opened, bookmark = open_at(store, which, keep=keep)
    return deciding(opened), bookmark


def locate(store: Store, which: VersionOrState) -> tuple[State, int | None]:
    """The log as it stood, and the version to open as it was fitted, or None for the one served then."""
    latest = read_state(store)
    if not isinstance(which, str):
        return latest, which
    name = StateName.parse(which)
    if name.is_in(latest):
        # Only the latest state knows whether the version has been pruned.
        read_version(store, latest, name.version)
        state = read_state(store, name.entries)
        if name.is_in(state) and (name.as_fitted or state.served == name.version):
            return state, name.version if name.as_fitted else None
    raise InputError(f"{which} is not a state of {store.root}. Check it, or open the store that decided.")

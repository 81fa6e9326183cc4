"""Folders under `batches/` that the state does not name: drafts, rewritten ones and traces of lost entries.

A draft has a marker file beside it from before its first write until an entry names it. So a finished folder
with neither a marker nor an entry shows that the log is incomplete.
"""

from dataclasses import dataclass
from datetime import datetime

from dpipe_storage.events import Entry, Rewrite
from dpipe_storage.log import read_state
from dpipe_storage.log_files import read_entry
from dpipe_storage.names import PENDING, is_draft_name, owner_of
from dpipe_storage.state import State
from dpipe_storage.store import Store


@dataclass(frozen=True)
class Replacement:
    """The entry that replaced a folder."""

    entry: int
    time: datetime
    erases: bool


def superseded_folders(store: Store, state: State) -> dict[str, Replacement]:
    """Find the folders that rewrites have replaced, and that no prune has deleted yet."""
    number = state.last_rewrite
    names = set(store.files.names("batches")) if number else set()
    unexplained = {f"batches/{name}" for name in names if name + PENDING not in names} - _named(state)
    unexplained = set(filter(is_draft_name, unexplained))
    found = dict[str, Replacement]()
    while number and unexplained:
        entry = read_entry(store, number, Entry)
        rewrite = entry.event
        assert isinstance(rewrite, Rewrite)
        own = unexplained.intersection(rewrite.replaced)
        found |= dict.fromkeys(own, Replacement(number, entry.time, bool(rewrite.erased)))
        unexplained -= own
        number = rewrite.previous
    return found


def traces_of_lost_entries(store: Store, state: State) -> list[str]:
    """List those traces. Format 1 had no markers, so there a killed command can also have left one."""
    named = _named(state) | superseded_folders(store, state).keys()
    keys = [f"{folder}/{name}" for folder in ("batches", "versions") for name in store.files.names(folder)]
    if not (traces := {key for key in keys if key not in named and _is_trace(store, key)}):
        return []
    # A writer may have logged one meanwhile.
    state = read_state(store)
    return sorted(traces - _named(state) - superseded_folders(store, state).keys())


def _named(state: State) -> set[str]:
    return {*state.folders, *state.deleted, *(each.published.record for each in state.versions)}


def _is_trace(store: Store, key: str) -> bool:
    if key.startswith("versions/"):
        return owner_of(key) is not None and store.format_of(key) == 1
    if not is_draft_name(key) or store.has(key + PENDING):
        return False
    if key.startswith("batches/batch-"):
        return store.has(f"{key}/profiles.json")
    return any(map(owner_of, store.files.walk(key)))

"""Folders under `batches/` that no log entry names. Each is a draft, or the trace of a lost entry.

A draft has a marker file beside it from before its first write until an entry names it. So a finished folder
with neither a marker nor an entry shows that the log is incomplete.
"""

from dpipe_storage.log import State, read_state
from dpipe_storage.names import PENDING, is_draft_name, owner_of
from dpipe_storage.store import Store


def traces_of_lost_entries(store: Store, state: State) -> list[str]:
    """List those traces. Format 1 had no markers, so there a killed command can also have left one."""
    named = _named(state)
    keys = [f"{folder}/{name}" for folder in ("batches", "versions") for name in store.files.names(folder)]
    traces = [key for key in keys if key not in named and _is_trace(store, key)]
    # A writer may have logged one meanwhile.
    return sorted(set(traces) - _named(read_state(store))) if traces else []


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

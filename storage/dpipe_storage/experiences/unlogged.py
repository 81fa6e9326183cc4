"""Folders under `batches/` that no entry names: drafts, or the last trace of an entry that has been lost.

A draft has a mark beside it from before its first file until an entry names it. So a finished folder with
neither mark nor entry shows that the log is incomplete.
"""

from dpipe_storage.log import State, read_state
from dpipe_storage.names import PENDING, is_draft_name, owner_of
from dpipe_storage.store import Store


def traces_of_lost_entries(store: Store, state: State) -> list[str]:
    """Format 1 made no marks, so there they may also be from a command that was killed at its last step."""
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

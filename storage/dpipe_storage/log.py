"""Reading and appending to the log: numbered, create-only entries whose fold is the store's state.

Data is made durable first and its entry last. There are no locks: a writer that loses the race for a number
reads the log again, checks again and retries.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import UTC, datetime

from dpipe_storage.backends.files import DamagedError, PrunedError, StoreError
from dpipe_storage.events import Add, Entry, Event, Rewrite, Withdraw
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
from dpipe_storage.state import State
from dpipe_storage.store import Store, top_folder

ENTRIES_PER_CHECKPOINT = 32
# Beside the latest checkpoints, one in so many entries stays, from which an earlier state is replayed.
KEPT_CHECKPOINTS = 2
ENTRIES_PER_LASTING_CHECKPOINT = 256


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

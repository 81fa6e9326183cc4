"""What `prune` and `verify` do with the journals."""

import time
from collections.abc import Iterator
from contextlib import suppress
from datetime import timedelta
from typing import get_args

from dpipe_storage.backends.files import DamagedError
from dpipe_storage.chunks import Damage, damaged_record
from dpipe_storage.journal.lookup import damaged_runs, index_folder, list_runs, update_index
from dpipe_storage.journal.segments import Journal, JournalName, first_open_hour, hour_of
from dpipe_storage.store import Store

STATES = "states.json"
UNFINISHED_RUN = timedelta(days=1)


def journals_of(store: Store) -> list[Journal]:
    return [Journal(store, name) for name in get_args(JournalName)]


def recorded_states(store: Store, age: timedelta) -> set[str]:
    """The states of the decisions that were recorded within this time, and up to an hour before it."""
    journal = Journal(store, "decisions")
    return {state for hour in journal.hours(_hour_at(age)) for state in _states_in(journal, hour)}


def prune_journals(store: Store, age: timedelta | None) -> int:
    """Delete the rows that are older than `age`, bring the indexes up to date, and count the bytes freed."""
    freed = 0
    for journal in journals_of(store):
        if age is not None:
            freed += journal.delete_before(min(_hour_at(age), first_open_hour()))
        # Another process may be merging the same runs, and a look-up reports a damaged one.
        with suppress(FileNotFoundError, DamagedError):
            update_index(journal)
        finished = tuple(run.folder for run in list_runs(journal))
        for key, file in store.files.walk(index_folder(journal)).items():
            if not key.startswith(finished) and file.modified < time.time() - UNFINISHED_RUN.total_seconds():
                store.remove(key.rpartition("/")[0])
    return freed


def damage_of_journals(store: Store) -> Iterator[Damage]:
    for journal in journals_of(store):
        for hour in journal.hours():
            if store.has(key := f"{journal.folder(hour)}/{STATES}"):
                yield from damaged_record(store, key)
            for segment in journal.segments(hour):
                try:
                    journal.read(segment, [])
                except DamagedError:
                    yield Damage(segment.key, "fails its checksum")
                except FileNotFoundError:  # it has been merged meanwhile
                    continue
        yield from (Damage(key, "is missing") for key in journal.missing())
        yield from (
            Damage(key, "marks an index with a damaged or missing piece") for key in damaged_runs(journal)
        )


def _hour_at(age: timedelta) -> int:
    return hour_of(time.time() - age.total_seconds())


def _states_in(journal: Journal, hour: int) -> set[str]:
    key = f"{journal.folder(hour)}/{STATES}"
    with suppress(DamagedError):
        return set(journal.store.read(key, list[str]))
    is_closed = hour < first_open_hour()
    # A damaged segment's decisions cannot be replayed anyway, and must not stop every prune.
    tables = (table for _, table in journal.scan(hour, ["state"], skips_damaged=True))
    states = {state for table in tables for state in table["state"].unique().to_pylist()}
    if is_closed:
        journal.store.write(key, sorted(states))
    return states

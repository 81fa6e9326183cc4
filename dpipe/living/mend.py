"""Repairing the damage to a store that needs neither a backup nor a fit."""

from contextlib import suppress
from typing import Any

from dpipe.ingest.profiles.profile import profile_rows, write_profiles
from dpipe.living.verify import find_problems, verify
from dpipe.space.schema import Roles
from dpipe_storage.arrays import create_array, create_group
from dpipe_storage.backends.files import DamagedError
from dpipe_storage.events import Add, Entry, Prune
from dpipe_storage.experiences.batch_layout import implied_arrays
from dpipe_storage.experiences.contents import Contents, with_starts
from dpipe_storage.experiences.retired import NOBODY
from dpipe_storage.experiences.table_list import TableList
from dpipe_storage.log import append
from dpipe_storage.log_files import complete_pairs, count_entries, read_entry, sound_twin
from dpipe_storage.names import DESCRIPTION, TABLE_LIST
from dpipe_storage.state import State
from dpipe_storage.store import MARKER, MEND, REDUNDANT, Store, top_folder


def mend(location: str) -> dict[str, Any]:
    """Repair the store, and return what `verify` then finds, with the `mended` keys and `pruned` versions."""
    store = Store.at(location)
    state, problems = find_problems(location)
    keys = [each.key for each in problems if each.mend == MEND and not each.versions]
    _describe_again(store, state, set(keys))
    # A batch's profiles are made with the help of its tables.
    for key in sorted(keys, key=lambda key: key.endswith("profiles.json")):
        if not key.endswith(DESCRIPTION):
            _mend_file(store, state.contents, key)
    complete_pairs(store)
    pruned = _prune(store, {number for each in problems for number in each.versions})
    found = verify(location)
    left = {each["key"] for each in found["problems"]}
    return found | {"mended": [key for key in keys if key not in left], "pruned": pruned}


def _describe_again(store: Store, state: State, keys: set[str]) -> None:
    """Rewrite the damaged Zarr descriptions among `keys`, from what the log implies."""

    def cleared(folder: str) -> bool:
        key = f"{folder}/{DESCRIPTION}"
        if key in keys:
            store.remove(key)
            store.files.forget(key)
        return key in keys

    for batch in state.contents.batches:
        if cleared(batch.folder):
            create_group(store, batch.folder)
            store.files.make_durable(batch.folder)
    for array in implied_arrays(store, state):
        if cleared(array.key):
            create_array(
                store,
                array.key,
                array.shape,
                array.data_type,
                array.dimensions,
                chunk_rows=array.chunk_rows,
                compress=array.compressed,
            )
            store.files.make_durable(array.key)


def _mend_file(store: Store, contents: Contents, key: str) -> None:
    if key == MARKER:
        store.mark()
    elif twin := sound_twin(store, key):
        store.files.put(key, store.bytes_of(twin))
        store.files.make_durable(key.partition("/")[0])
    elif batch := next((each for each in contents.batches if key == f"{each.folder}/profiles.json"), None):
        # If the batch's rows are damaged too, `verify` goes on to say so.
        with suppress(DamagedError):
            profiles = profile_rows(store, batch, NOBODY, Roles())
            store.remove(key)
            write_profiles(store, batch.folder, profiles)
    elif key.endswith(TABLE_LIST):
        _list_tables_again(store, contents, key)
    elif REDUNDANT.fullmatch(key):
        # The file is only a cache.
        store.remove(key)


def _list_tables_again(store: Store, contents: Contents, key: str) -> None:
    events = (read_entry(store, number, Entry).event for number in range(1, count_entries(store) + 1))
    adds = [event for event in events if isinstance(event, Add)]
    batch, start = next(pair for pair in with_starts(contents.batches) if top_folder(key) == pair[0].folder)
    span = range(start, start + batch.rows)
    tables = [
        table for table, first in with_starts([t for add in adds for t in add.batches]) if first in span
    ]
    sheets = [edition for add in adds for edition in add.editions if edition.is_sheet_in(span)]
    store.replace(key, TableList.of(tables, sheets))


def _prune(store: Store, damaged: set[int]) -> list[int]:
    """Mark the damaged versions that are not served as pruned. A later prune deletes their files."""
    numbers: list[int] = []

    def propose(state: State) -> Prune | None:
        numbers[:] = [n for n in sorted(damaged) if n != state.served and not state.versions[n - 1].pruned]
        return Prune(tuple(numbers), ()) if numbers else None

    if damaged:
        append(store, propose)
    return numbers

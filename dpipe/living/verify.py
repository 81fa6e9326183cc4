"""Checking every file of a store against its checksum, and finding the mend for each that fails."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from dpipe.query.info import as_json
from dpipe.version.record import Version
from dpipe_storage.backends.files import DamagedError
from dpipe_storage.chunks import Damage, damaged_record, find_damage, is_sound
from dpipe_storage.descriptions import describe
from dpipe_storage.experiences.batch_layout import ImpliedArray, implied_arrays
from dpipe_storage.experiences.unlogged import traces_of_lost_entries
from dpipe_storage.journal.upkeep import damage_of_journals
from dpipe_storage.log import read_state, states_of
from dpipe_storage.log_files import (
    CHECKPOINTS,
    LOG,
    damage_of_copies,
    damage_of_entries,
    key_in,
    numbers_in,
    sound_twin,
)
from dpipe_storage.names import DESCRIPTION, TABLE_LIST, is_index, owner_of
from dpipe_storage.outputs import Output, damage_of
from dpipe_storage.state import Listing, State
from dpipe_storage.store import FINISH_ERASURE, MARKER, MEND, REFIT, RESTORE, Store, mend_of

LOST_ENTRY = (
    "The log has lost its end, unless a release that wrote format 1 was killed while it wrote this. Restore "
    "`log` from a backup. If there is none, delete what is named here, and run your last commands again."
)


@dataclass(frozen=True)
class Problem:
    key: str
    problem: str
    mend: str
    versions: tuple[int, ...] = ()


def verify(location: str) -> dict[str, Any]:
    """Reads every file that the log, the experiences and the unpruned versions consist of."""
    state, problems = find_problems(location)
    listed = [
        as_json(each) | {"rebuildable": each.mend in (MEND, REFIT, FINISH_ERASURE)} for each in problems
    ]
    return {"sound": not problems, "served": state.served, "problems": listed}


def find_problems(location: str) -> tuple[State, list[Problem]]:
    """The state is as much as the log still tells of."""
    store = Store.at(location)
    problems = list(_of_marker(store))
    problems += _of_log(store)
    state = State()
    with suppress(DamagedError):
        for state in states_of(store):  # noqa: B007
            pass
        problems += [
            Problem(key, "is in no entry of the log", LOST_ENTRY)
            for key in traces_of_lost_entries(store, state)
        ]
    if state.erasure:
        problems.append(
            Problem(key_in(LOG, state.erasure.entry), "began an unfinished erasure", FINISH_ERASURE)
        )
    problems += _of_experiences(store, state)
    problems += _of_indexes(store)
    problems += _of_versions(store, state)
    problems += map(_problem, damage_of_journals(store))
    return state, problems


def _of_marker(store: Store) -> Iterator[Problem]:
    try:
        Store.open(store.root)
    except DamagedError:
        # A store that a later release made has that release's format in its first entry too.
        if any(damaged_record(store, key_in(LOG, 1))):
            raise
        yield Problem(MARKER, "is not as it was written" if store.has(MARKER) else "is missing", MEND)


def _of_log(store: Store) -> Iterator[Problem]:
    for damage in [*damage_of_entries(store), *damage_of_copies(store)]:
        yield Problem(damage.key, damage.problem, MEND if sound_twin(store, damage.key) else RESTORE)
    for number in numbers_in(store, CHECKPOINTS):
        yield from map(_problem, damaged_record(store, key_in(CHECKPOINTS, number)))


def _of_experiences(store: Store, state: State) -> Iterator[Problem]:
    implied = {array.key: array for array in implied_arrays(store, state)}
    found = [damage for folder in sorted(state.folders) for damage in find_damage(store, folder)]
    found += [damage for array in implied.values() for damage in _against_log(store, array)]
    for batch in state.contents.batches:
        names = {"profiles.json", *store.files.names(batch.folder)}
        if batch.tables:
            names.add(TABLE_LIST)
        if DESCRIPTION not in names:
            found.append(Damage(f"{batch.folder}/{DESCRIPTION}", "is missing"))
        for key in (
            f"{batch.folder}/{name}" for name in sorted(names) if name.startswith(("profiles", TABLE_LIST))
        ):
            found += damaged_record(store, key) if owner_of(key) else ()
    groups = {batch.folder for batch in state.contents.batches}
    for damage in {each.key: each for each in found}.values():
        parent, _, name = damage.key.rpartition("/")
        # A batch's `text` can be described again once its `starts` has been.
        is_known = parent in implied or parent.removesuffix("/text") in groups
        is_unknown = name == DESCRIPTION and not is_known
        yield replace(_problem(damage), mend=RESTORE) if is_unknown else _problem(damage)


def _against_log(store: Store, array: ImpliedArray) -> Iterator[Damage]:
    """This finds an array that has gone whole, and a description without a checksum that has changed."""
    key = f"{array.key}/{DESCRIPTION}"
    try:
        if describe(store, array.key, store.bytes_of(key)) == array.description:
            return
        yield Damage(key, "does not agree with the log")
    except FileNotFoundError:
        yield Damage(key, "is missing")
    except DamagedError:
        yield Damage(key, "is not as it was written")
    for chunk in (f"{array.key}/{name}" for name in array.description.chunks()):
        if not store.has(chunk):
            yield Damage(chunk, "is missing")


def _of_indexes(store: Store) -> Iterator[Problem]:
    for key in filter(is_index, store.files.walk("indexes")):
        with suppress(FileNotFoundError):
            if not is_sound(store.files.pieces(key)):
                yield Problem(key, "fails its checksum", MEND)


def _of_versions(store: Store, state: State) -> Iterator[Problem]:
    found: dict[Damage, list[int]] = {}
    checked: dict[str, list[Damage]] = {}
    folders = state.folders
    for number, listing in enumerate(state.versions, 1):
        for damage in () if listing.pruned else _of_version(store, listing, folders, checked):
            found.setdefault(damage, []).append(number)
    # A prune may have come meanwhile.
    with suppress(DamagedError):
        state = read_state(store) if found else state
    for damage, numbers in found.items():
        if kept := tuple(number for number in numbers if not state.versions[number - 1].pruned):
            yield Problem(damage.key, damage.problem, REFIT if state.served in kept else MEND, kept)


def _of_version(
    store: Store, listing: Listing, logged: set[str], checked: dict[str, list[Damage]]
) -> Iterator[Damage]:
    if damaged := list(damaged_record(store, listing.published.record)):
        yield from damaged
        return
    version = store.read(listing.published.record, Version)
    for folder in sorted(version.retirement_folders - logged):
        yield from find_damage(store, folder) if store.files.walk(folder) else [Damage(folder, "is missing")]
    for folder in sorted({*version.folders_for(logged), *listing.attachments.values()}):
        if folder not in checked:
            try:
                checked[folder] = list(damage_of(store, store.read(f"{folder}.json", Output)))
            except DamagedError:
                checked[folder] = [*find_damage(store, folder), *damaged_record(store, f"{folder}.json")]
        yield from checked[folder]


def _problem(damage: Damage) -> Problem:
    return Problem(damage.key, damage.problem, mend_of(damage.key))

"""Checking every file of a store against its checksum."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from dpipe.query.info import as_json
from dpipe.query.version import Version
from dpipe_storage.batches import batch_arrays
from dpipe_storage.chunks import DESCRIPTION, Damage, damaged_record, find_damage
from dpipe_storage.files import DamagedError
from dpipe_storage.log import Entry, Listing, State, key_in, numbers_in, read_state
from dpipe_storage.outputs import damage_of, records_of
from dpipe_storage.store import Store, can_be_rebuilt, mend_of


def verify(location: str) -> dict[str, Any]:
    """Reads every file that the log, the experiences and the unpruned versions consist of."""
    store = Store.open(location)
    found: dict[Damage, list[int]] = {damage: [] for damage in _of_log(store)}
    state = State()
    with suppress(DamagedError):  # as much as the log still tells of
        for state in _states(store):  # noqa: B007
            pass
    found |= {damage: [] for damage in _of_experiences(store, state)}
    checked: dict[str, list[Damage]] = {}
    for number, listing in enumerate(state.versions, 1):
        for damage in () if listing.pruned else _of_version(store, listing, checked):
            found.setdefault(damage, []).append(number)
    # A prune may have come meanwhile.
    with suppress(DamagedError):
        versions = read_state(store).versions
        found = {
            d: kept
            for d, ns in found.items()
            if (kept := [n for n in ns if not versions[n - 1].pruned]) or not ns
        }
    problems = [
        as_json(damage)
        | {"versions": numbers, "rebuildable": can_be_rebuilt(damage.key), "mend": mend_of(damage.key)}
        for damage, numbers in found.items()
    ]
    return {"sound": not problems, "served": state.served, "problems": problems}


def _states(store: Store) -> Iterator[State]:
    state = State()
    for number in range(1, max(numbers_in(store, "log"), default=0) + 1):
        yield (state := state.after(store.read(key_in("log", number), Entry)))


def _of_log(store: Store) -> Iterator[Damage]:
    checkpoints = numbers_in(store, "checkpoints")
    for number in range(1, max([0, *checkpoints, *numbers_in(store, "log")]) + 1):
        yield from damaged_record(store, key_in("log", number))
    for number in checkpoints:
        yield from damaged_record(store, key_in("checkpoints", number))


def _of_experiences(store: Store, state: State) -> Iterator[Damage]:
    arrays = [retirement.folder for retirement in state.contents.retirements]
    for batch in state.contents.batches:
        yield from damaged_record(store, f"{batch.folder}/profiles.json")
        arrays += batch_arrays(store, batch)
    for array in arrays:
        yield from find_damage(store, array)
        if not store.has(f"{array}/{DESCRIPTION}"):
            yield Damage(f"{array}/{DESCRIPTION}", "is missing")


def _of_version(store: Store, listing: Listing, checked: dict[str, list[Damage]]) -> Iterator[Damage]:
    if damaged := list(damaged_record(store, listing.published.record)):
        yield from damaged
        return
    for folder in sorted(
        {*store.read(listing.published.record, Version).folders, *listing.attachments.values()}
    ):
        if folder not in checked:
            outputs = (o for _, o in records_of(store, folder.rpartition("-")[0]) if o.folder == folder)
            if (output := next(outputs, None)) is not None:
                checked[folder] = list(damage_of(store, output))
            else:
                checked[folder] = [*find_damage(store, folder), *damaged_record(store, f"{folder}.json")]
        yield from checked[folder]

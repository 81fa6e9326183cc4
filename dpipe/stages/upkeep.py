"""Looking after a store's versions: rolling back, pruning and verifying."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import timedelta
from typing import Any

from dpipe.errors import InputError
from dpipe.query.info import as_json
from dpipe.query.version import Version, read_version, report_key
from storage.batches import batch_arrays
from storage.chunks import DESCRIPTION, Damage, damaged_record, find_damage
from storage.files import DamagedError
from storage.log import Entry, Listing, Serve, State, append, key_in, numbers_in, read_state
from storage.outputs import damage_of, records_of
from storage.prune import prune as prune_store
from storage.store import Store, can_be_rebuilt, mend_of

KEPT_VERSIONS, GRACE_MINUTES = 2, 60.0


def rollback(location: str, number: int | None) -> dict[str, Any]:
    """Serve this version, or the last one that was served before the one that is."""
    store = Store.open(location)
    replaced = read_state(store).served

    def serve(state: State) -> Serve | None:
        if state.served != replaced:
            raise InputError(f"Version {state.served} has just been served. Look at `dpipe info` again.")
        earlier = [
            n for n, v in enumerate(state.versions[: (replaced or 1) - 1], 1) if v.was_served and not v.pruned
        ]
        if number is None and not earlier:
            raise InputError(f"{location} has no earlier version to go back to. `dpipe info` lists them.")
        wanted, _ = read_version(store, state, earlier[-1] if number is None else number)
        return None if wanted == replaced else Serve(wanted, replaced)

    return {"version": append(store, serve).served, "replaced": replaced}


def prune(location: str, keep: int = KEPT_VERSIONS, grace_minutes: float = GRACE_MINUTES) -> dict[str, Any]:
    if keep < 0 or not 0 <= grace_minutes < 1e9:
        raise InputError("--keep and --grace are 0 or more.")
    store = Store.open(location)

    def needs(listing: Listing) -> set[str]:
        record = listing.published.record
        return {*store.read(record, Version).folders, *listing.attachments.values(), report_key(record)}

    return as_json(prune_store(store, keep, timedelta(minutes=grace_minutes), needs))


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

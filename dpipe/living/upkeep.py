"""Looking after a store's versions: rolling back, pruning, and the end of an erasure."""

from dataclasses import replace
from datetime import timedelta
from functools import partial
from typing import Any

from dpipe.errors import InputError
from dpipe.living.erasing import erase_withdrawn
from dpipe.living.holding import accept_fitted
from dpipe.query.info import as_json
from dpipe.settings import GRACE_MINUTES, KEPT_VERSIONS, REPLAY_DAYS
from dpipe.space.stored_vectors import stored_folders
from dpipe.version.record import Version, read_version, report_key
from dpipe.version.state_name import StateName
from dpipe_storage.journal.upkeep import prune_journals, recorded_states
from dpipe_storage.log import Listing, Prune, Serve, State, append, read_state
from dpipe_storage.prune import Retention, is_swept
from dpipe_storage.prune import prune as prune_store
from dpipe_storage.store import FINISH_ERASURE, Store, StoreError


def rollback(location: str, number: int | None) -> dict[str, Any]:
    """Serve version `number`. The default is the newest earlier version that has been served."""
    store = Store.open(location)
    replaced = read_state(store).served

    def serve(state: State) -> Serve | None:
        if state.served != replaced:
            raise InputError(
                f"Another run has just served version {state.served}. Check `dpipe info`, and try again."
            )
        earlier = [
            n for n, v in enumerate(state.versions[: (replaced or 1) - 1], 1) if v.was_served and not v.pruned
        ]
        if number is None and not earlier:
            raise InputError(f"{location} has no earlier version to go back to. See `dpipe info`.")
        wanted, _ = read_version(store, state, earlier[-1] if number is None else number)
        if wanted != replaced and state.holds_erased(wanted):
            raise InputError(f"Version {wanted} holds rows that are being erased. {FINISH_ERASURE}")
        return None if wanted == replaced else Serve(wanted, replaced)

    state = append(store, serve)
    accept_fitted(location, state)
    return {"version": state.served, "replaced": replaced}


def prune(
    location: str,
    keep: int = KEPT_VERSIONS,
    grace_minutes: float = GRACE_MINUTES,
    record_days: float | None = None,
    replay_days: float = REPLAY_DAYS,
) -> dict[str, Any]:
    if keep < 0 or not 0 <= grace_minutes < 1e9:
        raise InputError("--keep and --grace must be 0 or more.")
    if not (0 <= (record_days or 0) < 1e5 and 0 <= replay_days < 1e5):
        raise InputError("--keep-records and --replay must be numbers of days, 0 or more.")
    store = Store.open(location)
    freed = prune_journals(store, None if record_days is None else timedelta(days=record_days))
    states = recorded_states(store, timedelta(days=replay_days)) if replay_days else ()
    recorded = {StateName.parse(text).version for text in states}
    done = _prune(store, Retention(keep, timedelta(minutes=grace_minutes), recorded))
    if recorded:
        versions = read_state(store).versions
        done["replayed"] = [number for number in sorted(recorded) if not versions[number - 1].pruned]
    return done | {"freed_bytes": done["freed_bytes"] + freed}


def finish_erasure(store: Store, entry: int) -> int:
    """Delete all but the served version, which must be free of withdrawn rows, and count the rows erased."""
    erased: int = _prune(store, Retention(0, timedelta(0), unfinished=False))["erased"]
    if not is_swept(store, read_state(store), partial(_needs, store)):
        raise StoreError(
            f"The erasure has not finished, because some files of {store.root} could not be deleted. Check "
            "their permissions and run `dpipe verify`. Then run `dpipe withdraw --erase` again."
        )
    append(store, lambda _: Prune((), (), erasure=entry))
    return erased


def _prune(store: Store, retention: Retention) -> dict[str, Any]:
    """Versions go first, which makes room for the batches that are then written without withdrawn rows."""
    needs = partial(_needs, store)
    pruned = prune_store(store, retention, needs)
    if erased := erase_withdrawn(store, pruned.waiting):
        pruned = replace(
            pruned, freed_bytes=pruned.freed_bytes + prune_store(store, retention, needs).freed_bytes
        )
    return as_json(pruned) | {"erased": erased}


def _needs(store: Store, listing: Listing, batches: set[str]) -> set[str]:
    record = listing.published.record
    version = store.read(record, Version)
    embedded = (feature for feature in version.schema.features if feature.embedding)
    vectors = [folder for feature in embedded for folder in stored_folders(store, feature, batches)]
    folders = version.folders_for(batches) | version.retirement_folders
    return {*folders, *vectors, *listing.attachments.values(), report_key(record)}

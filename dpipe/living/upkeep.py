"""Looking after a store's versions: rolling back and pruning."""

from datetime import timedelta
from typing import Any

from dpipe.errors import InputError
from dpipe.living.holding import accept_fitted
from dpipe.query.info import as_json
from dpipe.settings import GRACE_MINUTES, KEPT_VERSIONS
from dpipe.space.stored_vectors import unlisted_folders
from dpipe.version.record import Version, read_version, report_key
from dpipe_storage.journal.upkeep import prune_journals
from dpipe_storage.log import Listing, Serve, State, append, read_state
from dpipe_storage.prune import prune as prune_store
from dpipe_storage.store import Store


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
        return None if wanted == replaced else Serve(wanted, replaced)

    state = append(store, serve)
    accept_fitted(location, state)
    return {"version": state.served, "replaced": replaced}


def prune(
    location: str,
    keep: int = KEPT_VERSIONS,
    grace_minutes: float = GRACE_MINUTES,
    record_days: float | None = None,
) -> dict[str, Any]:
    if keep < 0 or not 0 <= grace_minutes < 1e9:
        raise InputError("--keep and --grace must be 0 or more.")
    if record_days is not None and not 0 <= record_days < 1e6:
        raise InputError("--keep-records must be a number of days, 0 or more.")
    store = Store.open(location)
    freed = prune_journals(store, None if record_days is None else timedelta(days=record_days))
    batches = read_state(store).contents.batches

    def needs(listing: Listing) -> set[str]:
        record = listing.published.record
        version = store.read(record, Version)
        late = [
            folder
            for feature in version.schema.features
            for batch in (batches[listing.published.batches :] if feature.embedding else ())
            for folder in unlisted_folders(store, feature, batch)
        ]
        return {*version.folders, *late, *listing.attachments.values(), report_key(record)}

    pruned = prune_store(store, keep, timedelta(minutes=grace_minutes), needs)
    return as_json(pruned) | {"freed_bytes": pruned.freed_bytes + freed}

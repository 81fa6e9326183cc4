"""Looking after a store's versions: rolling back and pruning."""

from datetime import timedelta
from typing import Any

from dpipe.errors import InputError
from dpipe.living.erasure.pruning import prune_and_erase
from dpipe.living.holding import accept_fitted
from dpipe.settings import GRACE_MINUTES, KEPT_VERSIONS, REPLAY_DAYS
from dpipe.version.record import read_version
from dpipe.version.state_name import StateName
from dpipe_storage.events import Serve
from dpipe_storage.journal.upkeep import prune_journals, recorded_states
from dpipe_storage.log import append, read_state
from dpipe_storage.prune import Retention
from dpipe_storage.state import State
from dpipe_storage.store import FINISH_ERASURE, Store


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
    done = prune_and_erase(store, Retention(keep, timedelta(minutes=grace_minutes), recorded))
    if recorded:
        versions = read_state(store).versions
        done["replayed"] = [number for number in sorted(recorded) if not versions[number - 1].pruned]
    return done | {"freed_bytes": done["freed_bytes"] + freed}

"""The places that an erasure does not reach."""

from dpipe_storage.store import Store


def out_of_reach(store: Store, *, is_team: bool) -> list[str]:
    """List what may still hold erased values."""
    places = [
        "The files that the rows came from, such as an inbox's, and any exports, saved reports and backups.",
        "Running programs, until they call refresh(), and decisions that a service has yet to record.",
        "What a fit that was running has written since. Erase again once it has stopped.",
        "Prefect's logs and artifacts.",
        "Recorded decisions on the same case under another id or none, if a feature differed or other cases "
        "may have the same features. Erase those ids too.",
    ]
    if store.is_remote:
        places += [
            "Earlier objects that the bucket's versioning keeps.",
            "Other machines' caches of the bucket.",
        ]
    else:
        places.append("The file system's snapshots and freed blocks.")
    if is_team:
        return [
            *places,
            "The store that the team was split from, and the averages that describe its regions.",
        ]
    return [*places, "Teams that were split from the store. Erase the rows from each team's folder too."]

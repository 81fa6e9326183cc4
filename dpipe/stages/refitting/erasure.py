"""Carrying out an erasure that a withdrawal has begun. The store decides throughout.

A full fit makes a version that never saw the withdrawn rows. Then every other version is deleted, and the
batches are written again without those rows. Each step can be repeated, so a rerun finishes what was
interrupted.
"""

from collections.abc import Sequence

from dpipe.cluster.connection import Cluster
from dpipe.living.declared_words import erase_declared_words
from dpipe.living.erasing import find_withdrawn
from dpipe.living.feedback.erasing import erase_records
from dpipe.living.ingest import served_schema
from dpipe.messages import listed
from dpipe.progress import Progress
from dpipe.stages.refit import refit
from dpipe.stages.staging import Runner
from dpipe_storage.log import read_state
from dpipe_storage.store import FINISH_ERASURE, Store, StoreError

# A fit may be rejected, which holds back the tables that are to blame, or overtaken by another.
MOST_FITS = 3


def erase_recorded(store: Store, ids: Sequence[object]) -> None:
    """An id may have been decided without ever becoming an experience."""
    if ids and (schema := served_schema(store, read_state(store))) is not None:
        erase_records(store, schema, ids, ())


def serve_without_withdrawn(store: Store, cluster: Cluster, progress: Progress, runner: Runner) -> None:
    state = read_state(store)
    if columns := erase_declared_words(store, state, find_withdrawn(store, state, state.contents)[0]):
        progress.note(
            f"Words that only erased rows had are taken out of the declared order or costs of "
            f"{listed(columns)}. To use one again, declare it with `dpipe fit --schema`."
        )
    for _ in range(MOST_FITS):
        if not state.holds_erased(state.served):
            return
        if refit(store.root, True, cluster, progress, runner).outcome == "rejected":
            progress.note("The tables that came since the last fit make it worse, so they are held back.")
        state = read_state(store)
    if state.holds_erased(state.served):
        raise StoreError(f"No fit without the withdrawn rows came to be served. {FINISH_ERASURE}")


def out_of_reach(store: Store, *, is_team: bool) -> list[str]:
    """What may still hold erased values."""
    places = [
        "The files that the rows came from, such as an inbox's, and any exports, saved reports and backups.",
        "Running programs, until they call refresh(), and decisions that a service has yet to record.",
        "What a fit that was running has written since. Erase again once it has stopped.",
        "Prefect's logs and artifacts.",
        "Decisions on the same case that were recorded under another id, or one that dpipe made. Erase "
        "those ids too.",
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

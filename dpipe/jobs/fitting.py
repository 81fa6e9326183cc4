"""The jobs that fit a version."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from dpipe.cluster.connection import IN_PROCESS, cluster_size, start_cluster, stays_in_process
from dpipe.ingest.sources.gather import gather
from dpipe.ingest.sources.source import Source
from dpipe.ingest.tasks import in_turn
from dpipe.jobs.host import Host
from dpipe.living import ingest as ingesting
from dpipe.living import upkeep
from dpipe.living.compacting import compact
from dpipe.living.inbox import take_in
from dpipe.query.info import as_json, describe
from dpipe.results import InfoResult, RefitResult
from dpipe.settings import REPLAY_DAYS, SETTLE_SECONDS, ClusterOptions, Columns, Reading
from dpipe.stages import pipeline
from dpipe.stages import refit as refitting
from dpipe.stages.options import settings_for
from dpipe.stages.preview import fit_is_small, preview
from dpipe_storage.backends.files import DamagedError
from dpipe_storage.store import Store


@dataclass(frozen=True)
class Routine:
    """What a scheduled re-fit does beside re-fitting."""

    inbox: str | None = None
    settle: float = SETTLE_SECONDS
    keep: int | None = None  # None prunes nothing
    reading: Reading | None = None  # of the inbox's files
    replay: float = REPLAY_DAYS  # days for which the prune keeps what recorded decisions need


def plan_fit(
    cluster: ClusterOptions,
    store: str,
    sources: Sequence[Source],
    columns: Columns,
    settings: Mapping[str, Any],
    *,
    dry_run: bool,
) -> dict[str, Any]:
    """The memory, disk and time that a fit needs. One that cannot fit is refused."""
    complete = settings_for(store, settings)
    in_process = stays_in_process(cluster, partial(fit_is_small, store, sources, columns))
    size = cluster_size(IN_PROCESS if in_process else cluster)
    # Where there are to be workers, the rows are left to them.
    plan = preview(store, sources, columns, complete, size, in_turn if dry_run or in_process else None)
    return plan | {"in_process": in_process}


def fit(
    host: Host,
    store: str,
    files: object,
    columns: Columns,
    settings: Mapping[str, Any],
    reading: Reading | None = None,
) -> InfoResult:
    """The store keeps its own value of each setting that is not given."""
    sources = gather(files, reading, columns.action)
    sources = ingesting.check_request(store, sources, columns).sources
    complete = settings_for(store, settings, host.progress.note)
    with start_cluster(host.workers, partial(fit_is_small, store, sources, columns)) as cluster:
        number = pipeline.fit(store, sources, columns, complete, cluster, host.progress, host.runner)
    return describe(store, number)


def refit(host: Host, store: str, full: bool, routine: Routine | None = None) -> RefitResult:
    """No worker is started unless something is new."""
    routine = routine or Routine()
    stages = host.stages(store)
    done = refitting.Refit("unchanged")
    inbox_result = None
    prune_result = None
    if inbox := routine.inbox:
        taken = stages.run(
            "inbox", lambda: take_in(store, inbox, routine.settle, host.progress, routine.reading)
        )
        inbox_result = as_json(taken)
    # On a full disk, the prune must still get its turn.
    with suppress(OSError):
        compact(Store.open(store))
    if refitting.is_due(store, full):
        # First, so that a store on a full disk gets room.
        if (keep := routine.keep) is not None:
            # A damaged served version is what the re-fit will replace.
            with suppress(DamagedError):
                prune_result = stages.run(
                    "prune", lambda: upkeep.prune(store, keep, replay_days=routine.replay)
                )
        with host.cluster(store) as cluster:
            done = refitting.refit(store, full, cluster, host.progress, host.runner)
    result = refitting.report(store, done)
    if inbox_result is not None:
        result["inbox"] = inbox_result
    if prune_result is not None:
        result["prune"] = prune_result
    return result

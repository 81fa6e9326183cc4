"""What dpipe does to a store. The Python functions, the commands and the flows all call these.

Each job takes its host first. It finds what mistakes it can before it starts any worker.
"""

from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import pyarrow as pa

from dpipe.cluster.connection import Cluster, Workers, start_cluster
from dpipe.errors import InputError
from dpipe.extensions.agents.erasing import erase_from_roster
from dpipe.extensions.agents.options import SplitOptions
from dpipe.extensions.agents.stage import check_split, split_base
from dpipe.extensions.groups.options import GroupOptions
from dpipe.extensions.groups.stage import find_groups
from dpipe.extensions.results import GroupsResult, PolicyResult, SplitResult, WaveletsResult
from dpipe.extensions.subject import served_subject
from dpipe.extensions.values.options import PolicyOptions
from dpipe.extensions.values.stage import check_policy, find_policy
from dpipe.extensions.wavelets.options import WaveletOptions
from dpipe.extensions.wavelets.stage import attach_wavelets
from dpipe.ingest.sources.gather import gather
from dpipe.ingest.sources.source import Source
from dpipe.living import ingest as ingesting
from dpipe.living import upkeep, withdrawing
from dpipe.living.compacting import compact
from dpipe.living.erasure.journals import erase_records_of_ids
from dpipe.living.erasure.pruning import finish_erasure
from dpipe.living.erasure.reach import out_of_reach
from dpipe.living.feedback import confirming
from dpipe.living.inbox import take_in
from dpipe.living.monitoring.monitor import monitor as monitor_store
from dpipe.progress import Progress
from dpipe.query.bookmark import VersionOrState
from dpipe.query.info import as_json, describe
from dpipe.query.recording.tables import TableRecording
from dpipe.query.serving.question import DecideOptions
from dpipe.query.tables.answer_files import AnswerFile, names_folder
from dpipe.query.tables.answers import AnswerRequest
from dpipe.results import (
    AddResult,
    CompareResult,
    ConfirmResult,
    DecideResult,
    EvaluateResult,
    InfoResult,
    IngestResult,
    MonitorResult,
    RefitResult,
    WithdrawResult,
)
from dpipe.settings import REPLAY_DAYS, SETTLE_SECONDS, Columns, Reading
from dpipe.stages import pipeline
from dpipe.stages import refit as refitting
from dpipe.stages.audit.stage import audit_store, check_audit
from dpipe.stages.comparing.stage import VersionComparison
from dpipe.stages.deciding.into_folder import FolderJob
from dpipe.stages.deciding.streaming import decide_on_cluster
from dpipe.stages.labelling import stage as labelling
from dpipe.stages.options import settings_for
from dpipe.stages.preview import fit_is_small, store_is_small
from dpipe.stages.refitting.erasure import serve_without_withdrawn
from dpipe.stages.scoring import check_table, score_table
from dpipe.stages.staging import Runner, Stages, run_directly
from dpipe_storage.backends.files import DamagedError
from dpipe_storage.log import read_state
from dpipe_storage.store import Store


@dataclass(frozen=True)
class Host:
    """Where a job's tasks run, who hears how it is going, and what runs each of its stages."""

    workers: Workers
    progress: Progress
    runner: Runner = run_directly

    def stages(self, store: str) -> Stages:
        return Stages(store, self.runner, self.progress)

    def cluster(self, store: str, asked: Sequence[Source] = ()) -> AbstractContextManager[Cluster]:
        """Start the cluster for a job on the served version."""
        return start_cluster(self.workers, partial(store_is_small, store, asked))

    def cluster_if_named(self) -> AbstractContextManager[Cluster]:
        """Keep a job in this process, however large, unless the user asks for workers."""
        return start_cluster(self.workers, lambda: True)


@dataclass(frozen=True)
class Routine:
    """What a scheduled re-fit does beside re-fitting."""

    inbox: str | None = None
    settle: float = SETTLE_SECONDS
    keep: int | None = None  # None prunes nothing
    reading: Reading | None = None  # of the inbox's files
    replay: float = REPLAY_DAYS  # days for which the prune keeps what recorded decisions need


def ingest(host: Host, store: str, files: object, columns: Columns, reading: Reading | None) -> IngestResult:
    sources = gather(files, reading, columns.action)
    sources = ingesting.check_request(store, sources, columns).sources
    with host.cluster_if_named() as cluster:
        task = partial(ingesting.ingest, store, sources, columns, host.progress, cluster)
        table = host.stages(store).run("ingest", task)
    return {"experiences": table.contents.count}


def add(
    host: Host,
    store: str,
    files: object,
    id: str | None,
    reading: Reading | None,
    *,
    restore: bool = False,
    update: bool = False,
    remove_missing: bool = False,
) -> AddResult:
    if update and remove_missing:
        raise InputError("--update changes single cells and removes no row. Leave --remove-missing out.")
    if update and restore:
        raise InputError("--update changes single cells and --restore stores whole rows. Give one of them.")
    sources = gather(files, reading)
    if update:
        return host.stages(store).run("add", partial(ingesting.update, store, sources, id, host.progress))
    with host.cluster_if_named() as cluster:
        task = partial(
            ingesting.add,
            store,
            sources,
            id,
            host.progress,
            restore=restore,
            remove_missing=remove_missing,
            cluster=cluster,
        )
        return host.stages(store).run("add", task)


def confirm(
    host: Host, store: str, files: object, reading: Reading | None, *, restore: bool = False
) -> ConfirmResult:
    sources = gather(files, reading)
    return host.stages(store).run(
        "confirm", lambda: confirming.confirm(store, sources, host.progress, restore=restore)
    )


def monitor(host: Host, store: str) -> MonitorResult:
    return host.stages(store).run("monitor", lambda: monitor_store(store))


def withdraw(
    host: Host, store: str, ids: Sequence[object], tables: Sequence[str], *, erase: bool = False
) -> WithdrawResult:
    """`store` may be a team's folder. An erasure fits again, and only then are workers started."""
    done = withdrawing.withdraw(store, ids, tables, host.progress, erase=erase)
    if not erase:
        return done
    stores = withdrawing.stores_at(store)
    for each in stores:
        erase_records_of_ids(each, ids)
    begun = {each: pending.entry for each in stores if (pending := read_state(each).erasure)}
    for each in begun:
        with host.cluster(each.root) as cluster:
            serve_without_withdrawn(each, cluster, host.progress, host.runner)
    is_team = (folder := Store.at(store)) not in stores
    if is_team and begun:
        erase_from_roster(folder, stores)
    done["erased"] = sum(finish_erasure(each, entry) for each, entry in begun.items())
    done["not_reached"] = out_of_reach(folder, is_team=is_team)
    return done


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


def evaluate(
    host: Host, store: str, file: object, reading: Reading | None = None, version: VersionOrState = None
) -> EvaluateResult:
    sources = gather(file, reading)
    check_table(store, sources, version)
    with host.cluster(store, sources) as cluster:
        return host.stages(store).run(
            "scoring", lambda: score_table(store, sources, cluster, host.progress, version)
        )


def decide(
    host: Host,
    store: str,
    file: str,
    output: str,
    options: DecideOptions,
    reading: Reading | None = None,
    keep: Sequence[str] = (),
    version: VersionOrState = None,
    *,
    record: bool = False,
) -> DecideResult:
    sources = gather(file, reading)
    request = AnswerRequest(
        options, tuple(keep), version=version, recording=TableRecording() if record else None
    )
    if names_folder(output):
        job = FolderJob(store, sources, output, request)
        with host.cluster(store, sources) as cluster:
            return {"rows": host.stages(store).run("deciding", lambda: job.run(cluster, host.progress))}
    target = AnswerFile.named(output, sources)
    request = replace(request, as_json=target.format == "json")
    pieces = decide_on_cluster(store, sources, request, host.workers, host.progress.note)
    return {"rows": host.stages(store).run("deciding", lambda: target.write(pieces, host.progress.note))}


def compare(
    progress: Progress,
    store: str,
    first: int | str,
    second: int | str,
    file: object = None,
    output: str | None = None,
    reading: Reading | None = None,
) -> CompareResult:
    sources = [] if file is None else gather(file, reading)
    target = None if output is None else AnswerFile.named(output, sources)
    comparison = VersionComparison(store, first, second, progress)
    changed = comparison.changed_rows(sources)
    if target is None:
        deque(changed, maxlen=0)
    else:
        target.write(changed, progress.note)
    return comparison.result()


def suggest(host: Host, store: str, count: int) -> pa.RecordBatch:
    labelling.check_suggesting(store, count)
    with host.cluster(store) as cluster:
        return host.stages(store).run(
            "choosing", lambda: labelling.suggest(store, count, cluster, host.progress)
        )


def audit(host: Host, store: str, count: int) -> pa.RecordBatch:
    check_audit(store, count)
    with host.cluster(store) as cluster:
        return host.stages(store).run("auditing", lambda: audit_store(store, count, cluster, host.progress))


def wavelets(host: Host, store: str, options: WaveletOptions) -> WaveletsResult:
    served_subject(store, options.epsilon)
    with host.cluster(store) as cluster:
        return attach_wavelets(host.stages(store), options, cluster)


def groups(host: Host, store: str, options: GroupOptions) -> GroupsResult:
    served_subject(store, options.epsilon)
    with host.cluster(store) as cluster:
        return find_groups(host.stages(store), options, cluster)


def split(host: Host, store: str, output: str, options: SplitOptions) -> SplitResult:
    check_split(store, output, options)
    with host.cluster(store) as cluster:
        return split_base(host.stages(store), options, cluster, output)


def policy(host: Host, store: str, options: PolicyOptions) -> PolicyResult:
    check_policy(store, options)
    with host.cluster(store) as cluster:
        return find_policy(host.stages(store), options, cluster)

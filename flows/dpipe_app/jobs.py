"""What a flow does, with progress on standard error. With `--no-prefect` the commands call these directly."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from dpipe.cluster.connection import Cluster, start_cluster
from dpipe.ingest.sources.gather import gather
from dpipe.living import upkeep
from dpipe.living.inbox import take_in
from dpipe.living.ingest import add as add_tables
from dpipe.living.ingest import ingest as ingest_tables
from dpipe.progress import Progress
from dpipe.query.answer_files import AnswerFile
from dpipe.query.answers import AnswerRequest
from dpipe.query.info import as_json, describe
from dpipe.query.served import DecideOptions
from dpipe.settings import SETTLE_SECONDS, ClusterOptions, Columns, Reading
from dpipe.stages import pipeline
from dpipe.stages import refit as refitting
from dpipe.stages.deciding import decide_on_cluster
from dpipe.stages.options import settings_for
from dpipe.stages.scoring import score_table
from dpipe.stages.staging import Runner, Stages, run_directly
from dpipe_app.progress import show_progress
from dpipe_storage.backends.files import DamagedError

_started: ContextVar[Cluster | None] = ContextVar("cluster", default=None)


@dataclass(frozen=True)
class Host:
    """What runs a job's stages, and who hears of them beside the terminal."""

    runner: Runner = run_directly
    listener: Progress = field(default_factory=Progress)


@dataclass(frozen=True)
class Routine:
    """What a scheduled re-fit does beside re-fitting."""

    inbox: str | None = None
    settle: float = SETTLE_SECONDS
    keep: int | None = None  # None prunes nothing
    reading: Reading | None = None  # of the inbox's files


DIRECT = Host()
NO_ROUTINE = Routine()


@contextmanager
def shared_cluster(options: ClusterOptions) -> Iterator[Cluster]:
    """One cluster for all the jobs within. A command opens it first, so that it starts while Prefect does."""
    if (cluster := _started.get()) is not None:
        yield cluster
        return
    with start_cluster(options) as cluster:
        token = _started.set(cluster)
        try:
            yield cluster
        finally:
            _started.reset(token)


def ingest(
    store: str, files: Sequence[str], columns: Columns, host: Host = DIRECT, reading: Reading | None = None
) -> dict[str, Any]:
    sources = gather(files, reading, columns.action)
    with staged(store, host) as stages:
        table = stages.run("ingest", lambda: ingest_tables(store, sources, columns, stages.progress))
    return {"experiences": table.contents.count}


def add(
    store: str,
    files: Sequence[str],
    id: str | None,
    host: Host = DIRECT,
    reading: Reading | None = None,
    *,
    restore: bool = False,
) -> dict[str, Any]:
    with staged(store, host) as stages:
        return stages.run(
            "add", lambda: add_tables(store, gather(files, reading), id, stages.progress, restore=restore)
        )


def fit(
    store: str,
    files: Sequence[str],
    columns: Columns,
    given: Mapping[str, Any],
    options: ClusterOptions,
    host: Host = DIRECT,
    reading: Reading | None = None,
) -> dict[str, Any]:
    sources = gather(files, reading, columns.action)
    with shared_cluster(options) as cluster, show_progress(host.listener) as progress:
        settings = settings_for(store, given, progress.note)
        return describe(
            store, pipeline.fit(store, sources, columns, settings, cluster, progress, host.runner)
        )


def refit(
    store: str, full: bool, options: ClusterOptions, routine: Routine = NO_ROUTINE, host: Host = DIRECT
) -> dict[str, Any]:
    """No worker is started unless something is new."""
    done = refitting.Refit("unchanged")
    further = {}
    with staged(store, host) as stages:
        if inbox := routine.inbox:
            further["inbox"] = as_json(
                stages.run(
                    "inbox", lambda: take_in(store, inbox, routine.settle, stages.progress, routine.reading)
                )
            )
        if refitting.is_due(store, full):
            # First, so that a store on a full disk gets room.
            if (keep := routine.keep) is not None:
                # The re-fit is what mends a served version that is damaged.
                with suppress(DamagedError):
                    further["prune"] = stages.run("prune", lambda: upkeep.prune(store, keep))
            with shared_cluster(options) as cluster:
                done = refitting.refit(store, full, cluster, stages.progress, host.runner)
    return refitting.report(store, done) | further


def evaluate(
    store: str, file: str, options: ClusterOptions, host: Host = DIRECT, reading: Reading | None = None
) -> dict[str, Any]:
    sources = gather(file, reading)
    with shared_cluster(options) as cluster, staged(store, host) as stages:
        return stages.run("scoring", lambda: score_table(store, sources, cluster, stages.progress))


def decide(
    store: str,
    file: str,
    output: str,
    decide_options: DecideOptions,
    options: ClusterOptions,
    host: Host = DIRECT,
    reading: Reading | None = None,
    keep: Sequence[str] = (),
) -> dict[str, int]:
    def write() -> dict[str, int]:
        sources = gather(file, reading)
        target = AnswerFile.named(output, sources)
        request = AnswerRequest(decide_options, tuple(keep), as_json=target.format == "json")
        pieces = decide_on_cluster(store, sources, request, options, stages.progress.note)
        return {"rows": target.write(pieces, stages.progress.note)}

    with staged(store, host) as stages:
        return stages.run("deciding", write)


@contextmanager
def staged(store: str, host: Host) -> Iterator[Stages]:
    with show_progress(host.listener) as progress:
        yield Stages(store, host.runner, progress)

"""What a flow does, with progress on standard error. With `--no-prefect` the commands call these directly."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from dpipe.query.info import describe
from dpipe.settings import ClusterOptions, Columns, Settings
from dpipe.stages import pipeline
from dpipe.stages.cluster import Cluster, start_cluster
from dpipe.stages.ingest import ingest as ingest_tables
from dpipe.stages.pipeline import Runner, Stages, run_directly
from dpipe.stages.scoring import score_table
from flows.dpipe_progress import show_progress

_started: ContextVar[Cluster | None] = ContextVar("cluster", default=None)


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
    store: str, files: Sequence[str], columns: Columns, runner: Runner = run_directly
) -> dict[str, Any]:
    with show_progress() as progress:
        table = Stages(store, runner, progress).run(
            "ingest", lambda: ingest_tables(store, files, columns, progress)
        )
    return {"experiences": table.rows}


def fit(
    store: str,
    files: Sequence[str],
    columns: Columns,
    settings: Settings,
    options: ClusterOptions,
    runner: Runner = run_directly,
) -> dict[str, Any]:
    with shared_cluster(options) as cluster, show_progress() as progress:
        return describe(store, pipeline.fit(store, files, columns, settings, cluster, progress, runner))


def evaluate(store: str, file: str, options: ClusterOptions, runner: Runner = run_directly) -> dict[str, Any]:
    with shared_cluster(options) as cluster, show_progress() as progress:
        return Stages(store, runner, progress).run(
            "scoring", lambda: score_table(store, file, cluster, progress)
        )

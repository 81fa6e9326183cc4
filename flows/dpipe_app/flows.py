"""The Prefect flows. Each stage is a task in the flow's process, and fans out over one Dask client."""

import os

# Prefect reads these as it is imported. The first two switch off its reports to its maker.
os.environ.setdefault("DO_NOT_TRACK", "1")
os.environ.setdefault("PREFECT_SERVER_ANALYTICS_ENABLED", "false")
os.environ.setdefault("PREFECT_SERVER_EPHEMERAL_ENABLED", "true")
os.environ.setdefault("PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS", "180")

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any

from prefect import State, flow, get_client, task
from prefect.cache_policies import NO_CACHE
from prefect.states import Completed, Failed

from dpipe.errors import InputError, RejectedError
from dpipe.query.info import describe
from dpipe.query.served import Demands
from dpipe.settings import ClusterOptions, Columns, Reading, Settings
from dpipe.stages.cluster import sheltered_thread
from dpipe_app import jobs
from dpipe_app.artifacts import RunProgress, link_report, show_gate, show_scores
from dpipe_app.cli.changes import summarise_gate

FIT_STAGES, REFIT_STAGES = 7, 11


def reach_server() -> None:
    """Start the temporary server, or fail at once and in plain words if a configured one does not answer."""

    def answers() -> bool:
        with get_client(sync_client=True) as client:
            return client.api_healthcheck() is None

    with sheltered_thread() as thread:
        if not thread.submit(answers).result():
            raise InputError(
                "The Prefect server that PREFECT_API_URL or your Prefect profile names does not answer. "
                "Start it, unset that address to use a temporary one, or pass --no-prefect."
            )


def _as_task(name: str, stage: Callable[[], Any]) -> Any:
    @task(name=name, cache_policy=NO_CACHE, persist_result=False)
    def run() -> Any:
        return stage()

    return run()


@contextmanager
def hosted(stages: int) -> Iterator[jobs.Host]:
    progress = RunProgress(stages)
    yield jobs.Host(_as_task, progress)
    progress.end()


@flow(name="dpipe-ingest")
def ingest(
    store: str, files: list[str], columns: Columns | None = None, reading: Reading | None = None
) -> dict[str, Any]:
    """Add tables to a store, which may be new, without fitting."""
    with hosted(1) as host:
        return jobs.ingest(store, files, columns or Columns(), host, reading)


@flow(name="dpipe-add")
def add(
    store: str, files: list[str], id: str | None = None, reading: Reading | None = None
) -> dict[str, int]:
    """Add tables that the served version can read. Their rows vote at once."""
    with hosted(1) as host:
        return jobs.add(store, files, id, host, reading)


@flow(name="dpipe-fit")
def fit(
    store: str,
    files: list[str] | None = None,
    columns: Columns | None = None,
    settings: dict[str, Any] | Settings | None = None,
    cluster: ClusterOptions | None = None,
    reading: Reading | None = None,
) -> dict[str, Any]:
    """Add any tables, fit all that the store holds, and serve it. Settings that are not given are kept."""
    with hosted(FIT_STAGES) as host:
        info = jobs.fit(
            store,
            files or [],
            columns or Columns(),
            asdict(settings) if isinstance(settings, Settings) else settings or {},
            cluster or ClusterOptions(),
            host,
            reading,
        )
    show_scores(info["held_out"], f"Version {info['version']}, held out")
    link_report(store, info["version"])
    return info


@flow(name="dpipe-refit")
def refit(
    store: str,
    full: bool = False,
    cluster: ClusterOptions | None = None,
    inbox: str | None = None,
    settle: float = jobs.Routine.settle,
    keep: int | None = None,
    reading: Reading | None = None,
) -> Any:
    """Take in an inbox's files, fit what is new, and serve it unless it is clearly worse."""
    with hosted(REFIT_STAGES) as host:
        info = jobs.refit(
            store, full, cluster or ClusterOptions(), jobs.Routine(inbox, settle, keep, reading), host
        )
    done = info["refit"]
    state: State[Any]
    if done["outcome"] == "unchanged":
        state = Completed(name="Unchanged", message="Nothing is new.", data=info)
    else:
        show_scores(describe(store, done["version"])["held_out"], f"Version {done['version']}, held out")
        show_gate(done["gate"], done["version"])
        link_report(store, done["version"])
        message = f"Version {done['version']}: {done['outcome']}. {summarise_gate(done)}"
        print(message, file=sys.stderr)
        if done["outcome"] == "rejected":
            return Failed(name="Rejected", message=message, data=RejectedError(message, info))
        state = Completed(message=message, data=info)
    if aside := info.get("inbox", {}).get("rejected"):
        return Completed(
            name="SetAside", message=f"Files set aside: {len(aside)}. {state.message}", data=info
        )
    return state


@flow(name="dpipe-evaluate")
def evaluate(
    store: str, file: str, cluster: ClusterOptions | None = None, reading: Reading | None = None
) -> dict[str, Any]:
    """Score the served version on a separate table."""
    with hosted(1) as host:
        scores = jobs.evaluate(store, file, cluster or ClusterOptions(), host, reading)
    show_scores(scores, f"Version {scores['version']}")
    return scores


@flow(name="dpipe-decide")
def decide(
    store: str,
    file: str,
    output: str,
    min_confidence: float = 0.0,
    cluster: ClusterOptions | None = None,
    reading: Reading | None = None,
    keep: list[str] | None = None,
) -> dict[str, int]:
    """Write a file with a decision for each row of a table, as `dpipe decide --output` does."""
    with hosted(1) as host:
        return jobs.decide(
            store,
            file,
            output,
            Demands(min_confidence),
            cluster or ClusterOptions(),
            host,
            reading,
            keep or (),
        )

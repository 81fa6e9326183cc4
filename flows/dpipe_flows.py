"""The Prefect flows. Each stage is a task in the flow's process, and fans out over one Dask client."""

import os

# Prefect reads these as it is imported. The first two switch off its reports to its maker.
os.environ.setdefault("DO_NOT_TRACK", "1")
os.environ.setdefault("PREFECT_SERVER_ANALYTICS_ENABLED", "false")
os.environ.setdefault("PREFECT_SERVER_EPHEMERAL_ENABLED", "true")
os.environ.setdefault("PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS", "180")

from collections.abc import Callable
from typing import Any

from prefect import flow, get_client, task
from prefect.cache_policies import NO_CACHE

from dpipe.errors import InputError
from dpipe.settings import ClusterOptions, Columns, Settings
from dpipe.stages.cluster import sheltered_thread
from flows import dpipe_jobs as jobs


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


@flow(name="dpipe-ingest")
def ingest(store: str, files: list[str], columns: Columns | None = None) -> dict[str, Any]:
    """Add tables to a store without fitting."""
    return jobs.ingest(store, files, columns or Columns(), _as_task)


@flow(name="dpipe-fit")
def fit(
    store: str,
    files: list[str] | None = None,
    columns: Columns | None = None,
    settings: Settings | None = None,
    cluster: ClusterOptions | None = None,
) -> dict[str, Any]:
    """Add any tables, fit all that the store holds, and serve the new version."""
    return jobs.fit(
        store,
        files or [],
        columns or Columns(),
        settings or Settings(),
        cluster or ClusterOptions(),
        _as_task,
    )


@flow(name="dpipe-evaluate")
def evaluate(store: str, file: str, cluster: ClusterOptions | None = None) -> dict[str, Any]:
    """Score the served version on a separate table."""
    return jobs.evaluate(store, file, cluster or ClusterOptions(), _as_task)

"""Splitting a base among agents from Python."""

import os
from typing import TYPE_CHECKING, Any

from dpipe.api import _Logged
from dpipe.query.agents import OVERLAP
from dpipe.settings import ClusterOptions
from dpipe.stages.cluster import start_cluster
from dpipe.stages.multiscale import agents as splitting
from dpipe.stages.pipeline import Stages, run_directly

if TYPE_CHECKING:
    from distributed import Client


def split(
    store: str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    agents: int,
    overlap: float = OVERLAP,
    client: "Client | None" = None,
    workers: int | None = None,
    memory_limit: str | None = None,
    scheduler: str | None = None,
) -> dict[str, Any]:
    """Write a store for each agent, for `open_team`. The result is what `dpipe split --json` prints."""
    location, folder = os.fspath(store), os.fspath(output)
    splitting.check_split(location, folder, agents, overlap)
    with start_cluster(client or ClusterOptions(workers, memory_limit, scheduler)) as cluster:
        return splitting.split(Stages(location, run_directly, _Logged()), folder, agents, overlap, cluster)

"""What the flow `dpipe-split` does. With `--no-prefect` the command calls this directly."""

from typing import Any

from dpipe.settings import ClusterOptions
from dpipe.stages.multiscale import agents as splitting
from flows.dpipe_jobs import DIRECT, Host, shared_cluster, staged


def split(
    store: str, output: str, agents: int, overlap: float, options: ClusterOptions, host: Host = DIRECT
) -> dict[str, Any]:
    splitting.check_split(store, output, agents, overlap)
    with shared_cluster(options) as cluster, staged(store, host) as stages:
        return splitting.split(stages, output, agents, overlap, cluster)

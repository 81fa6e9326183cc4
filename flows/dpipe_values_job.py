"""What the flow of `dpipe policy` does. With `--no-prefect` the command calls it directly."""

from typing import Any

from dpipe.multiscale.values.options import PolicyOptions
from dpipe.settings import ClusterOptions
from dpipe.stages.multiscale.values import check_policy, find_policy
from flows.dpipe_jobs import DIRECT, Host, shared_cluster, staged


def policy(
    store: str, options: PolicyOptions, cluster: ClusterOptions, host: Host = DIRECT
) -> dict[str, Any]:
    check_policy(store, options)
    with shared_cluster(cluster) as started, staged(store, host) as stages:
        return find_policy(stages, options, started)

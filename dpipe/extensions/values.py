"""Value functions from Python: the stages of `dpipe policy`, without Prefect."""

import os
from typing import TYPE_CHECKING, Any

from dpipe.api import _Logged
from dpipe.multiscale.values.options import PolicyOptions
from dpipe.settings import ClusterOptions
from dpipe.stages.cluster import start_cluster
from dpipe.stages.multiscale.values import check_policy, find_policy
from dpipe.stages.pipeline import Stages, run_directly

if TYPE_CHECKING:
    from distributed import Client


def policy(
    store: str | os.PathLike[str],
    *,
    discount: float = PolicyOptions.discount,
    basis: str = PolicyOptions.basis,
    size: int | None = None,
    epsilon: float | None = None,
    iterations: int = PolicyOptions.iterations,
    direct: bool = False,
    client: "Client | None" = None,
    workers: int | None = None,
    memory_limit: str | None = None,
    scheduler: str | None = None,
) -> dict[str, Any]:
    """Make the served version decide by value. The result is what `dpipe policy --json` prints."""
    options = PolicyOptions(
        discount=discount, basis=basis, size=size, epsilon=epsilon, iterations=iterations, direct=direct
    )
    check_policy(location := os.fspath(store), options)
    with start_cluster(client or ClusterOptions(workers, memory_limit, scheduler)) as cluster:
        return find_policy(Stages(location, run_directly, _Logged()), options, cluster)

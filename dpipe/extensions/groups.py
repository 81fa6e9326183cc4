"""A hierarchy of situations, from Python."""

import os
from typing import TYPE_CHECKING

from dpipe.api import _Logged
from dpipe.query.groups import Groups
from dpipe.settings import ClusterOptions
from dpipe.stages.cluster import start_cluster
from dpipe.stages.multiscale import groups
from dpipe.stages.multiscale.groups_request import Request
from dpipe.stages.pipeline import Stages, run_directly
from storage.store import Store

if TYPE_CHECKING:
    from distributed import Client


def find_groups(
    store: str | os.PathLike[str],
    *,
    depth: int = Request.depth,
    min_size: int = Request.min_size,
    smoothing: int = Request.smoothing,
    epsilon: float | None = None,
    version: int | None = None,
    client: "Client | None" = None,
    workers: int | None = None,
    memory_limit: str | None = None,
    scheduler: str | None = None,
) -> Groups:
    """Cut a version's experiences into nested groups, keep them in the store, and open them.

    The options are those of `dpipe groups`. Without `client` or `scheduler` this starts worker processes, so
    a script must call it under `if __name__ == "__main__":`.
    """
    request = Request(depth, min_size, smoothing, epsilon, version)
    request.resolve(Store.open(store))
    with start_cluster(client or ClusterOptions(workers, memory_limit, scheduler)) as cluster:
        number, _ = groups.find_groups(Stages(os.fspath(store), run_directly, _Logged()), request, cluster)
    return Groups(store, number)

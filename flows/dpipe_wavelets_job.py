"""What the wavelets flow does. With `--no-prefect` the command calls it directly."""

from typing import Any

from dpipe.settings import ClusterOptions
from dpipe.stages.multiscale.wavelets import Request, attach_wavelets, describe_tree
from flows.dpipe_jobs import DIRECT, Host, shared_cluster, staged


def build(request: Request, options: ClusterOptions, host: Host = DIRECT) -> dict[str, Any]:
    with shared_cluster(options) as cluster, staged(request.store.root, host) as stages:
        stored = stages.run("wavelets", lambda: attach_wavelets(request, cluster, stages.progress))
    return describe_tree(request.number, stored)

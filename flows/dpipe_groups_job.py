"""What the groups flow does. With `--no-prefect` the command calls it directly."""

from typing import Any

from dpipe.query.info import as_json
from dpipe.settings import ClusterOptions
from dpipe.stages.multiscale.groups import find_groups
from dpipe.stages.multiscale.groups_request import Request
from flows.dpipe_jobs import DIRECT, Host, shared_cluster, staged


def groups(store: str, request: Request, options: ClusterOptions, host: Host = DIRECT) -> dict[str, Any]:
    with shared_cluster(options) as cluster, staged(store, host) as stages:
        number, hierarchy = find_groups(stages, request, cluster)
    found = as_json(hierarchy)
    return {"version": number, "arrays": found.pop("shards"), "timings": stages.timings} | found

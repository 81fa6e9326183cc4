"""The flow that finds a version's groups."""

# First, because it switches Prefect's telemetry off.
from flows.dpipe_flows import hosted

# isort: split
from typing import Any

from prefect import flow

from dpipe.settings import ClusterOptions
from dpipe.stages.multiscale.groups_request import Request
from flows import dpipe_groups_job as job
from flows.dpipe_artifacts import link_report, show_groups


@flow(name="dpipe-groups")
def groups(
    store: str, request: Request | None = None, cluster: ClusterOptions | None = None
) -> dict[str, Any]:
    """Cut a version's experiences into nested groups, and describe each."""
    with hosted(1) as host:
        found = job.groups(store, request or Request(), cluster or ClusterOptions(), host)
    show_groups(found["groups"], found["version"])
    link_report(store, found["version"], renew=True)
    return found

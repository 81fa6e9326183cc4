"""The flow that splits a base among agents."""

# First, since it switches Prefect's telemetry off.
from flows.dpipe_flows import hosted  # isort: split

from typing import Any

from prefect import flow

from dpipe.query.agents import OVERLAP
from dpipe.settings import ClusterOptions
from flows import dpipe_agents_job as job

# Before those of the agents: the regions, and the shares.
COMMON_STAGES = 2


@flow(name="dpipe-split")
def split(
    store: str, output: str, agents: int, overlap: float = OVERLAP, cluster: ClusterOptions | None = None
) -> dict[str, Any]:
    """Write a smaller store for each agent, and the summary from which they bid."""
    with hosted(COMMON_STAGES + agents) as host:
        return job.split(store, output, agents, overlap, cluster or ClusterOptions(), host)

"""The flow of `dpipe policy`."""

from flows.dpipe_flows import hosted  # first, because it switches Prefect's telemetry off

# isort: split
from typing import Any

from prefect import flow

from dpipe.multiscale.values.options import PolicyOptions
from dpipe.settings import ClusterOptions
from flows import dpipe_values_job as job

POLICY_STAGES = {"eigenvectors": 2, "wavelets": 4}


@flow(name="dpipe-policy")
def policy(
    store: str, options: PolicyOptions | None = None, cluster: ClusterOptions | None = None
) -> dict[str, Any]:
    """Find a policy from the served version's transitions, and make it decide by value."""
    options = options or PolicyOptions()
    with hosted(POLICY_STAGES[options.basis]) as host:
        return job.policy(store, options, cluster or ClusterOptions(), host)

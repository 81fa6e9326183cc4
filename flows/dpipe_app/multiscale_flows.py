"""The Prefect flows that build on the served version: wavelets, groups, a split and a policy."""

from typing import Any

from dpipe.extensions.options import GroupOptions, PolicyOptions, SplitOptions, WaveletOptions
from dpipe.settings import ClusterOptions
from dpipe_app import multiscale_jobs as jobs
from dpipe_app.artifacts import link_report, show_groups
from dpipe_app.hosting import flow, hosted
from dpipe_app.run_progress import best_effort

# A split has a further stage for each agent.
SPLIT_STAGES = 2
POLICY_STAGES = 3


@flow(name="dpipe-wavelets")
def wavelets(
    store: str, options: WaveletOptions | None = None, cluster: ClusterOptions | None = None
) -> dict[str, Any]:
    """Build the served version's tree of diffusion wavelets, and attach it."""
    with hosted(1) as host:
        return jobs.wavelets(store, options or WaveletOptions(), cluster or ClusterOptions(), host)


@flow(name="dpipe-groups")
def groups(
    store: str, options: GroupOptions | None = None, cluster: ClusterOptions | None = None
) -> dict[str, Any]:
    """Cut the served version's experiences into nested groups, and describe each."""
    with hosted(1) as host:
        found = jobs.groups(store, options or GroupOptions(), cluster or ClusterOptions(), host)
    with best_effort("its table of groups"):
        show_groups(found["groups"], found["version"])
    link_report(store, found["version"], renew=True)
    return found


@flow(name="dpipe-split")
def split(
    store: str, output: str, options: SplitOptions, cluster: ClusterOptions | None = None
) -> dict[str, Any]:
    """Write a smaller store for each agent, and the summary from which they bid."""
    with hosted(SPLIT_STAGES + options.agents) as host:
        return jobs.split(store, output, options, cluster or ClusterOptions(), host)


@flow(name="dpipe-policy")
def policy(
    store: str, options: PolicyOptions | None = None, cluster: ClusterOptions | None = None
) -> dict[str, Any]:
    """Find a policy from the served version's transitions, and make it decide by value."""
    with hosted(POLICY_STAGES) as host:
        return jobs.policy(store, options or PolicyOptions(), cluster or ClusterOptions(), host)

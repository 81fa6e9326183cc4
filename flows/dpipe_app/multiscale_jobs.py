"""What the flows of multiscale_flows do. With `--no-prefect` the commands call these directly."""

from collections.abc import Callable
from functools import partial
from typing import Any

from dpipe.extensions.agents.stage import split_base
from dpipe.extensions.groups.stage import find_groups
from dpipe.extensions.options import GroupOptions, PolicyOptions, SplitOptions, WaveletOptions
from dpipe.extensions.values.stage import find_policy
from dpipe.extensions.wavelets.stage import attach_wavelets
from dpipe.settings import ClusterOptions
from dpipe_app.jobs import DIRECT, Host, shared_cluster, staged

Json = dict[str, Any]


def wavelets(store: str, options: WaveletOptions, cluster: ClusterOptions, host: Host = DIRECT) -> Json:
    return _run(attach_wavelets, store, options, cluster, host)


def groups(store: str, options: GroupOptions, cluster: ClusterOptions, host: Host = DIRECT) -> Json:
    return _run(find_groups, store, options, cluster, host)


def split(
    store: str, output: str, options: SplitOptions, cluster: ClusterOptions, host: Host = DIRECT
) -> Json:
    return _run(partial(split_base, output=output), store, options, cluster, host)


def policy(store: str, options: PolicyOptions, cluster: ClusterOptions, host: Host = DIRECT) -> Json:
    return _run(find_policy, store, options, cluster, host)


def _run(job: Callable[..., Json], store: str, options: object, cluster: ClusterOptions, host: Host) -> Json:
    with shared_cluster(cluster) as started, staged(store, host) as stages:
        return job(stages, options, started)

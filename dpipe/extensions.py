"""Wavelets, groups, agents and value functions from Python: their stages, without Prefect.

The options are those of the commands. Without `client` or `scheduler` each of these starts worker processes,
so a script must call it under `if __name__ == "__main__":`.
"""

import os
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

from dpipe.keywords import check_keywords
from dpipe.multiscale.options import GroupOptions, PolicyOptions, SplitOptions, WaveletOptions
from dpipe.multiscale.wavelets.attached import Wavelets
from dpipe.query.groups.attached import Groups
from dpipe.settings import ClusterOptions
from dpipe.signals import cleanup_on_signal
from dpipe.stages.cluster import start_cluster
from dpipe.stages.multiscale.agents.stage import check_split, split_base
from dpipe.stages.multiscale.groups.stage import find_groups
from dpipe.stages.multiscale.subject import served_subject
from dpipe.stages.multiscale.values.stage import check_policy, find_policy
from dpipe.stages.multiscale.wavelets.stage import attach_wavelets
from dpipe.stages.progress import Logged
from dpipe.stages.staging import Stages, run_directly

if TYPE_CHECKING:
    from distributed import Client


class Where(TypedDict, total=False):
    client: "Client | None"
    workers: int | None
    memory_limit: str | None
    scheduler: str | None


def wavelets(
    store: str | os.PathLike[str],
    *,
    precision: float = WaveletOptions.precision,
    epsilon: float | None = None,
    cells: int | None = None,
    **where: Unpack[Where],
) -> Wavelets:
    """Build the served version's tree of diffusion wavelets, attach it, and open it."""
    check_keywords(wavelets, where, Where)
    options = WaveletOptions(precision=precision, epsilon=epsilon, cells=cells)
    served_subject(os.fspath(store), epsilon)
    return Wavelets(store, _run(attach_wavelets, store, options, **where)["version"])


def groups(
    store: str | os.PathLike[str],
    *,
    depth: int = GroupOptions.depth,
    min_size: int = GroupOptions.min_size,
    smoothing: int = GroupOptions.smoothing,
    epsilon: float | None = None,
    **where: Unpack[Where],
) -> Groups:
    """Cut the served version's experiences into nested groups, attach them, and open them."""
    check_keywords(groups, where, Where)
    options = GroupOptions(depth=depth, min_size=min_size, smoothing=smoothing, epsilon=epsilon)
    served_subject(os.fspath(store), epsilon)
    return Groups(store, _run(find_groups, store, options, **where)["version"])


def split(
    store: str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    agents: int,
    overlap: float = SplitOptions.overlap,
    **where: Unpack[Where],
) -> dict[str, Any]:
    """Write a store for each agent, for `open_team`. The result is what `dpipe split --json` prints."""
    check_keywords(split, where, Where)
    options = SplitOptions(agents=agents, overlap=overlap)
    check_split(os.fspath(store), os.fspath(output), options)
    return _run(partial(split_base, output=os.fspath(output)), store, options, **where)


def policy(
    store: str | os.PathLike[str],
    *,
    discount: float = PolicyOptions.discount,
    basis: str = PolicyOptions.basis,
    size: int | None = None,
    epsilon: float | None = None,
    iterations: int = PolicyOptions.iterations,
    direct: bool = False,
    **where: Unpack[Where],
) -> dict[str, Any]:
    """Make the served version decide by value. The result is what `dpipe policy --json` prints."""
    check_keywords(policy, where, Where)
    options = PolicyOptions(
        discount=discount, basis=basis, size=size, epsilon=epsilon, iterations=iterations, direct=direct
    )
    check_policy(os.fspath(store), options)
    return _run(find_policy, store, options, **where)


@cleanup_on_signal()
def _run(
    job: Callable[..., dict[str, Any]],
    store: str | os.PathLike[str],
    options: object,
    client: "Client | None" = None,
    **cluster_options: Any,
) -> dict[str, Any]:
    with start_cluster(client or ClusterOptions(**cluster_options)) as cluster:
        return job(Stages(os.fspath(store), run_directly, Logged()), options, cluster)

"""The functions that run an extension on the served version."""

import os
from typing import TYPE_CHECKING, Any

from dpipe import jobs
from dpipe.api.hosts import host_for
from dpipe.extensions.agents.options import SplitOptions
from dpipe.extensions.groups.attached import Groups
from dpipe.extensions.groups.options import GroupOptions
from dpipe.extensions.results import PolicyResult, SplitResult
from dpipe.extensions.values.options import PolicyOptions
from dpipe.extensions.wavelets.attached import Wavelets
from dpipe.extensions.wavelets.options import WaveletOptions
from dpipe.keywords import build, takes
from dpipe.settings import ClusterOptions
from dpipe.signals import cleanup_on_signal

if TYPE_CHECKING:
    from distributed import Client


@takes(WaveletOptions, ClusterOptions)
@cleanup_on_signal()
def wavelets(store: str | os.PathLike[str], *, client: "Client | None" = None, **options: Any) -> Wavelets:
    """Build a basis of diffusion wavelets on the served version's graph, store it, and open it.

    Args:
        store: The store's folder or URL.
        client: A Dask client to run on.

    Examples:
        >>> dpipe.wavelets("store", workers=1).info["graph"]
        'direct'
    """
    built = jobs.wavelets(host_for(client, options), os.fspath(store), build(WaveletOptions, options))
    return Wavelets(store, built["version"])


@takes(GroupOptions, ClusterOptions)
@cleanup_on_signal()
def groups(store: str | os.PathLike[str], *, client: "Client | None" = None, **options: Any) -> Groups:
    """Cluster the served version's experiences into nested groups, store them, and open them.

    Args:
        store: The store's folder or URL.
        client: A Dask client to run on.

    Examples:
        >>> sorted(dpipe.groups("store", depth=2, workers=1).tree)
        [1, 2, 3, 4, 5, 6, 7]
    """
    found = jobs.groups(host_for(client, options), os.fspath(store), build(GroupOptions, options))
    return Groups(store, found["version"])


@takes(SplitOptions, ClusterOptions)
@cleanup_on_signal()
def split(
    store: str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    client: "Client | None" = None,
    **options: Any,
) -> SplitResult:
    """Split the served version into a smaller store for each agent. `dpipe.open_team` opens the result.

    Args:
        store: The store's folder or URL.
        output: A new or empty folder, or a URL in a bucket, outside the store.
        client: A Dask client to run on.

    Returns:
        The object that `dpipe split --json` prints.

    Examples:
        >>> result = dpipe.split("store", "team", agents=2, overlap=0.5, workers=1)
        >>> [agent["agent"] for agent in result["agents"]]
        [1, 2]
    """
    return jobs.split(
        host_for(client, options), os.fspath(store), os.fspath(output), build(SplitOptions, options)
    )


@takes(PolicyOptions, ClusterOptions)
@cleanup_on_signal()
def policy(store: str | os.PathLike[str], *, client: "Client | None" = None, **options: Any) -> PolicyResult:
    """Learn each action's expected reward from stored episodes, so that the served version decides by it.

    Args:
        store: The folder or URL of a store whose schema names `episode`, `step`, `reward` and
            `ending`.
        client: A Dask client to run on.

    Returns:
        The object that `dpipe policy --json` prints.

    Examples:
        >>> _ = dpipe.fit(
        ...     "corridor", "walks.csv", schema="walks.toml", method="paper", epsilons=[0.2], workers=1
        ... )
        >>> dpipe.policy("corridor", discount=0.9, workers=1)["outcome"]
        'converged'
        >>> dpipe.open("corridor").decide({"Place": 10}).action
        {'Move': 'on'}
    """
    return jobs.policy(host_for(client, options), os.fspath(store), build(PolicyOptions, options))

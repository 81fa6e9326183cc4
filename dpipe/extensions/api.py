"""Wavelets, groups, agents and value functions from Python: their stages, without Prefect.

The options are those of the commands. Without `client` or `scheduler` each of these starts worker processes,
so a script must call it under `if __name__ == "__main__":`.
"""

import os
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

from dpipe.cluster.connection import start_cluster
from dpipe.extensions.agents.stage import check_split, split_base
from dpipe.extensions.groups.attached import Groups
from dpipe.extensions.groups.stage import find_groups
from dpipe.extensions.options import GroupOptions, PolicyOptions, SplitOptions, WaveletOptions
from dpipe.extensions.subject import served_subject
from dpipe.extensions.values.stage import check_policy, find_policy
from dpipe.extensions.wavelets.attached import Wavelets
from dpipe.extensions.wavelets.stage import attach_wavelets
from dpipe.keywords import check_keywords
from dpipe.progress import Logged
from dpipe.settings import ClusterOptions
from dpipe.signals import cleanup_on_signal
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
    """Build a basis of diffusion wavelets on the served version's graph, store it, and open it.

    Args:
        store: The store's folder or `s3://` URL.
        precision: The largest error of a compressed power of the diffusion operator, in the spectral norm. It
            can be from 1e-9 to 0.1.
        epsilon: The kernel width of the map whose graph is used. The default is the widest.
        cells: Coarsen the graph to this many cells, from 2 to 4,096. By default only a graph that is too
            large is coarsened, to 2,048.

    Keyword Args:
        client: A Dask client to run on.
        workers: How many local worker processes to start. The default is one for each core, up to 8. With
            `scheduler`, it is how many workers to wait for.
        memory_limit: The memory of each local worker, such as `"1.5GB"`. The default is an equal share of the
            machine's memory.
        scheduler: The address of an existing Dask cluster.

    Examples:
        >>> dpipe.wavelets("store", workers=1).info["graph"]
        'direct'
    """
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
    """Cluster the served version's experiences into nested groups, store them, and open them.

    Args:
        store: The store's folder or `s3://` URL.
        depth: How many times to cut the groups in two, from 1 to 8.
        min_size: A group with fewer experiences is not cut. A cut may still leave a smaller group.
        smoothing: How many diffusion steps smooth the Haar functions, up to 100.
        epsilon: The kernel width of the map whose graph is used. The default is the widest.

    Keyword Args:
        client: A Dask client to run on.
        workers: How many local worker processes to start. The default is one for each core, up to 8. With
            `scheduler`, it is how many workers to wait for.
        memory_limit: The memory of each local worker, such as `"1.5GB"`. The default is an equal share of the
            machine's memory.
        scheduler: The address of an existing Dask cluster.

    Examples:
        >>> sorted(dpipe.groups("store", depth=2, workers=1).tree)
        [1, 2, 3, 4, 5, 6, 7]
    """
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
    """Split the served version into a smaller store for each agent. `dpipe.open_team` opens the result.

    Args:
        store: The store's folder or `s3://` URL.
        output: A new or empty folder, or an `s3://` prefix, outside the store.
        agents: How many agents, from 2 to 64. There must be at least 20 experiences for each.
        overlap: Each agent holds `1 + overlap` times an equal share of the experiences. It can be from 0 to
            `agents - 1`.

    Keyword Args:
        client: A Dask client to run on.
        workers: How many local worker processes to start. The default is one for each core, up to 8. With
            `scheduler`, it is how many workers to wait for.
        memory_limit: The memory of each local worker, such as `"1.5GB"`. The default is an equal share of the
            machine's memory.
        scheduler: The address of an existing Dask cluster.

    Returns:
        The object that `dpipe split --json` prints.

    Examples:
        >>> result = dpipe.split("store", "team", agents=2, overlap=0.5, workers=1)
        >>> [agent["agent"] for agent in result["agents"]]
        [1, 2]
    """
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
    """Learn each action's expected reward from stored episodes, so that the served version decides by it.

    Args:
        store: The folder or `s3://` URL of a store whose schema names `episode`, `step`, `reward` and
            `ending`.
        discount: What a reward is worth one step later, from 0 to 0.9999.
        basis: The functions that values are written in: `"eigenvectors"` or `"wavelets"`.
        size: How many basis functions each action has. The default is as many as there are eigenvectors, or
            fewer if the values diverge with that many.
        epsilon: The kernel width of the map whose graph is used. The default is the widest.
        iterations: The most policies to try.
        direct: Whether also to check the policy's values by a method that needs no basis.

    Keyword Args:
        client: A Dask client to run on.
        workers: How many local worker processes to start. The default is one for each core, up to 8. With
            `scheduler`, it is how many workers to wait for.
        memory_limit: The memory of each local worker, such as `"1.5GB"`. The default is an equal share of the
            machine's memory.
        scheduler: The address of an existing Dask cluster.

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

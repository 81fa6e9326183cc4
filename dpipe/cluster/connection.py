"""Where a job's tasks run: in this process, on workers that are started for it, or on the user's cluster."""

import multiprocessing
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Union

from dpipe.cluster.process import machine_memory, one_thread
from dpipe.progress import logger
from dpipe.settings import ClusterOptions

if TYPE_CHECKING:
    from distributed import Client


@dataclass(frozen=True)
class Cluster:
    # The number of workers, and the least memory that any has for one task.
    size: tuple[int, int]
    # Local workers may still be starting. This waits for them.
    client: Callable[[], "Client | None"]


# This cluster has no workers, and runs the tasks one after another in this process.
IN_PROCESS = Cluster((1, machine_memory()), lambda: None)

# Workers to start or to join, a user's client, or a cluster that is running already.
Workers = Union[ClusterOptions, "Client", Cluster]


def stays_in_process(workers: Workers, is_small: Callable[[], bool]) -> bool:
    """A small job does, unless the user has said anything of workers."""
    return workers == ClusterOptions() and is_small()


def cluster_size(workers: Workers) -> tuple[int, int]:
    """Return the number of workers and the memory for one task, without starting any local worker."""
    if isinstance(workers, ClusterOptions) and workers.scheduler is None and not _is_daemon():
        from dpipe.cluster import clients

        return clients.local_size(workers)
    with start_cluster(workers) as cluster:
        return cluster.size


@contextmanager
def start_cluster(workers: Workers, is_small: Callable[[], bool] = lambda: False) -> Iterator[Cluster]:
    """Start or join a cluster. Local workers start in the background, while the caller reads its tables."""
    if isinstance(workers, Cluster):
        yield workers
    elif stays_in_process(workers, is_small):
        with one_thread():
            yield IN_PROCESS
    else:
        with _start_with_dask(workers) as cluster:
            yield cluster


@contextmanager
def _start_with_dask(workers: "ClusterOptions | Client") -> Iterator[Cluster]:
    from dpipe.cluster import clients

    if not isinstance(workers, ClusterOptions):
        with clients.holding(workers, 1) as size:
            yield Cluster(size, lambda: workers)
    elif workers.scheduler is not None:
        with clients.join(workers.scheduler) as client, clients.holding(client, workers.workers or 1) as size:
            yield Cluster(size, lambda: client)
    elif _is_daemon():
        if (workers.workers or 1) > 1:
            logger.warning(
                "A daemonic process, such as a worker of Celery or of a Pool, may not start workers, so it "
                "does the work itself. For several workers, give the scheduler of a Dask cluster."
            )
        with one_thread():
            yield Cluster(
                (1, clients.parse_limit(workers.memory_limit) or machine_memory()), IN_PROCESS.client
            )
    else:
        size = clients.local_size(workers)
        with clients.starting(*size) as wait:
            yield Cluster(size, wait)


def _is_daemon() -> bool:
    return multiprocessing.current_process().daemon

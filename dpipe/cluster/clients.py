"""Connecting to the user's Dask scheduler, or starting worker processes on this machine."""

import logging
import multiprocessing
import os
import signal
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from multiprocessing import resource_tracker

import dask
from dask.system import CPU_COUNT
from distributed import Client, LocalCluster
from distributed.system import MEMORY_LIMIT

from dpipe.cluster.plan import LEAST_WORKER_MEMORY, parse_size
from dpipe.cluster.scheduler import SCHEDULER_SECONDS, demanding, own_clients
from dpipe.cluster.workers import await_workers
from dpipe.errors import InputError
from dpipe.settings import ClusterOptions
from dpipe.shared_folder import SharedFolder

CONNECT_SECONDS = 20
DEFAULT_WORKER_MEMORY = 1_500_000_000
# More workers than this rarely pay on one machine, and each takes time and memory to start.
MOST_DEFAULT_WORKERS = 8

LOCAL_CONFIG = {
    "distributed.worker.multiprocessing-method": "spawn",
    # Dask's default gives memory back at once, so that every NumPy temporary is faulted in afresh.
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": 64 << 20,
    "distributed.nanny.pre-spawn-environ.MALLOC_MMAP_THRESHOLD_": 32 << 20,
    # Stages keep their data in the store and plan their own memory, so there is nothing to spill, and a
    # paused worker would never resume.
    "distributed.worker.memory.target": False,
    "distributed.worker.memory.spill": False,
    "distributed.worker.memory.pause": False,
    "distributed.worker.profile.enabled": False,
    # The scheduler runs in the driver, and its debugging logs would keep thousands of finished tasks whole.
    "distributed.admin.low-level-log-length": 0,
}


def local_size(options: ClusterOptions) -> tuple[int, int]:
    """Return how many workers to start on this machine, and the memory of each."""
    roomy = max(1, MEMORY_LIMIT // DEFAULT_WORKER_MEMORY)
    workers = options.workers or min(CPU_COUNT, MOST_DEFAULT_WORKERS, roomy)
    return workers, parse_limit(options.memory_limit) or MEMORY_LIMIT // workers


@contextmanager
def starting(workers: int, limit: int) -> Iterator[Callable[[], Client]]:
    """Start local workers in the background, and give the function that waits for them."""
    _require_main_guard()
    with ExitStack() as stack, sheltered_thread() as starter:
        yield starter.submit(stack.enter_context, connect(workers, limit)).result


def sheltered_thread() -> ThreadPoolExecutor:
    """Return a thread whose child processes never get Ctrl-C, so that we can stop them in order."""
    # The tracker must start first, because starting it unblocks the signal.
    resource_tracker.ensure_running()
    return ThreadPoolExecutor(
        1, initializer=partial(signal.pthread_sigmask, signal.SIG_BLOCK, {signal.SIGINT})
    )


@contextmanager
def connect(workers: int, limit: int = 0) -> Iterator[Client]:
    """Start worker processes on this machine, each with `limit` bytes or an equal share of its memory."""
    with (
        dask.config.set(LOCAL_CONFIG),
        _restored_environment(),
        closing(SharedFolder(dask.config.get("temporary-directory"))) as scratch,
        LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            memory_limit=limit or MEMORY_LIMIT // workers,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False, "local_directory": str(scratch.path)},
            local_directory=str(scratch.path),
            silence_logs=logging.CRITICAL,
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        own_clients.add(client)
        yield client


@contextmanager
def _restored_environment() -> Iterator[None]:
    """Remove the thread limits that Dask puts into this process's environment for its workers."""
    added = {"PYTHONHASHSEED", *dask.config.get("distributed.nanny.pre-spawn-environ")} - os.environ.keys()
    try:
        yield
    finally:
        for name in added:
            os.environ.pop(name, None)


def join(scheduler: str) -> Client:
    try:
        # A wrong address should fail soon. The client that stays gives a restarting scheduler longer.
        Client(scheduler, timeout=CONNECT_SECONDS, set_as_default=False).close()
        return Client(scheduler, timeout=SCHEDULER_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise InputError(
            f"No Dask scheduler answers at --scheduler {scheduler} ({error}). "
            "Check the address and Dask's TLS settings, or leave the option out to use this machine."
        ) from error


@contextmanager
def holding(client: Client, count: int) -> Iterator[tuple[int, int]]:
    """Wait for `count` workers, and keep an adaptive cluster from stopping them between two steps.

    Gives how many workers there are, and the least memory that any has for one task.
    """
    with demanding(client, count):
        workers = await_workers(client, count).values()
        limits = [_task_memory(each["memory_limit"] or MEMORY_LIMIT, each["nthreads"]) for each in workers]
        yield len(limits), min(limits)


def _task_memory(limit: int, threads: int) -> int:
    """Return the memory for one task. A worker's threads share its libraries, and divide the rest."""
    return min(limit, LEAST_WORKER_MEMORY + (limit - LEAST_WORKER_MEMORY) // threads)


def parse_limit(memory_limit: str | None) -> int | None:
    limit = None if memory_limit is None else parse_size("--memory-limit", memory_limit)
    if limit is not None and limit < LEAST_WORKER_MEMORY:
        raise InputError(
            f"--memory-limit is {memory_limit} ({limit / 1e6:,.0f} MB), and a worker needs "
            f"{LEAST_WORKER_MEMORY / 1e6:,.0f} MB before it holds any data. Give a larger size, such as "
            "1.5GB."
        )
    return limit


def _require_main_guard() -> None:
    # multiprocessing sets this while a new worker process re-imports the user's script.
    if getattr(multiprocessing.current_process(), "_inheriting", False):
        raise SystemExit(
            "dpipe starts worker processes, and each imports your script. "
            'Put the call to dpipe under `if __name__ == "__main__":`.'
        )

"""This process in the place of a worker: its memory, its cores and its threads."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil
from threadpoolctl import ThreadpoolController

from dpipe.forks import Lock

CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")

# BLAS has one limit for the whole process, so of the jobs that overlap in threads, the last restores it.
_lock = Lock()
_jobs: list[None] = []
_blas_limit = ExitStack()


def machine_memory() -> int:
    """The bytes that this machine has, within any limit that its container sets."""
    limits = [int(psutil.virtual_memory().total)]
    for path in CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            limits.append(int(Path(path).read_text()))
    return min(limits)


def local_cores() -> int:
    """Count the cores that this process may use, within any limit that its container sets."""
    from dask.system import CPU_COUNT

    return int(CPU_COUNT)


@contextmanager
def one_thread() -> Iterator[None]:
    """Compute with one thread, as a worker does. OpenMP's others would be awaited for ever after a fork."""
    pools = ThreadpoolController()
    with _lock:
        if not _jobs:
            _blas_limit.enter_context(pools.select(user_api="blas").limit(limits=1))
        _jobs.append(None)
    try:
        with pools.select(user_api="openmp").limit(limits=1):
            yield
    finally:
        with _lock:
            _jobs.pop()
            if not _jobs:
                _blas_limit.close()

"""A Dask client: of the user's scheduler, or of worker processes on this machine."""

import multiprocessing
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

import dask
from dask.system import CPU_COUNT
from dask.utils import parse_bytes
from distributed import Client, LocalCluster

from dpipe.errors import InputError

CONNECT_SECONDS = 20
# A worker with less cannot even import its libraries.
LEAST_WORKER_MEMORY = 400_000_000
# More workers than this rarely pay on one machine, and each takes time and memory to start.
MOST_DEFAULT_WORKERS = 8

LOCAL_CONFIG = {
    "distributed.worker.multiprocessing-method": "spawn",
    "distributed.nanny.pre-spawn-environ.NUMBA_NUM_THREADS": 1,
    # Stages keep their data in the store and plan their own memory, so there is nothing to spill.
    "distributed.worker.memory.target": False,
    "distributed.worker.memory.spill": False,
    "distributed.worker.profile.enabled": False,
}


@contextmanager
def connect(
    *, workers: int | None = None, memory_limit: str | None = None, scheduler: str | None = None
) -> Iterator[Client]:
    if scheduler is not None:
        if workers is not None or memory_limit is not None:
            raise InputError(
                "--workers and --memory-limit size a local cluster, and --scheduler uses an existing one. "
                "Give one or the other."
            )
        with _existing(scheduler) as client:
            yield client
        return
    if workers is not None and workers < 1:
        raise InputError(f"--workers is {workers}. Give 1 or more.")
    limit = "auto" if memory_limit is None else _bytes(memory_limit)
    _require_main_guard()
    with (
        dask.config.set(LOCAL_CONFIG),
        tempfile.TemporaryDirectory(prefix="dpipe-", dir=dask.config.get("temporary-directory")) as scratch,
        LocalCluster(
            n_workers=workers or min(CPU_COUNT, MOST_DEFAULT_WORKERS),
            threads_per_worker=1,
            memory_limit=limit,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
            local_directory=scratch,
            silence_logs=os.environ.get("DPIPE_DASK_LOG", "CRITICAL"),
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


def _existing(scheduler: str) -> Client:
    try:
        return Client(scheduler, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"No Dask scheduler answers at --scheduler {scheduler} ({error}). "
            "Check the address, or leave the option out to use this machine."
        ) from error


def _bytes(memory_limit: str) -> int:
    try:
        limit = int(parse_bytes(memory_limit))
    except ValueError:
        raise InputError(f"--memory-limit is {memory_limit!r}. Give a size such as 1.5GB.") from None
    if limit < LEAST_WORKER_MEMORY:
        raise InputError(
            f"--memory-limit is {limit / 1e6:,.0f} MB, and a worker needs {LEAST_WORKER_MEMORY / 1e6:,.0f} MB "
            "before it holds any data. Give more, such as 1.5GB."
        )
    return limit


def _require_main_guard() -> None:
    # multiprocessing sets this while a new worker process re-imports the user's script.
    if getattr(multiprocessing.current_process(), "_inheriting", False):
        raise SystemExit(
            "dpipe starts worker processes, and each imports your script. "
            'Put the call to dpipe under `if __name__ == "__main__":`.'
        )

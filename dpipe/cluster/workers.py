"""A cluster's workers: which of them can work, waiting for them, and asking each a question."""

import time
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, TypeVar

import dask
from dask.utils import parse_timedelta
from distributed import Client, KilledWorker, LocalCluster, Worker
from distributed.comm.core import CommClosedError
from distributed.scheduler import NoValidWorkerError, NoWorkerError

from dpipe.cluster.scheduler import POLL_SECONDS, RESUME, call_scheduler, own_clients, scheduler_lost
from dpipe.errors import FitError, InputError

Answer = TypeVar("Answer")
# The scheduler's description of each worker, by its address.
Workers = dict[str, dict[str, Any]]

# How often a task is started, if its scheduler or a member of its team keeps going away.
ATTEMPTS = 3
# How long to wait for a lost worker to be restarted, and for a batch queue to start one.
RESTART_SECONDS = 120
QUEUE_SECONDS = 600
WAIT_SETTING = "distributed.scheduler.no-workers-timeout"


def list_workers(client: Client) -> Workers:
    # `scheduler_info` would hide a lost scheduler behind its last answer.
    scheduler: Any = client.scheduler
    if scheduler is None:
        raise scheduler_lost()
    return dict(call_scheduler(client, partial(client.sync, scheduler.identity, n_workers=-1))["workers"])


def running(workers: Workers) -> list[str]:
    """List the workers that will start a task. Dask pauses a worker that is short of memory."""
    return sorted(address for address, worker in workers.items() if worker["status"] == "running")


class Watchdog:
    """Raises an error when a step has had no usable worker for too long. Dask would wait for ever."""

    def __init__(self, client: Client, step: str, note: Callable[[str], None]) -> None:
        self._client = client
        self._step = step
        self._note = note
        self._idle_since: float | None = None
        is_local = isinstance(client.cluster, LocalCluster)
        self._limit = _wait_limit(RESTART_SECONDS if is_local else QUEUE_SECONDS)

    def check(self) -> Workers:
        """Return the current workers, or raise if none has been usable for too long."""
        if self._client.status == "connecting":
            self._note("The Dask scheduler does not answer. Waiting for it to come back.")
        workers = list_workers(self._client)
        if running(workers) or any(map(_is_busy, workers.values())):
            self._idle_since = None
        elif self._idle_since is None:
            self._idle_since = time.monotonic()
            self._note(f"No Dask worker is available. Waiting up to {self._limit:.0f} s for one.")
        elif time.monotonic() - self._idle_since > self._limit:
            raise _all_paused(self._step) if workers else _none_left(self._step)
        return workers


def await_workers(client: Client, count: int) -> Workers:
    """Wait until there are `count` workers, and return them."""
    limit = _wait_limit(QUEUE_SECONDS)
    deadline = time.monotonic() + limit
    while len(workers := list_workers(client)) < count:
        if time.monotonic() > deadline:
            raise InputError(
                f"The Dask cluster has {len(workers)} of {count} workers after {limit:.0f} s. Start them "
                "with `dask worker ADDRESS --nthreads 1`, or see why the cluster does not. To wait "
                f"longer, set Dask's {WAIT_SETTING}."
            )
        time.sleep(POLL_SECONDS)
    return workers


def _wait_limit(default: float) -> float:
    return float(parse_timedelta(dask.config.get(WAIT_SETTING, None)) or default)


def ask_workers(
    client: Client, question: Callable[[Worker], Answer], addresses: Collection[str] | None = None
) -> dict[str, Answer]:
    """Call `question` on each worker, and return the answers by address. A lost worker is left out."""
    if addresses is not None and not addresses:
        return {}
    asked = None if addresses is None else list(addresses)
    replies = call_scheduler(client, partial(client.run, _reply, question, workers=asked, on_error="return"))
    answers = {}
    for address, reply in replies.items():
        # A bare exception comes from the connection. The question's own error is inside its reply.
        if isinstance(reply, OSError):
            continue
        if isinstance(reply, Exception):
            raise InputError(
                f"The worker {address} cannot run this dpipe's code ({reply!r}). Install the same dpipe on "
                "every worker, and restart them."
            ) from reply
        answers[address], error = reply
        if error is not None:
            raise error
    return answers


def _reply(question: Callable[[Worker], Any], dask_worker: Worker) -> tuple[Any, Exception | None]:
    try:
        return question(dask_worker), None
    except Exception as error:
        return None, error


def stuck_tasks(client: Client, workers: Workers) -> set[str]:
    """Find the tasks that wait on a paused worker. Dask leaves them there, even if others are idle."""
    paused = [address for address, worker in workers.items() if worker["status"] == "paused"]
    return set().union(*ask_workers(client, _not_started, paused).values())


def _not_started(worker: Worker) -> set[str]:
    return {str(task.key) for task in worker.state.ready}


@contextmanager
def supervised(client: Client, step: str, stop_tasks: Callable[[], None]) -> Iterator[None]:
    """Stop a step's tasks before the step ends, so that none writes into a folder that is then removed."""
    try:
        with _explaining_failures(client, step):
            yield
    except BaseException as error:
        # Dask cannot interrupt a task, and whoever sent a signal will not wait for a long one.
        if not isinstance(error, Exception | GeneratorExit) and client in own_clients:
            cluster: Any = client.cluster
            client.close()
            cluster.close()
        raise
    finally:
        if client.status == "running":
            with suppress(OSError, FitError):
                stop_tasks()


@contextmanager
def _explaining_failures(client: Client, step: str) -> Iterator[None]:
    """Turn Dask's own failures into errors that say what happened and what to do."""
    try:
        yield
    except KilledWorker as error:
        raise FitError(
            f"Workers kept stopping while {step}, most often for lack of memory. "
            "Raise --memory-limit, or fit with a lower --shard-rows."
        ) from error
    except (NoWorkerError, NoValidWorkerError) as error:
        raise _none_left(step) from error
    except (FitError, InputError):
        raise
    except Exception as error:
        if isinstance(error, CancelledError | CommClosedError) or client.status != "running":
            raise scheduler_lost() from error
        raise


def _is_busy(worker: dict[str, Any]) -> bool:
    """A paused worker still finishes the tasks that it had started."""
    counts = worker["metrics"].get("task_counts", {})
    return bool(counts.get("executing") or counts.get("long-running"))


def _none_left(step: str) -> FitError:
    return FitError(
        f"The Dask cluster had no workers left while {step}. Start some, or give their jobs more time, and "
        f"run this again. {RESUME}"
    )


def _all_paused(step: str) -> FitError:
    return FitError(
        f"Dask paused every worker for lack of memory while {step}. Restart them with a higher "
        f"--memory-limit, and run this again. {RESUME}"
    )

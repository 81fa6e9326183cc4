"""Calling the Dask scheduler, which may be restarting, and asking it for workers."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar
from weakref import WeakSet

import dask
from dask.utils import parse_timedelta
from distributed import Client, Future

from dpipe.errors import FitError

Answer = TypeVar("Answer")

POLL_SECONDS = 0.5
# How long a scheduler may take to answer one call, and to come back after a failed one.
SCHEDULER_SECONDS = 120
RESUME = "The served version is unchanged, and a rerun skips the stages that had finished."

# The clients whose workers dpipe started, and so may stop.
own_clients: WeakSet[Client] = WeakSet()


def call_scheduler(client: Client, request: Callable[..., Answer]) -> Answer:
    """Make a request that may be repeated, for as long as the client tries to reconnect."""
    deadline = math.inf
    while client.status in ("running", "connecting") and time.monotonic() < deadline:
        try:
            if client.status == "running":
                return request(callback_timeout=SCHEDULER_SECONDS)
        except Exception as error:
            if client.status == "running" and not isinstance(error, OSError):
                raise
        deadline = min(deadline, time.monotonic() + SCHEDULER_SECONDS)
        time.sleep(POLL_SECONDS)
    raise scheduler_lost()


def is_forgotten(error: BaseException | None) -> bool:
    """Whether Dask gave up a task because the connection to its scheduler broke."""
    return getattr(error, "reason", None) == "scheduler-connection-lost"


def scheduler_lost() -> FitError:
    return FitError(
        "The Dask scheduler has stopped, restarted or cancelled the tasks. Check that it runs, and run this "
        f"again. {RESUME}"
    )


class Demand:
    """Makes an adaptive cluster start workers, and keep them.

    Such a cluster has as many workers as its waiting tasks need. These tasks ask for a resource that no
    worker has, so they wait for ever and take no thread. One client's demands overlap, and do not add up.
    """

    def __init__(self, client: Client) -> None:
        self._client = client
        self._tasks: list[Future[Any]] = []
        target = parse_timedelta(dask.config.get("distributed.adaptive.target-duration"))
        assumed = parse_timedelta(dask.config.get("distributed.scheduler.unknown-task-duration"))
        self._tasks_per_worker = 0 if client in own_clients else math.ceil(target / assumed)

    def set(self, workers: int) -> None:
        count = workers * self._tasks_per_worker
        while len(self._tasks) > count:
            self._tasks.pop().release()
        if numbers := range(len(self._tasks), count):
            keys = [("keeping workers", self._client.id, number) for number in numbers]
            self._tasks += self._client.map(int, numbers, key=keys, resources={"dpipe-never": 1})


@contextmanager
def demanding(client: Client, workers: int = 0) -> Iterator[Demand]:
    demand = Demand(client)
    try:
        demand.set(workers)
        yield demand
    finally:
        demand.set(0)

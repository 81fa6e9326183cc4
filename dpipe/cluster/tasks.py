"""Running one step's tasks on a cluster, so that none waits for ever or outlives the step."""

import asyncio
import concurrent.futures
import math
import time
import zlib
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pickle import PickleBuffer
from queue import Empty, SimpleQueue
from typing import Any, Self
from uuid import uuid4

import dask
import numpy as np
from distributed import Client, Future, Worker
from distributed.protocol import pickle
from numpy.typing import NDArray

from dpipe.cluster.scheduler import POLL_SECONDS, is_forgotten, scheduler_lost
from dpipe.cluster.workers import ATTEMPTS, Watchdog, ask_workers, stuck_tasks, supervised

# How long the tasks of a failed step get to end. Slurm and Kubernetes allow 30 s after SIGTERM.
STOP_SECONDS = 20
CHECK_SECONDS = 1.0
# The driver and the scheduler hold a copy of each unfinished task's arguments. These many tasks keep the
# workers busy, and make an adaptive cluster grow.
OPEN_TASKS = 256
OPEN_TASKS_PER_WORKER = 4


@dataclass(frozen=True)
class PickledTask:
    """What all the calls of a step share, pickled once and opened only on the workers.

    It often names every shard. The scheduler would hold those names as objects, for each open task.
    """

    compressed: bytes
    arrays: tuple[NDArray[np.uint8], ...]  # kept apart, so that a sample is not copied

    @classmethod
    def of(cls, task: Callable[[Any], Any]) -> Self:
        buffers: list[PickleBuffer] = []
        pickled = pickle.dumps(task, buffer_callback=buffers.append)
        return cls(zlib.compress(pickled), tuple(np.frombuffer(each.raw(), np.uint8) for each in buffers))

    def __call__(self, item: Any) -> Any:
        task = pickle.loads(zlib.decompress(self.compressed), buffers=self.arrays)
        return task(item)


@dataclass(frozen=True)
class _Task:
    number: int
    call: Callable[[], Any]
    future: Future[Any]
    attempt: int


class Tasks:
    """The tasks of one step, each known by a number that the caller gives."""

    def __init__(self, client: Client, step: str, note: Callable[[str], None]) -> None:
        self._client = client
        self._step = step
        self._watchdog = Watchdog(client, step, note)
        self._unfinished: dict[str, _Task] = {}
        self._ended: SimpleQueue[tuple[str, concurrent.futures.Future[Any]]] = SimpleQueue()
        self._results: dict[int, Any] = {}
        self._workers = 0
        self._checked = -math.inf

    @property
    def workers(self) -> int:
        """How many workers there were at most a second ago."""
        if time.monotonic() - self._checked > CHECK_SECONDS:
            self._check_workers()
        return self._workers

    def has_room(self) -> bool:
        count = len(self._unfinished)
        return count < OPEN_TASKS or count < OPEN_TASKS_PER_WORKER * self.workers

    def submit(
        self, number: int, call: Callable[[], Any], prefer: str | None = None, attempt: int = 1
    ) -> None:
        """Start a task, if possible on the worker whose address is `prefer`."""
        key = f"{self._step}-{uuid4().hex}"
        # A task may carry a sample, which is bounded, but large enough for Dask to warn of it.
        with dask.config.set({"distributed.admin.large-graph-warning-threshold": "256MB"}):
            future = self._client.submit(call, key=key, workers=prefer, allow_other_workers=bool(prefer))
        self._unfinished[key] = _Task(number, call, future, attempt)
        # Fetching a result can wait for ever too, if its worker goes, so it is done in the background.
        loop: Any = self._client.loop
        fetch = asyncio.run_coroutine_threadsafe(
            self._client.gather(future, asynchronous=True), loop.asyncio_loop
        )
        fetch.add_done_callback(lambda done: self._ended.put((key, done)))

    def wait_for_one(self) -> None:
        """Wait until one more task has ended, and raise its error if it failed."""
        while True:
            try:
                key, fetch = self._ended.get(timeout=CHECK_SECONDS)
            except Empty:
                self._check_workers()
                continue
            if (task := self._unfinished.get(key)) is None:
                continue
            if not _went_with_scheduler(task.future, fetch.exception()):
                self._results[task.number] = fetch.result()
                del self._unfinished[key]
                return
            if task.attempt == ATTEMPTS:
                raise scheduler_lost()
            if self._client.status != "running":
                self._watchdog.check()
            self._start_again(key, task.attempt + 1)

    def take(self, number: int) -> Any:
        while number not in self._results:
            self.wait_for_one()
        return self._results.pop(number)

    def stop(self) -> None:
        """Cancel the unfinished tasks, and wait for those that have started."""
        if not self._unfinished:
            return
        holds_a_task = partial(_has_any, set(self._unfinished))
        deadline = time.monotonic() + STOP_SECONDS
        self._client.cancel([task.future for task in self._unfinished.values()])
        while time.monotonic() < deadline and any(ask_workers(self._client, holds_a_task).values()):
            time.sleep(POLL_SECONDS / 5)

    def _check_workers(self) -> None:
        workers = self._watchdog.check()
        self._workers = len(workers)
        self._checked = time.monotonic()
        for key in self._unfinished.keys() & stuck_tasks(self._client, workers):
            self._start_again(key, self._unfinished[key].attempt)

    def _start_again(self, key: str, attempt: int) -> None:
        task = self._unfinished.pop(key)
        task.future.cancel()
        self.submit(task.number, task.call, attempt=attempt)


@contextmanager
def tasks_on(client: Client, step: str, note: Callable[[str], None]) -> Iterator[Tasks]:
    tasks = Tasks(client, step, note)
    with supervised(client, step, tasks.stop):
        yield tasks


def _went_with_scheduler(future: Future[Any], error: BaseException | None) -> bool:
    """The connection may also break as the result is fetched. A task's own OSError is another matter."""
    return is_forgotten(error) or (isinstance(error, OSError) and future.status != "error")


def _has_any(keys: Collection[str], worker: Worker) -> bool:
    tasks = worker.state.tasks
    return any(tasks[key].state in ("ready", "executing", "cancelled") for key in keys if key in tasks)

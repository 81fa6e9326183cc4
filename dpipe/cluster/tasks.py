"""Running one step's tasks on a cluster, so that none waits for ever or outlives the step."""

import asyncio
import concurrent.futures
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any
from uuid import uuid4

import dask
from distributed import Client, Future, Worker

from dpipe.cluster.workers import POLL_SECONDS, Watchdog, ask_workers, stuck_tasks, supervised

# How long the tasks of a failed step get to end. Slurm and Kubernetes allow 30 s after SIGTERM.
STOP_SECONDS = 20
CHECK_SECONDS = 1.0


@dataclass(frozen=True)
class _Task:
    number: int
    call: Callable[[], Any]
    future: Future[Any]


class Tasks:
    """The tasks of one step, each known by a number that the caller gives."""

    def __init__(self, client: Client, step: str, note: Callable[[str], None]) -> None:
        self._client = client
        self._step = step
        self._watchdog = Watchdog(client, step, note)
        self._unfinished: dict[str, _Task] = {}
        self._ended: SimpleQueue[tuple[str, concurrent.futures.Future[Any]]] = SimpleQueue()
        self._results: dict[int, Any] = {}

    def submit(self, number: int, call: Callable[[], Any], prefer: str | None = None) -> None:
        """Start a task, if possible on the worker whose address is `prefer`."""
        key = f"{self._step}-{uuid4().hex}"
        # A task may carry a sample, which is bounded, but large enough for Dask to warn of it.
        with dask.config.set({"distributed.admin.large-graph-warning-threshold": "256MB"}):
            future = self._client.submit(call, key=key, workers=prefer, allow_other_workers=bool(prefer))
        self._unfinished[key] = _Task(number, call, future)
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
            if key in self._unfinished:
                self._results[self._unfinished[key].number] = fetch.result()
                del self._unfinished[key]
                return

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
        for key in self._unfinished.keys() & stuck_tasks(self._client, self._watchdog.check()):
            task = self._unfinished.pop(key)
            task.future.cancel()
            self.submit(task.number, task.call)


@contextmanager
def tasks_on(client: Client, step: str, note: Callable[[str], None]) -> Iterator[Tasks]:
    tasks = Tasks(client, step, note)
    with supervised(client, step, tasks.stop):
        yield tasks


def _has_any(keys: Collection[str], worker: Worker) -> bool:
    tasks = worker.state.tasks
    return any(tasks[key].state in ("ready", "executing", "cancelled") for key in keys if key in tasks)

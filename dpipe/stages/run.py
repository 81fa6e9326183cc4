"""What every stage is given, and how it fans work out over the workers."""

from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar
from uuid import uuid4

import dask
from distributed import Client, KilledWorker, as_completed

from dpipe.errors import FitError, InputError
from dpipe.settings import Settings
from dpipe.stages.progress import Progress
from dpipe_storage.store import MARKER, Store

Result = TypeVar("Result")


@dataclass(frozen=True)
class Plan:
    workers: int
    worker_memory: int  # bytes: what one task may take on the smallest worker
    shard_rows: int
    block_rows: int = 65_536  # experiences that one task encodes

    def blocks(self, start: int, stop: int) -> list[range]:
        return [
            range(first, min(first + self.block_rows, stop)) for first in range(start, stop, self.block_rows)
        ]


@dataclass(frozen=True)
class Run:
    client: Client | None  # with None, the tasks run in this process
    store: Store
    settings: Settings
    plan: Plan
    progress: Progress = field(default_factory=Progress)

    def each(self, step: str, task: Callable[[Any], Result], items: Iterable[Any]) -> list[Result]:
        """`task(item)` for each item, on the workers, in order. A task may run twice."""
        if self.client is None:
            return [task(item) for item in items]
        # A task may carry a sample, which is bounded, but large enough for Dask to warn of it.
        with dask.config.set({"distributed.admin.large-graph-warning-threshold": "256MB"}):
            futures = [self.client.submit(partial(task, item), key=f"{step}-{uuid4().hex}") for item in items]
        with _watched(self.client, step, futures):
            self.progress.advance(step, 0, len(futures))
            for done, future in enumerate(as_completed(futures, loop=self.client.loop), 1):
                if future.status != "finished":
                    future.result()
                self.progress.advance(step, done, len(futures))
            return list(self.client.gather(futures))


def require_shared(client: Client | None, store: Store) -> None:
    """Workers that see another folder at the store's path would write where nobody reads."""
    answers = client.run(store.has, MARKER) if client else {}
    if blind := [address for address, sees in answers.items() if not sees]:
        raise InputError(
            f"The worker {blind[0]} cannot see the store {store.root}. Put the store on a file system that "
            "every worker has at the same path or, for S3, give every worker the same AWS_ settings."
        )


def stream(client: Client | None, task: Callable[[Any], Result], items: Iterable[Any]) -> Iterator[Result]:
    """`task(item)` on the workers, in order, reading `items` only as far ahead as keeps them busy."""
    if client is None:
        yield from map(task, items)
        return
    ahead = 2 * max(1, len(client.nthreads()))
    running: deque[Any] = deque()
    with _watched(client, "working through the rows", running):
        for item in items:
            running.append(client.submit(partial(task, item), key=f"piece-{uuid4().hex}"))
            if len(running) > ahead:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()


@contextmanager
def _watched(client: Client, step: str, futures: Collection[Any]) -> Iterator[None]:
    """Explains workers that die, and leaves no task running."""
    try:
        yield
    except KilledWorker as error:
        raise FitError(
            f"Workers kept stopping while {step}, most often for lack of memory. "
            "Raise --memory-limit, or fit with a lower --shard-rows."
        ) from error
    finally:
        if futures and client.status == "running":
            client.cancel(list(futures))

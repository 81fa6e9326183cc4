"""What every stage is given, and how it fans work out over the workers.

Dask takes half a second to import, so it waits until there is a client.
"""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from dpipe.errors import InputError
from dpipe.progress import Progress, logger
from dpipe_storage.names import PENDING
from dpipe_storage.store import MARKER, Store

if TYPE_CHECKING:
    from distributed import Client

Result = TypeVar("Result")


@dataclass(frozen=True)
class Plan:
    workers: int
    worker_memory: int  # bytes: what one task may take on the smallest worker
    shard_rows: int
    block_rows: int = 65_536  # experiences that one task encodes
    boosted_rows: int | None = None  # how many experiences one task can boost on, if not all

    def blocks(self, start: int, stop: int) -> list[range]:
        return [
            range(first, min(first + self.block_rows, stop)) for first in range(start, stop, self.block_rows)
        ]


@dataclass(frozen=True)
class Run:
    """Where a stage works. It holds no option but the seed: a stage gets the others as its inputs."""

    client: "Client | None"  # with None, the tasks run in this process
    store: Store
    seed: int
    plan: Plan
    progress: Progress = field(default_factory=Progress)

    def each(self, step: str, task: Callable[[Any], Result], items: Iterable[Any]) -> list[Result]:
        """Call `task` for each item on the workers, and return the results in order. A task may run twice."""
        items = list(items)
        self.progress.advance(step, 0, len(items))
        if self.client is None:
            results = []
            for item in items:
                results.append(task(item))
                self.progress.advance(step, len(results), len(items))
            return results
        from dpipe.cluster.tasks import PickledTask, tasks_on

        pickled = PickledTask.of(task)
        with self.checking_new_workers(), tasks_on(self.client, step, self.progress.note) as tasks:
            unsent = deque(enumerate(partial(pickled, item) for item in items))
            for done in range(1, len(items) + 1):
                while unsent and tasks.has_room():
                    tasks.submit(*unsent.popleft())
                tasks.wait_for_one()
                self.progress.advance(step, done, len(items))
            return [tasks.take(number) for number in range(len(items))]

    def with_new_workers(self) -> "Run":
        """Plan for the workers that have joined meanwhile, too."""
        if self.client is None:
            return self
        from dpipe.cluster.workers import list_workers

        workers = max(self.plan.workers, len(list_workers(self.client)))
        return replace(self, plan=replace(self.plan, workers=workers))

    @contextmanager
    def checking_new_workers(self) -> Iterator[None]:
        """If a file is missing, see whether that is because a worker has joined that lacks the store."""
        try:
            yield
        except OSError:
            require_shared(self.client, self.store)
            raise


def require_shared(client: "Client | None", store: Store) -> None:
    """Raise unless every worker sees the store, because one that does not would write where nobody reads."""
    if client is None:
        return
    from dpipe.cluster.workers import ask_workers

    answers = ask_workers(client, partial(_sees, store, _sign_of(store)))
    if unable := [address for address, sees in answers.items() if not sees]:
        raise InputError(
            f"The worker {unable[0]} cannot see the store {store.root}. Put the store on a file system that "
            "every worker has at the same path or, for a bucket, give every worker the same credentials."
        )


def _sign_of(store: Store) -> str:
    """A new store has only its drafts' marks until its first tables have been taken."""
    names = [] if store.has(MARKER) else store.files.names("batches")
    return next((f"batches/{name}" for name in names if name.endswith(PENDING)), MARKER)


def holds_on_every_worker(client: "Client | None", question: Callable[[object], bool]) -> bool:
    if client is None:
        return True
    from dpipe.cluster.workers import ask_workers

    return all(ask_workers(client, question).values())


def _sees(store: Store, key: str, _: object) -> bool:
    return store.has(key)


def stream(
    client: "Client | None",
    task: Callable[[Any], Result],
    items: Iterable[Any],
    step: str = "working through the rows",
) -> Generator[Result, None, None]:
    """Yield `task(item)` in order, reading `items` only far enough ahead to keep the workers busy."""
    if client is None:
        yield from map(task, items)
        return
    from dpipe.cluster.tasks import tasks_on

    running: deque[int] = deque()
    with tasks_on(client, step, logger.warning) as tasks:
        for number, item in enumerate(items):
            tasks.submit(number, partial(task, item))
            running.append(number)
            while len(running) > 2 * max(1, tasks.workers):
                yield tasks.take(running.popleft())
        yield from map(tasks.take, running)

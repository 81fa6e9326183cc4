"""What every stage is given, and how it fans work out over the workers."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, TypeVar

from distributed import Client, as_completed

from dpipe.settings import Settings
from storage.store import Store

Result = TypeVar("Result")


class Progress:
    """Hears how a run is going. This one stays silent."""

    def advance(self, step: str, done: int, total: int | None) -> None:
        """`done` of a step's `total` units are finished."""

    def note(self, message: str) -> None:
        """Something that the user should read."""


@dataclass(frozen=True)
class Plan:
    workers: int
    worker_memory: int  # bytes: the smallest worker's limit
    shard_rows: int
    block_rows: int = 65_536  # experiences that one task encodes


@dataclass(frozen=True)
class Run:
    client: Client
    store: Store
    settings: Settings
    plan: Plan
    progress: Progress = field(default_factory=Progress)

    def each(self, step: str, task: Callable[[Any], Result], items: Iterable[Any]) -> list[Result]:
        """`task(item)` for each item, on the workers, in order. A task may run twice."""
        futures = [self.client.submit(task, item, pure=False) for item in items]
        try:
            self.progress.advance(step, 0, len(futures))
            for done, future in enumerate(as_completed(futures), 1):
                if future.status != "finished":
                    future.result()
                self.progress.advance(step, done, len(futures))
            return list(self.client.gather(futures))
        finally:
            self.client.cancel(futures)

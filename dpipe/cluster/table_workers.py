"""The workers that read a store's tables. There is no plan yet, so they are not a stage's `Run`."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from dpipe.cluster.connection import Cluster
from dpipe.cluster.run import Result, require_shared, stream
from dpipe.progress import Progress
from dpipe_storage.store import Store


@dataclass(frozen=True)
class TableWorkers:
    cluster: Cluster
    store: Store
    progress: Progress

    @property
    def memory(self) -> int:
        return self.cluster.size[1]

    def each(self, step: str, task: Callable[[Any], Result], items: Sequence[Any]) -> Iterator[Result]:
        """Yield the results in order, so that the caller need not hold them all."""
        client = self.cluster.client() if items else None
        try:
            with closing(stream(client, task, items, step)) as results:
                for done, result in enumerate(results, 1):
                    self.progress.advance(step, done, len(items))
                    yield result
        except OSError:
            require_shared(client, self.store)
            raise

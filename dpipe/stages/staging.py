"""Running a job's named stages: timed, and skipped where the store has their output."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

from dpipe.progress import Progress
from dpipe_storage.outputs import output_of
from dpipe_storage.store import Store

Result = TypeVar("Result")
# Runs one named stage. A flow makes each a Prefect task.
Runner = Callable[[str, Callable[[], Any]], Any]


def run_directly(name: str, stage: Callable[[], Result]) -> Result:
    return stage()


@dataclass(frozen=True)
class Stages:
    location: str
    runner: Runner
    progress: Progress
    timings: dict[str, float] = field(default_factory=dict)

    def run(self, name: str, stage: Callable[[], Result]) -> Result:
        def timed() -> Result:
            started = time.perf_counter()
            result = stage()
            self.timings[name] = time.perf_counter() - started
            self.progress.finished(name, self.timings[name])
            return result

        result: Result = self.runner(name, timed)
        return result

    def keyed(
        self, name: str, inputs: object, kind: type[Result], build: Callable[..., Result], *arguments: object
    ) -> Result:
        """`build(*arguments, folder)`, unless the store has this stage's output for these inputs."""
        return self.run(
            name, lambda: output_of(Store.at(self.location), name, inputs, kind, partial(build, *arguments))
        )

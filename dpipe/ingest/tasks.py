"""Reading tables in tasks, which run on workers or else one after another in this process."""

from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import closing, suppress
from functools import partial
from operator import call
from typing import Any, TypeVar

from dpipe.ingest.sources.source import Source

Result = TypeVar("Result")
# Calls a task for each item of a named step, and gives the results in order. A task may run twice.
Each = Callable[[str, Callable[[Any], Any], Sequence[Any]], Iterable[Any]]
# A source, and what to do with it.
Visit = tuple[Source, Callable[[Source], Result]]


def in_turn(step: str, task: Callable[[Any], Result], items: Sequence[Any]) -> Iterable[Result]:
    """The `Each` of a process that has no workers, and nobody to tell of its progress."""
    return map(task, items)


def run_one(each: Each, step: str, task: Callable[[], Result]) -> Result:
    results: list[Result] = list(each(step, call, [task]))
    return results[0]


def visit_sources(each: Each, step: str, visits: Sequence[Visit[Result]]) -> Generator[Result, None, None]:
    """Yield the results in order. This process reads what no worker can: a frame, or a file of its own.

    Closing the generator waits for the tasks that have started.
    """
    sent = [partial(_visit_if_seen, source, source.stamp, read) for source, read in visits if source.stamp]

    def from_workers() -> Generator[list[Result], None, None]:
        yield from each(step, call, sent)

    with closing(from_workers()) as answers:
        for source, read in visits:
            results = next(answers) if source.stamp else []
            yield results[0] if results else read(source)


def _visit_if_seen(source: Source, stamp: object, read: Callable[[Source], Result]) -> list[Result]:
    return [read(source)] if sees_source(source, stamp) else []


def sees_source(source: Source, stamp: object) -> bool:
    """Another machine may have no file at that path, or another file."""
    with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
        return source.read_stamp() == stamp
    return False

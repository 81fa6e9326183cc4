"""Running a job as a flow, or without Prefect."""

import inspect
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Concatenate, ParamSpec, TypeVar

from dpipe import jobs
from dpipe.errors import FitError
from dpipe.progress import Progress
from dpipe.settings import ClusterOptions

if TYPE_CHECKING:
    from dpipe.cluster.connection import Cluster
    from dpipe.ingest.sources.source import Source

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


@dataclass(frozen=True)
class Launcher:
    options: ClusterOptions
    cluster: "Cluster"
    no_prefect: bool

    def run(
        self,
        job: "Callable[Concatenate[jobs.Host, Parameters], Result]",
        *arguments: Parameters.args,
        **keywords: Parameters.kwargs,
    ) -> Result:
        """Call one of `dpipe.jobs`, or the flow that has its name and its parameters' names."""
        if self.no_prefect:
            from dpipe_app.progress import show_progress

            with show_progress() as progress:
                return job(jobs.Host(self.cluster, progress), *arguments, **keywords)

        from dpipe_app import flows

        named = inspect.signature(job).bind(None, *arguments, **keywords).arguments
        del named["host"]
        result: Result = getattr(flows, job.__name__)(**named, cluster=self.options)
        return result


@contextmanager
def launching(
    options: ClusterOptions, no_prefect: bool, is_small: Callable[[], bool], *, resumes: bool = True
) -> Iterator[Launcher]:
    """Start one cluster for all of a command's jobs. It starts in the background while Prefect does."""
    from dpipe.cluster.connection import start_cluster

    with start_cluster(options, is_small) as cluster:
        try:
            with nullcontext() if no_prefect else _on_prefect(cluster):
                yield Launcher(options, cluster, no_prefect)
        except (KeyboardInterrupt, SystemExit):
            rerun = ", and a rerun skips finished stages" if resumes else ""
            print(f"Stopping. The served version stands{rerun}.", file=sys.stderr)
            raise


def loading_prefect(no_prefect: bool) -> AbstractContextManager[None]:
    """Around a command's own imports and checks, which leave another core free for Prefect's server."""
    if no_prefect:
        return nullcontext()
    quieten_prefect()
    from dpipe_app.own_server import loading_if_unconfigured

    return loading_if_unconfigured()


def small_store(store: str, asked: "Sequence[Source]" = ()) -> Callable[[], bool]:
    return partial(jobs.is_small_job, store, asked)


def readable_again(files: list[str], sources: "Sequence[Source]") -> list[str]:
    """Replace the name of each pipe by that of its saved copy, because a flow reads its files again."""
    from dpipe.ingest.sources.gather import is_stream

    copies = (str(source.data) for source in sources if source.scratch)
    return [next(copies) if is_stream(name) else name for name in files]


def note(message: str) -> None:
    print(f"Note: {message}", file=sys.stderr)


class Notes(Progress):
    """Prints only the notes, for a command that shows no progress."""

    def note(self, message: str) -> None:
        note(message)


def quieten_prefect() -> None:
    """Silence Prefect's console log, since the command reports progress itself. The server still gets it."""
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")


@contextmanager
def _on_prefect(cluster: "Cluster") -> Iterator[None]:
    print("Starting Prefect. --no-prefect starts sooner.", file=sys.stderr)
    quieten_prefect()
    import httpx

    from dpipe_app.own_server import launch_if_unconfigured

    launch_if_unconfigured()
    from dpipe_app.hosting import reach_server, started_cluster

    reach_server()
    token = started_cluster.set(cluster)
    try:
        yield
    except httpx.HTTPError as error:
        cause = str(error).partition("\n")[0] or type(error).__name__
        raise FitError(
            f"The Prefect server did not record the run ({cause}). "
            "The stages listed above are done, and `dpipe info` shows which version is served. Repair the "
            "server, or pass --no-prefect."
        ) from error
    finally:
        started_cluster.reset(token)

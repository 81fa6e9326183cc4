"""Running a job as a flow, or without Prefect."""

import importlib
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import TYPE_CHECKING, Any

from dpipe.errors import FitError
from dpipe.settings import ClusterOptions

if TYPE_CHECKING:
    from dpipe.ingest.sources.source import Source


@contextmanager
def jobs_on(
    cluster: ClusterOptions, no_prefect: bool, family: str = "", *, resumes: bool = True
) -> Iterator[Any]:
    """A family's flows, or the same jobs without Prefect, with their cluster already starting."""
    from dpipe_app.jobs import shared_cluster

    with shared_cluster(cluster):
        try:
            with nullcontext() if no_prefect else _on_prefect():
                yield importlib.import_module(f"dpipe_app.{family}{'jobs' if no_prefect else 'flows'}")
        except (KeyboardInterrupt, SystemExit):
            rerun = ", and a rerun skips finished stages" if resumes else ""
            print(f"Stopping. The served version stands{rerun}.", file=sys.stderr)
            raise


def readable_again(files: list[str], sources: "Sequence[Source]") -> list[str]:
    """A flow is given names, and a pipe can be read only once, so it gets the saved copy's."""
    from dpipe.ingest.sources.gather import is_stream

    copies = (str(source.data) for source in sources if source.scratch)
    return [next(copies) if is_stream(name) else name for name in files]


def note(message: str) -> None:
    print(f"Note: {message}", file=sys.stderr)


def quieten_prefect() -> None:
    """The command tells of progress and errors itself. Prefect's server still gets the log."""
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")


@contextmanager
def _on_prefect() -> Iterator[None]:
    print("Starting Prefect and Dask. --no-prefect starts sooner.", file=sys.stderr)
    quieten_prefect()
    import httpx

    from dpipe_app.hosting import reach_server

    reach_server()
    try:
        yield
    except httpx.HTTPError as error:
        cause = str(error).partition("\n")[0] or type(error).__name__
        raise FitError(
            f"The Prefect server did not record the run ({cause}). "
            "The stages listed above are done, and `dpipe info` shows which version is served. Mend the "
            "server, or pass --no-prefect."
        ) from error

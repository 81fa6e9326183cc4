"""Running a job as a flow, or without Prefect."""

import importlib
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from dpipe.settings import ClusterOptions

if TYPE_CHECKING:
    from dpipe.ingest.sources import Source


@contextmanager
def jobs_on(
    cluster: ClusterOptions, no_prefect: bool, family: str = "", *, resumes: bool = True
) -> Iterator[Any]:
    """A family's flows, or the same jobs without Prefect, with their cluster already starting."""
    from dpipe_app.jobs import shared_cluster

    with shared_cluster(cluster):
        try:
            if not no_prefect:
                _reach_prefect()
            yield importlib.import_module(f"dpipe_app.{family}{'jobs' if no_prefect else 'flows'}")
        except KeyboardInterrupt:
            rerun = ", and a rerun skips finished stages" if resumes else ""
            print(f"Stopping. The served version stands{rerun}.", file=sys.stderr)
            raise


def readable_again(files: list[str], sources: "Sequence[Source]") -> list[str]:
    """A flow is given names, and a pipe can be read only once, so it gets the saved copy's."""
    from dpipe.ingest.gather import is_stream

    copies = (str(source.data) for source in sources if source.scratch)
    return [next(copies) if is_stream(name) else name for name in files]


def note(message: str) -> None:
    print(f"Note: {message}", file=sys.stderr)


def quieten_prefect() -> None:
    """The command tells of progress and errors itself. Prefect's server still gets the log."""
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")


def _reach_prefect() -> None:
    print("Starting Prefect and Dask. --no-prefect starts sooner.", file=sys.stderr)
    quieten_prefect()
    from dpipe_app import flows

    flows.reach_server()

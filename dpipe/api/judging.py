"""The functions that judge a version, or the rows that it holds."""

import os
from typing import TYPE_CHECKING, Any

from dpipe import jobs
from dpipe.api.hosts import host_for, host_or_this_process
from dpipe.keywords import build, takes
from dpipe.results import CompareResult, EvaluateResult, MonitorResult
from dpipe.settings import ClusterOptions, Reading
from dpipe.signals import cleanup_on_signal

if TYPE_CHECKING:
    import pandas as pd
    from distributed import Client


def monitor(store: str | os.PathLike[str]) -> MonitorResult:
    """Compare the recorded decisions and their confirmations with what the fit promised.

    Args:
        store: The store's folder or URL.

    Returns:
        The object that `dpipe monitor --json` prints.

    Examples:
        >>> dpipe.monitor("store")["alerts"]
        []
    """
    return jobs.monitor(host_for(None, {}), os.fspath(store))


@takes(Reading, ClusterOptions, without=["repeats"])
@cleanup_on_signal()
def evaluate(
    store: str | os.PathLike[str],
    source: object,
    *,
    version: int | str | None = None,
    client: "Client | None" = None,
    **options: Any,
) -> EvaluateResult:
    """Score the served version on a separate table whose actions are known.

    Args:
        store: The store's folder or URL.
        source: A table or a list of tables, each a path or a data frame.
        version: A version's number, or a decision's `state`, to score in place of the served version.
        client: A Dask client to run on.

    Returns:
        The object that `dpipe evaluate --json` prints.

    Examples:
        >>> result = dpipe.evaluate("store", "recent.csv", workers=1)
        >>> result["rows"], result["score"] > result["majority_score"]
        (60, True)
    """
    return jobs.evaluate(
        host_for(client, options), os.fspath(store), source, build(Reading, options), version
    )


@takes(Reading, without=["repeats"])
def compare(
    store: str | os.PathLike[str],
    first: int | str,
    second: int | str,
    source: object = None,
    *,
    output: str | os.PathLike[str] | None = None,
    **options: Any,
) -> CompareResult:
    """Find which decisions change between two versions, and which version is right more often.

    Args:
        store: The store's folder or URL.
        first: A version's number, or a decision's `state`.
        second: The version or state to compare it with.
        source: A table of situations, with or without their right actions. The default is up to 5,000 stored
            experiences whose actions are hidden from both versions.
        output: A file in which to list the rows whose decision changes.

    Returns:
        The object that `dpipe compare --json` prints.

    Examples:
        >>> result = dpipe.compare("store", 1, 1, "recent.csv")
        >>> result["rows"], result["changed"]
        (60, 0)
    """
    path = None if output is None else os.fspath(output)
    reading = build(Reading, options)
    return jobs.compare(host_for(None, {}), os.fspath(store), first, second, source, path, reading)


@takes(ClusterOptions)
@cleanup_on_signal()
def audit(
    store: str | os.PathLike[str], count: int = 100, *, client: "Client | None" = None, **options: Any
) -> "pd.DataFrame":
    """List the stored actions that are likeliest to be wrong, each judged without its own fold.

    It runs in this process unless you give it workers.

    Args:
        store: The store's folder or URL.
        count: How many rows to list, at most.
        client: A Dask client to run on.

    Returns:
        A pandas DataFrame with the columns of `dpipe audit`, most suspect row first.

    Examples:
        >>> suspects = dpipe.audit("store", count=5)
        >>> len(suspects), list(suspects.columns[:5])
        (5, ['Key', 'Approach', 'Handling', 'Approach_stored', 'Approach_likelier'])
    """
    host = host_or_this_process(client, options)
    return jobs.audit(host, os.fspath(store), count).to_pandas(integer_object_nulls=True)


@takes(ClusterOptions)
@cleanup_on_signal()
def suggest(
    store: str | os.PathLike[str], count: int = 100, *, client: "Client | None" = None, **options: Any
) -> "pd.DataFrame":
    """Choose the unlabelled experiences whose actions would teach most.

    It runs in this process unless you give it workers.

    Args:
        store: The store's folder or URL.
        count: How many rows to choose, up to 2,000.
        client: A Dask client to run on.

    Returns:
        The columns that `dpipe suggest` prints, all as text. Fill in the action, and give the frame to
            `add` with `update=True`.

    Examples:
        >>> import pandas as pd
        >>> pool = pd.read_csv("past.csv").drop(columns=["Patrol", "Handling"]).assign(Approach=None)
        >>> _ = dpipe.fit("pool", pool, "Approach", id="Key", epsilons=[0.5], workers=1)
        >>> sheet = dpipe.suggest("pool", count=20)
        >>> len(sheet), list(sheet.columns[:3])
        (20, ['Key', 'Approach', 'Approach_guess'])
    """
    host = host_or_this_process(client, options)
    return jobs.suggest(host, os.fspath(store), count).to_pandas()

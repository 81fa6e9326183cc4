"""The jobs as Python functions, which run without Prefect.

Unless its job is small, a function that takes `workers` starts worker processes if it is given no `client` or
`scheduler`. So a script must call it under `if __name__ == "__main__":`.
"""

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from dpipe import jobs
from dpipe.cluster.connection import IN_PROCESS
from dpipe.extensions.agents.options import SplitOptions
from dpipe.extensions.groups.attached import Groups
from dpipe.extensions.groups.options import GroupOptions
from dpipe.extensions.results import PolicyResult, SplitResult
from dpipe.extensions.values.options import PolicyOptions
from dpipe.extensions.wavelets.attached import Wavelets
from dpipe.extensions.wavelets.options import WaveletOptions
from dpipe.keywords import build, given, takes
from dpipe.living import holding
from dpipe.options import several
from dpipe.progress import Logged
from dpipe.query.base import Base
from dpipe.results import (
    AddResult,
    CompareResult,
    ConfirmResult,
    EvaluateResult,
    MonitorResult,
    RefitResult,
    WithdrawResult,
)
from dpipe.settings import ClusterOptions, Columns, Reading, Settings
from dpipe.signals import cleanup_on_signal

if TYPE_CHECKING:
    import pandas as pd
    from distributed import Client


@takes(Columns, Settings, Reading, ClusterOptions)
@cleanup_on_signal()
def fit(
    store: str | os.PathLike[str],
    source: object = None,
    action: str | Sequence[str] = (),
    *,
    client: "Client | None" = None,
    **options: Any,
) -> Base:
    """Add tables to a store, fit everything that it holds, and open the new version.

    The store remembers the options for columns, decisions and maps, so the defaults below apply only until
    you give another value. A small table is fitted in this process. For a larger one this starts worker
    processes, unless you give `client` or `scheduler`, so a script must call it under
    `if __name__ == "__main__":`.

    Args:
        store: The store's folder or URL. The store is made if it does not exist.
        source: A table or a list of tables, each a path or a data frame. Leave it out to fit only what the
            store already holds.
        action: The column or columns to decide. `"FIRST..LAST"` is a range of columns.
        client: A Dask client to run on.

    Returns:
        The new version, ready to decide.

    Examples:
        >>> base = dpipe.fit(
        ...     "patrols", "past.csv", ["Approach", "Handling"], id="Key", group="Patrol", workers=1
        ... )
        >>> base.version
        1
    """
    columns = build(Columns, options | {"action": action})
    fitted = jobs.fit(
        _host(client, options),
        os.fspath(store),
        [] if source is None else source,
        columns,
        given(Settings, options),
        build(Reading, options),
    )
    return Base(store, fitted["version"])


@takes(Reading, ClusterOptions)
@cleanup_on_signal()
def add(
    store: str | os.PathLike[str],
    source: object,
    *,
    id: str | None = None,
    restore: bool = False,
    update: bool = False,
    client: "Client | None" = None,
    **options: Any,
) -> AddResult:
    """Add tables to a store without fitting. Either all of them are added, or none is.

    The new rows vote at once, and `dpipe.refit` learns from them. A table that contradicts the served version
    raises no error: it is listed under `held_back`, and votes only after `dpipe.accept`.

    Args:
        store: The store's folder or URL.
        source: A table or a list of tables, each a path or a data frame.
        id: The column of ids. A row with a stored id replaces that experience. The default is the fit's.
        restore: Whether to store the rows as they are, even if that brings back a withdrawn row or undoes a
            correction.
        update: Whether to change only the cells that the tables fill, in rows that the store already holds.
            `replaced` in the result then counts the rows that changed.
        client: A Dask client whose workers read the tables. Without it, `workers` or `scheduler`, this
            process reads them.

    Returns:
        The object that `dpipe add --json` prints.

    Examples:
        >>> result = dpipe.add("store", "today.csv")
        >>> result["added"], result["experiences"]
        (20, 320)
    """
    host = _host(client, options)
    reading = build(Reading, options)
    return jobs.add(host, os.fspath(store), source, id, reading, restore=restore, update=update)


@takes(Reading)
@cleanup_on_signal()
def confirm(
    store: str | os.PathLike[str], source: object, *, restore: bool = False, **options: Any
) -> ConfirmResult:
    """Make experiences of recorded decisions, with the actions that proved right.

    Each is added once, however often it is confirmed. Another action for the same id corrects it.

    Args:
        store: The store's folder or URL.
        source: A table or a list of tables. Each has the decisions' ids, in `dpipe_id`, `id` or the
            store's id column, and a column for one or more parts of the action.
        restore: Whether to store the actions even if that brings back a withdrawn row or undoes a correction.

    Returns:
        The object that `dpipe confirm --json` prints.

    Examples:
        >>> result = dpipe.confirm("store", "today.csv")  # these were never decided with --record
        >>> result["added"], result["unknown"]
        (0, 20)
    """
    return jobs.confirm(
        _host(None, options), os.fspath(store), source, build(Reading, options), restore=restore
    )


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
    return jobs.monitor(_host(None, {}), os.fspath(store))


@cleanup_on_signal()
def accept(store: str | os.PathLike[str], tables: str | Sequence[str] = ()) -> AddResult:
    """Let tables that were held back vote.

    Args:
        store: The store's folder or URL.
        tables: The tables' names, as `dpipe info` lists them. The default is every table that is held back.

    Returns:
        The object that `dpipe accept --json` prints.

    Examples:
        >>> import pandas as pd
        >>> changed = pd.read_csv("recent.csv")
        >>> changed["Approach"] = changed["Approach"].map({"RushTo": "MoveTo", "MoveTo": "RushTo"})
        >>> changed["Handling"] = changed["Handling"].map({"Disperse": "Monitor", "Monitor": "Disperse"})
        >>> len(dpipe.add("store", changed)["held_back"])
        1
        >>> dpipe.accept("store")["added"]
        60
    """
    return holding.accept(os.fspath(store), _names(tables))


@cleanup_on_signal()
@takes(ClusterOptions)
@cleanup_on_signal()
def withdraw(
    store: str | os.PathLike[str],
    ids: object = (),
    *,
    tables: str | Sequence[str] = (),
    erase: bool = False,
    client: "Client | None" = None,
    **options: Any,
) -> WithdrawResult:
    """Stop experiences from voting, and leave them out of later versions.

    Args:
        store: The store's folder or URL. With a team's folder, every agent loses its copies.
        ids: One id, or several.
        tables: The names of stored tables whose experiences are all withdrawn.
        erase: Whether to remove the values of these rows, and of all that were withdrawn earlier, from every
            file of the store. That takes a full re-fit, and deletes all the earlier versions.
        client: A Dask client for that re-fit.

    Returns:
        The object that `dpipe withdraw --json` prints.

    Examples:
        >>> dpipe.withdraw("store", ["past-7", "past-8"])["withdrawn"]
        2
    """
    return jobs.withdraw(
        _host(client, options), os.fspath(store), [*several(ids)], _names(tables), erase=erase
    )


@takes(ClusterOptions)
@cleanup_on_signal()
def refit(
    store: str | os.PathLike[str], *, full: bool = False, client: "Client | None" = None, **options: Any
) -> RefitResult:
    """Fit what has changed, with the served version's options, and serve the result unless it is worse.

    A rejected version raises no error, so check `result["refit"]["outcome"]`.

    Args:
        store: The store's folder or URL.
        full: Whether to learn and choose everything afresh, even if an incremental re-fit would do.
        client: A Dask client to run on.

    Returns:
        The object that `dpipe refit --json` prints.

    Examples:
        >>> _ = dpipe.add("store", "today.csv")
        >>> dpipe.refit("store", workers=1)["refit"]["outcome"]
        'served'
    """
    return jobs.refit(_host(client, options), os.fspath(store), full)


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
    return jobs.evaluate(_host(client, options), os.fspath(store), source, build(Reading, options), version)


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
    return jobs.compare(Logged(), os.fspath(store), first, second, source, path, build(Reading, options))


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
    host = _host_or_this_process(client, options)
    return jobs.audit(host, os.fspath(store), count).to_pandas(integer_object_nulls=True)


@takes(WaveletOptions, ClusterOptions)
@cleanup_on_signal()
def wavelets(store: str | os.PathLike[str], *, client: "Client | None" = None, **options: Any) -> Wavelets:
    """Build a basis of diffusion wavelets on the served version's graph, store it, and open it.

    Args:
        store: The store's folder or URL.
        client: A Dask client to run on.

    Examples:
        >>> dpipe.wavelets("store", workers=1).info["graph"]
        'direct'
    """
    built = jobs.wavelets(_host(client, options), os.fspath(store), build(WaveletOptions, options))
    return Wavelets(store, built["version"])


@takes(GroupOptions, ClusterOptions)
@cleanup_on_signal()
def groups(store: str | os.PathLike[str], *, client: "Client | None" = None, **options: Any) -> Groups:
    """Cluster the served version's experiences into nested groups, store them, and open them.

    Args:
        store: The store's folder or URL.
        client: A Dask client to run on.

    Examples:
        >>> sorted(dpipe.groups("store", depth=2, workers=1).tree)
        [1, 2, 3, 4, 5, 6, 7]
    """
    found = jobs.groups(_host(client, options), os.fspath(store), build(GroupOptions, options))
    return Groups(store, found["version"])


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
    host = _host_or_this_process(client, options)
    return jobs.suggest(host, os.fspath(store), count).to_pandas()


@takes(SplitOptions, ClusterOptions)
@cleanup_on_signal()
def split(
    store: str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    client: "Client | None" = None,
    **options: Any,
) -> SplitResult:
    """Split the served version into a smaller store for each agent. `dpipe.open_team` opens the result.

    Args:
        store: The store's folder or URL.
        output: A new or empty folder, or a URL in a bucket, outside the store.
        client: A Dask client to run on.

    Returns:
        The object that `dpipe split --json` prints.

    Examples:
        >>> result = dpipe.split("store", "team", agents=2, overlap=0.5, workers=1)
        >>> [agent["agent"] for agent in result["agents"]]
        [1, 2]
    """
    return jobs.split(
        _host(client, options), os.fspath(store), os.fspath(output), build(SplitOptions, options)
    )


@takes(PolicyOptions, ClusterOptions)
@cleanup_on_signal()
def policy(store: str | os.PathLike[str], *, client: "Client | None" = None, **options: Any) -> PolicyResult:
    """Learn each action's expected reward from stored episodes, so that the served version decides by it.

    Args:
        store: The folder or URL of a store whose schema names `episode`, `step`, `reward` and
            `ending`.
        client: A Dask client to run on.

    Returns:
        The object that `dpipe policy --json` prints.

    Examples:
        >>> _ = dpipe.fit(
        ...     "corridor", "walks.csv", schema="walks.toml", method="paper", epsilons=[0.2], workers=1
        ... )
        >>> dpipe.policy("corridor", discount=0.9, workers=1)["outcome"]
        'converged'
        >>> dpipe.open("corridor").decide({"Place": 10}).action
        {'Move': 'on'}
    """
    return jobs.policy(_host(client, options), os.fspath(store), build(PolicyOptions, options))


def _host(client: "Client | None", options: Mapping[str, Any]) -> jobs.Host:
    return jobs.Host(client or build(ClusterOptions, options), Logged())


def _host_or_this_process(client: "Client | None", options: Mapping[str, Any]) -> jobs.Host:
    return _host(client, options) if client or options else jobs.Host(IN_PROCESS, Logged())


def _names(tables: object) -> tuple[str, ...]:
    return tuple(map(str, several(tables)))

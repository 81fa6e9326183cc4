"""The functions that change a store's experiences."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from dpipe import jobs
from dpipe.api.hosts import host_for
from dpipe.keywords import build, takes
from dpipe.living import holding
from dpipe.options import several
from dpipe.results import AddResult, ConfirmResult, WithdrawResult
from dpipe.settings import ClusterOptions, Reading
from dpipe.signals import cleanup_on_signal

if TYPE_CHECKING:
    from distributed import Client


@takes(Reading, ClusterOptions)
@cleanup_on_signal()
def add(
    store: str | os.PathLike[str],
    source: object,
    *,
    id: str | None = None,
    restore: bool = False,
    update: bool = False,
    remove_missing: bool = False,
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
        remove_missing: Whether to remove all the stored rows that these partitions of a lake no longer have,
            however many they are.
        client: A Dask client whose workers read the tables. Without it, `workers` or `scheduler`, this
            process reads them.

    Returns:
        The object that `dpipe add --json` prints.

    Examples:
        >>> result = dpipe.add("store", "today.csv")
        >>> result["added"], result["experiences"]
        (20, 320)
    """
    host = host_for(client, options)
    reading = build(Reading, options)
    return jobs.add(
        host,
        os.fspath(store),
        source,
        id,
        reading,
        restore=restore,
        update=update,
        remove_missing=remove_missing,
    )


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
        host_for(None, options), os.fspath(store), source, build(Reading, options), restore=restore
    )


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
    return holding.accept(os.fspath(store), _table_names(tables))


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
        host_for(client, options), os.fspath(store), [*several(ids)], _table_names(tables), erase=erase
    )


def _table_names(tables: object) -> tuple[str, ...]:
    return tuple(map(str, several(tables)))

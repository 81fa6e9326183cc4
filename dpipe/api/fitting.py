"""The functions that fit a version."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from dpipe import jobs
from dpipe.api.hosts import host_for
from dpipe.keywords import build, given, takes
from dpipe.query.base import Base
from dpipe.results import RefitResult
from dpipe.settings import ClusterOptions, Columns, Reading, Settings
from dpipe.signals import cleanup_on_signal

if TYPE_CHECKING:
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
        host_for(client, options),
        os.fspath(store),
        [] if source is None else source,
        columns,
        given(Settings, options),
        build(Reading, options),
    )
    return Base(store, fitted["version"])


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
    return jobs.refit(host_for(client, options), os.fspath(store), full)

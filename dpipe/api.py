"""Fitting, adding and scoring from Python: the flows' stages, without Prefect."""

import operator
import os
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

from dpipe.errors import InputError
from dpipe.ingest.gather import gather
from dpipe.keywords import check_keywords
from dpipe.query.base import Base
from dpipe.settings import ClusterOptions, Columns, Reading, Settings
from dpipe.stages import ingest, pipeline, withdrawing
from dpipe.stages import refit as refitting
from dpipe.stages.cluster import start_cluster
from dpipe.stages.progress import Logged
from dpipe.stages.scoring import check_table, score_table

if TYPE_CHECKING:
    from distributed import Client


class ReadingOptions(TypedDict, total=False):
    encoding: str
    sheet: str
    header: int
    separator: str
    decimal: str
    dates: str


def fit(
    store: str | os.PathLike[str],
    source: object = None,
    action: str | Sequence[str] = (),
    *,
    ignore: str | Sequence[str] = (),
    id: str | None = None,
    group: str | None = None,
    time: str | None = None,
    weight: str | None = None,
    schema: str | os.PathLike[str] | None = None,
    missing: object = (),
    epsilons: Iterable[float] | None = None,
    levels: Iterable[int] | None = None,
    neighbors: int = Settings.neighbors,
    components: int = Settings.components,
    method: str = Settings.method,
    metric: str = Settings.metric,
    guide: bool = Settings.guide,
    wavelets: bool = Settings.wavelets,
    whole_actions: bool | None = None,
    distance: str = Settings.distance,
    kernel: str = Settings.kernel,
    alpha: float = Settings.alpha,
    materialize: bool = False,
    seed: int = Settings.seed,
    max_products: int = Settings.max_products,
    shard_rows: int | None = None,
    client: "Client | None" = None,
    workers: int | None = None,
    memory_limit: str | None = None,
    scheduler: str | None = None,
    **reading: Unpack[ReadingOptions],
) -> Base:
    """Add `source` (paths or frames) to the store, fit all that it holds, and open the new version.

    The options are those of `dpipe fit`. Without `client` or `scheduler` this starts worker processes, so a
    script must call it under `if __name__ == "__main__":`.
    """
    check_keywords(fit, reading, ReadingOptions)
    schema_file = None if schema is None else os.fspath(schema)
    columns = Columns(_names(action), _names(ignore), id, group, time, schema_file, weight, _names(missing))
    sources = [] if source is None else gather(source, Reading(**reading), columns.action)
    try:
        grid = None if epsilons is None else tuple(map(float, epsilons))
        steps = None if levels is None else tuple(map(operator.index, levels))
    except (TypeError, ValueError) as error:
        raise InputError(
            f"Give epsilons as a list of numbers and levels as a list of whole numbers: {error}."
        ) from error
    settings = Settings(
        epsilons=grid,
        levels=steps,
        neighbors=neighbors,
        components=components,
        method=method,
        metric=metric,
        guide=guide,
        wavelets=wavelets,
        whole_actions=whole_actions,
        distance=distance,
        kernel=kernel,
        alpha=alpha,
        materialize=materialize,
        seed=seed,
        max_products=max_products,
        shard_rows=shard_rows,
    )
    ingest.check_request(os.fspath(store), sources, columns)
    with start_cluster(client or ClusterOptions(workers, memory_limit, scheduler)) as cluster:
        return Base(store, pipeline.fit(os.fspath(store), sources, columns, settings, cluster, Logged()))


def add(
    store: str | os.PathLike[str], source: object, *, id: str | None = None, **reading: Unpack[ReadingOptions]
) -> dict[str, int]:
    """Add paths or frames, all of them or none, without fitting. A row with a known id replaces it."""
    check_keywords(add, reading, ReadingOptions)
    return ingest.add(os.fspath(store), gather(source, Reading(**reading)), id, Logged())


def withdraw(
    store: str | os.PathLike[str], ids: object = (), *, tables: str | Sequence[str] = ()
) -> dict[str, int]:
    """Retire the experiences with this id or these ids, and all those of the stored tables that are named."""
    return withdrawing.withdraw(os.fspath(store), _several(ids), _names(tables), Logged())


def refit(
    store: str | os.PathLike[str],
    *,
    full: bool = False,
    client: "Client | None" = None,
    workers: int | None = None,
    memory_limit: str | None = None,
    scheduler: str | None = None,
) -> dict[str, Any]:
    """Fit what is new, and serve it unless it is worse. The result is what `dpipe refit --json` prints."""
    location, done = os.fspath(store), refitting.Refit("unchanged")
    if refitting.is_due(location, full):
        with start_cluster(client or ClusterOptions(workers, memory_limit, scheduler)) as cluster:
            done = refitting.refit(location, full, cluster, Logged())
    return refitting.report(location, done)


def evaluate(
    store: str | os.PathLike[str],
    source: object,
    *,
    client: "Client | None" = None,
    workers: int | None = None,
    memory_limit: str | None = None,
    scheduler: str | None = None,
    **reading: Unpack[ReadingOptions],
) -> dict[str, Any]:
    """Score the served version on a separate table. The result is what `dpipe evaluate --json` prints."""
    check_keywords(evaluate, reading, ReadingOptions)
    sources = gather(source, Reading(**reading))
    check_table(os.fspath(store), sources)
    with start_cluster(client or ClusterOptions(workers, memory_limit, scheduler)) as cluster:
        return score_table(os.fspath(store), sources, cluster, Logged())


def _several(given: object) -> Iterable[object]:
    return given if isinstance(given, Iterable) and not isinstance(given, str) else [given]


def _names(given: object) -> tuple[str, ...]:
    return tuple(map(str, _several(given)))

"""Fitting, adding and scoring from Python: the flows' stages, without Prefect."""

import os
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypedDict, Unpack

from dpipe.ingest.gather import gather
from dpipe.keywords import check_keywords
from dpipe.query.base import Base
from dpipe.settings import ClusterOptions, Columns, Reading
from dpipe.signals import cleanup_on_signal
from dpipe.stages import holding, ingest, pipeline, withdrawing
from dpipe.stages import refit as refitting
from dpipe.stages.cluster import start_cluster
from dpipe.stages.options import settings_for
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


class AddOptions(ReadingOptions, total=False):
    repeats: str


class FitOptions(AddOptions, total=False):
    """None stands for the automatic choice."""

    epsilons: Iterable[float] | None
    levels: Iterable[int] | None
    neighbors: int
    components: int
    method: str
    metric: str
    guide: bool
    wavelets: bool
    whole_actions: bool | None
    distance: str
    kernel: str
    alpha: float
    materialize: bool
    seed: int
    max_products: int
    shard_rows: int | None


@cleanup_on_signal()
def fit(
    store: str | os.PathLike[str],
    source: object = None,
    action: str | Sequence[str] = (),
    *,
    ignore: str | Sequence[str] = (),
    id: str | None = None,
    group: str | Literal[False] | None = None,
    time: str | None = None,
    weight: str | None = None,
    schema: str | os.PathLike[str] | None = None,
    missing: object = (),
    client: "Client | None" = None,
    workers: int | None = None,
    memory_limit: str | None = None,
    scheduler: str | None = None,
    **options: Unpack[FitOptions],
) -> Base:
    """Add `source` (paths or frames) to the store, fit all that it holds, and open the new version.

    The options are those of `dpipe fit`, and the store keeps each that is not given again.
    Without `client` or `scheduler` this starts worker processes, so a script must call it under
    `if __name__ == "__main__":`.
    """
    check_keywords(fit, options, FitOptions)
    given: dict[str, Any] = dict(options)
    reading = {name: given.pop(name) for name in options if name in AddOptions.__annotations__}
    schema_file = None if schema is None else os.fspath(schema)
    columns = Columns(
        _names(action),
        _names(ignore),
        id,
        group or None,
        time,
        schema_file,
        weight,
        _names(missing),
        no_group=group is False,
    )
    sources = [] if source is None else gather(source, Reading(**reading), columns.action)
    ingest.check_request(os.fspath(store), sources, columns)
    settings = settings_for(os.fspath(store), given, Logged().note)
    with start_cluster(client or ClusterOptions(workers, memory_limit, scheduler)) as cluster:
        return Base(store, pipeline.fit(os.fspath(store), sources, columns, settings, cluster, Logged()))


@cleanup_on_signal()
def add(
    store: str | os.PathLike[str],
    source: object,
    *,
    id: str | None = None,
    restore: bool = False,
    **reading: Unpack[AddOptions],
) -> dict[str, Any]:
    """Add paths or frames, all of them or none, without fitting. A row with a known id replaces it.

    A withdrawn row stays out, and an export does not undo a correction, unless `restore` is true. Where it is
    unclear whether equal rows are the stored experiences again, say `repeats="skip"` or `repeats="keep"`.
    Tables that contradict the served version are listed under `held_back`, and vote only after `accept`.
    """
    check_keywords(add, reading, AddOptions)
    return ingest.add(os.fspath(store), gather(source, Reading(**reading)), id, Logged(), restore=restore)


@cleanup_on_signal()
def accept(store: str | os.PathLike[str], tables: str | Sequence[str] = ()) -> dict[str, int]:
    """Let tables that were held back vote: those that are named, or else all of them."""
    return holding.accept(os.fspath(store), _names(tables))


@cleanup_on_signal()
def withdraw(
    store: str | os.PathLike[str], ids: object = (), *, tables: str | Sequence[str] = ()
) -> dict[str, int]:
    """Retire the experiences with this id or these ids, and all those of the stored tables that are named."""
    return withdrawing.withdraw(os.fspath(store), _several(ids), _names(tables), Logged())


@cleanup_on_signal()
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


@cleanup_on_signal()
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

"""Fitting, adding and scoring from Python: the flows' stages, without Prefect."""

import os
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypedDict, Unpack

from dpipe.cluster.connection import start_cluster
from dpipe.ingest.sources.gather import gather
from dpipe.keywords import check_keywords
from dpipe.living import holding, ingest, withdrawing
from dpipe.progress import Logged
from dpipe.query.base import Base
from dpipe.settings import ClusterOptions, Columns, Reading
from dpipe.signals import cleanup_on_signal
from dpipe.stages import pipeline
from dpipe.stages import refit as refitting
from dpipe.stages.options import settings_for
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
    """Add tables to a store, fit everything that it holds, and open the new version.

    The store remembers the options for columns, decisions and maps, so the defaults below apply only until
    you give another value. Unless you give `client` or `scheduler`, this starts worker processes, so a script
    must call it under `if __name__ == "__main__":`.

    Args:
        store: The store's folder or `s3://` URL. The store is made if it does not exist.
        source: A table or a list of tables, each a path or a data frame. Leave it out to fit only what the
            store already holds.
        action: The column or columns to decide. `"FIRST..LAST"` is a range of columns.
        ignore: Columns to leave out.
        id: The column that identifies an experience, so that it can be corrected or withdrawn.
        group: Rows with the same value in this column are held out together. `False` holds out single rows,
            even if several are about one subject.
        time: The latest rows by this column are held out.
        weight: The column that says how well each action worked, from 0 up. It multiplies the row's vote.
        schema: The path of a TOML file with kinds, orders, bins, weights and costs.
        missing: Further values that mean unknown, such as -999.
        client: A Dask client to run on.
        workers: How many local worker processes to start. The default is one for each core, up to 8. With
            `scheduler`, it is how many workers to wait for.
        memory_limit: The memory of each local worker, such as `"1.5GB"`. The default is an equal share of the
            machine's memory.
        scheduler: The address of an existing Dask cluster.

    Keyword Args:
        method: `"auto"`, the default, learns a distance and tries more ways to decide. `"paper"` uses only
            the published method.
        metric: What to optimise and report: `"score"` (accuracy averaged over the parts, the default),
            `"balanced"` (balanced accuracy) or `"exact"` (every part must be right).
        guide: Whether an ensemble of classifiers helps to find and weigh precedents. The default is `True`.
        wavelets: Whether also to try a regression on diffusion wavelets. The default is `False`.
        whole_actions: Whether to decide only combinations of parts that some experience took. The default,
            `None`, does so if one part determines another.
        epsilons: The kernel widths of the maps. The default, `None`, chooses six from the data.
        levels: The numbers of diffusion steps. The default, `None`, doubles from 1.
        neighbors: How many neighbours each distinct situation has in the graph. The default is 15.
        components: How many coordinates each map has, up to 512. The default is 32.
        distance: `"euclidean"`, the default, or `"cosine"`.
        kernel: `"gaussian"`, the default, `"local"` or `"laplacian"`.
        alpha: The density normalisation, from 0, the default, to 1.
        materialize: Whether also to store every level's coordinates, for tools that read Zarr directly. The
            default is `False`.
        seed: The seed for the held-out rows, the shards and the searches. The default is 0.
        max_products: The eigensolver's budget of matrix products for each ε. The default is 20,000.
        shard_rows: How many distinct situations a shard holds. The default, `None`, is 65,536, or fewer if
            memory is short.
        encoding: The encoding of text files. The default is UTF-8, and it is never guessed.
        sheet: The name of the sheet to read in a workbook.
        header: The header's row, counted from 1, or 0 if there is no header.
        separator: The character between the cells of a text file.
        decimal: The decimal mark, `"."` or `","`.
        dates: How to read ambiguous dates: `"day-first"`, `"month-first"`, `"year-first"` or `"clock"`.
        repeats: Whether rows that equal stored ones are the same experiences again (`"skip"`) or new ones
            (`"keep"`). Give it when an error asks for it.

    Returns:
        The new version, ready to decide.

    Examples:
        >>> base = dpipe.fit(
        ...     "patrols", "past.csv", ["Approach", "Handling"], id="Key", group="Patrol", workers=1
        ... )
        >>> base.version
        1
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
    """Add tables to a store without fitting. Either all of them are added, or none is.

    The new rows vote at once, and `dpipe.refit` learns from them. A table that contradicts the served version
    raises no error: it is listed under `held_back`, and votes only after `dpipe.accept`.

    Args:
        store: The store's folder or `s3://` URL.
        source: A table or a list of tables, each a path or a data frame.
        id: The column of ids. A row with a stored id replaces that experience. The default is the fit's.
        restore: Whether to store the rows as they are, even if that brings back a withdrawn row or undoes a
            correction.

    Keyword Args:
        encoding: The encoding of text files. The default is UTF-8, and it is never guessed.
        sheet: The name of the sheet to read in a workbook.
        header: The header's row, counted from 1, or 0 if there is no header.
        separator: The character between the cells of a text file.
        decimal: The decimal mark, `"."` or `","`.
        dates: How to read ambiguous dates: `"day-first"`, `"month-first"`, `"year-first"` or `"clock"`.
        repeats: Whether rows that equal stored ones are the same experiences again (`"skip"`) or new ones
            (`"keep"`). Give it when an error asks for it.

    Returns:
        The object that `dpipe add --json` prints.

    Examples:
        >>> result = dpipe.add("store", "today.csv")
        >>> result["added"], result["experiences"]
        (20, 320)
    """
    check_keywords(add, reading, AddOptions)
    return ingest.add(os.fspath(store), gather(source, Reading(**reading)), id, Logged(), restore=restore)


@cleanup_on_signal()
def accept(store: str | os.PathLike[str], tables: str | Sequence[str] = ()) -> dict[str, int]:
    """Let tables that were held back vote.

    Args:
        store: The store's folder or `s3://` URL.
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
def withdraw(
    store: str | os.PathLike[str], ids: object = (), *, tables: str | Sequence[str] = ()
) -> dict[str, int]:
    """Stop experiences from voting, and leave them out of later versions. Their bytes stay in the store.

    Args:
        store: The store's folder or `s3://` URL. With a team's folder, every agent loses its copies.
        ids: One id, or several.
        tables: The names of stored tables whose experiences are all withdrawn.

    Returns:
        The object that `dpipe withdraw --json` prints.

    Examples:
        >>> dpipe.withdraw("store", ["past-7", "past-8"])["withdrawn"]
        2
    """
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
    """Fit what has changed, with the served version's options, and serve the result unless it is worse.

    A rejected version raises no error, so check `result["refit"]["outcome"]`.

    Args:
        store: The store's folder or `s3://` URL.
        full: Whether to learn and choose everything afresh, even if an incremental re-fit would do.
        client: A Dask client to run on.
        workers: How many local worker processes to start. The default is one for each core, up to 8. With
            `scheduler`, it is how many workers to wait for.
        memory_limit: The memory of each local worker, such as `"1.5GB"`. The default is an equal share of the
            machine's memory.
        scheduler: The address of an existing Dask cluster.

    Returns:
        The object that `dpipe refit --json` prints.

    Examples:
        >>> _ = dpipe.add("store", "today.csv")
        >>> dpipe.refit("store", workers=1)["refit"]["outcome"]
        'served'
    """
    location = os.fspath(store)
    done = refitting.Refit("unchanged")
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
    """Score the served version on a separate table whose actions are known.

    Args:
        store: The store's folder or `s3://` URL.
        source: A table or a list of tables, each a path or a data frame.
        client: A Dask client to run on.
        workers: How many local worker processes to start. The default is one for each core, up to 8. With
            `scheduler`, it is how many workers to wait for.
        memory_limit: The memory of each local worker, such as `"1.5GB"`. The default is an equal share of the
            machine's memory.
        scheduler: The address of an existing Dask cluster.

    Keyword Args:
        encoding: The encoding of text files. The default is UTF-8, and it is never guessed.
        sheet: The name of the sheet to read in a workbook.
        header: The header's row, counted from 1, or 0 if there is no header.
        separator: The character between the cells of a text file.
        decimal: The decimal mark, `"."` or `","`.
        dates: How to read ambiguous dates: `"day-first"`, `"month-first"`, `"year-first"` or `"clock"`.

    Returns:
        The object that `dpipe evaluate --json` prints.

    Examples:
        >>> result = dpipe.evaluate("store", "recent.csv", workers=1)
        >>> result["rows"], result["score"] > result["majority_score"]
        (60, True)
    """
    check_keywords(evaluate, reading, ReadingOptions)
    sources = gather(source, Reading(**reading))
    check_table(os.fspath(store), sources)
    with start_cluster(client or ClusterOptions(workers, memory_limit, scheduler)) as cluster:
        return score_table(os.fspath(store), sources, cluster, Logged())


def _several(given: object) -> Iterable[object]:
    return given if isinstance(given, Iterable) and not isinstance(given, str) else [given]


def _names(given: object) -> tuple[str, ...]:
    return tuple(map(str, _several(given)))

"""The commands that ask the served version: evaluate, decide, similar, suggest, audit and info."""

import json
import sys
from collections.abc import Callable
from contextlib import ExitStack
from typing import TYPE_CHECKING, Annotated

from typer import Option, Typer

from dpipe import jobs
from dpipe.options import Names
from dpipe.settings import ClusterOptions
from dpipe_app.cli.options import (
    AsJson,
    NeverPrefect,
    NoPrefect,
    ReadingOnly,
    Store,
    Table,
    number_or_state,
    with_options,
)
from dpipe_app.cli.running import Notes, launching, note, readable_again, small_store

if TYPE_CHECKING:
    import pyarrow as pa

app = Typer()
Verbatim = Annotated[bool, Option("--verbatim", help="Put no ' before text that a spreadsheet would run.")]
Version = Annotated[
    str | None,
    Option(
        metavar="NUMBER_OR_STATE",
        help="A version as it was fitted, or a decision's state. The default is what the store serves.",
    ),
]
Conditions = Annotated[
    list[str] | None,
    Option(
        metavar="CONDITION",
        help="Use only the stored rows that meet it, such as Region=north or 'Opened<2024-01-01'.",
    ),
]


@app.command()
@with_options
def evaluate(
    *,
    store: Store,
    file: Table,
    version: Version = None,
    reading: ReadingOnly,
    cluster: ClusterOptions,
    no_prefect: NoPrefect = False,
    as_json: AsJson = False,
) -> None:
    """Score the served version on a table whose actions are known."""
    from dpipe.ingest.sources.gather import gather
    from dpipe.stages.scoring import check_table
    from dpipe_app.cli.summary import summarise_scores

    which = version and number_or_state(version)
    check_table(store, sources := gather(file, reading), which)
    with launching(cluster, no_prefect, small_store(store, sources)) as launcher:
        scores = launcher.run(jobs.evaluate, store, readable_again([file], sources)[0], reading, which)
    print(json.dumps(scores) if as_json else summarise_scores(scores, file))


@app.command()
@with_options
def decide(
    *,
    store: Store,
    file: Table,
    min_confidence: Annotated[float, Option(help="Leave a part empty below this confidence, 0 to 1.")] = 0.0,
    where: Conditions = None,
    accept: Annotated[
        list[str] | None,
        Option(metavar="CONDITION", help="Decide only an action that meets it, such as 'Approach!=RushTo'."),
    ] = None,
    accept_from: Annotated[
        list[str] | None,
        Option(
            metavar="CONDITION", help="The same with each row's own values, in a column: Approach=Allowed."
        ),
    ] = None,
    keep: Annotated[
        list[str] | None, Option(metavar="COL,...", help="Columns to copy from the input to the output.")
    ] = None,
    as_json: Annotated[
        bool, Option("--json", help="Give a line of JSON for each row, in place of CSV.")
    ] = False,
    output: Annotated[
        str | None,
        Option(
            metavar="FILE_OR_FOLDER", help="A .csv, .jsonl or .parquet file, or a folder/ of Parquet files."
        ),
    ] = None,
    version: Version = None,
    record: Annotated[
        bool, Option("--record", help="Keep each decision in the store, under the id in the column dpipe_id.")
    ] = False,
    verbatim: Verbatim = False,
    reading: ReadingOnly,
    cluster: ClusterOptions,
    no_prefect: NeverPrefect = False,
) -> None:
    """Print CSV with a decision for each row, in order, or write the decisions to a file or a folder."""
    from dpipe.query.limits.conditions import from_command_line
    from dpipe.query.serving.question import DecideOptions
    from dpipe.query.tables.answer_files import names_folder

    decide_options = DecideOptions(
        min_confidence,
        from_command_line(accept or [], accept_from or []),
        where=from_command_line(where or []),
    )
    with ExitStack() as stack:
        if output is not None and names_folder(output):
            from dpipe_app.progress import show_progress

            host = jobs.Host(cluster, stack.enter_context(show_progress()))
        else:
            host = jobs.Host(jobs.workers_if_named(cluster), Notes())
        result = jobs.decide(
            host,
            store,
            file,
            sys.stdout if output is None else output,
            decide_options,
            reading,
            Names.parse(keep or []),
            version and number_or_state(version),
            record=record,
            as_json=as_json,
            verbatim=verbatim,
        )
    if output is not None:
        print(f"Wrote {result['rows']:,} decisions to {output}.", file=sys.stderr)


@app.command()
@with_options
def similar(
    *,
    store: Store,
    file: Table,
    count: Annotated[int, Option(help="How many experiences to list for each row.")] = 10,
    level: Annotated[
        int | None, Option(help="Search in the map of so many diffusion steps, not in the weighted features.")
    ] = None,
    epsilon: Annotated[
        float | None, Option(help="The kernel width of that map. The default is the widest.")
    ] = None,
    where: Conditions = None,
    verbatim: Verbatim = False,
    reading: ReadingOnly,
) -> None:
    """Print CSV with the stored experiences that are nearest to each row, nearest first."""
    from dpipe.ingest.sources.gather import gather
    from dpipe.query.limits.conditions import from_command_line
    from dpipe.query.similar import SimilarOptions
    from dpipe.query.tables.answer_files import write_text
    from dpipe.query.tables.similar import similar_rows

    options = SimilarOptions(count, level, epsilon, from_command_line(where or []))
    pieces = similar_rows(store, gather(file, reading), options, note)
    write_text(pieces, sys.stdout, note, verbatim=verbatim)


@app.command()
@with_options
def suggest(
    *,
    store: Store,
    count: Annotated[int, Option(help="How many rows to choose.")] = 100,
    verbatim: Verbatim = False,
    cluster: ClusterOptions,
) -> None:
    """Print CSV with the rows to label next. Fill in the action, and give the file to `add --update`.

    It runs in this process unless given workers.
    """

    _print_sheet(jobs.suggest, store, count, cluster, verbatim)


@app.command()
@with_options
def audit(
    *,
    store: Store,
    count: Annotated[int, Option(help="How many rows to list, at most.")] = 100,
    verbatim: Verbatim = False,
    cluster: ClusterOptions,
) -> None:
    """Print CSV with the stored actions that are likeliest to be wrong, and empty columns to correct them.

    It runs in this process unless given workers.
    """

    _print_sheet(jobs.audit, store, count, cluster, verbatim)


def _print_sheet(
    job: "Callable[[jobs.Host, str, int], pa.RecordBatch]",
    store: str,
    count: int,
    cluster: ClusterOptions,
    verbatim: bool,
) -> None:
    from dpipe.query.tables.answer_files import write_text
    from dpipe_app.progress import show_progress

    with show_progress() as progress:
        sheet = job(jobs.Host(jobs.workers_if_named(cluster), progress), store, count)
    write_text([sheet], sys.stdout, note, verbatim=verbatim)


@app.command()
def info(
    store: Store,
    version: Annotated[
        int | None, Option(help="The version to describe. The default is the served one.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Describe the served version, and list them all."""
    from dpipe.query.info import describe
    from dpipe_app.cli.changes import summarise_history
    from dpipe_app.cli.summary import summarise_version

    described = describe(store, version)
    print(
        json.dumps(described)
        if as_json
        else f"{summarise_version(described)}\n\n{summarise_history(described)}"
    )

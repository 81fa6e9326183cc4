"""The commands that make a base: demo and fit."""

import json
import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option, Typer

import dpipe
from dpipe.errors import InputError
from dpipe.settings import ClusterOptions, Columns, Reading, Settings
from dpipe_app.cli import options
from dpipe_app.cli.options import AsJson, MemoryLimit, NoPrefect, Scheduler, Store, Workers
from dpipe_app.cli.running import jobs_on, readable_again

DECISIONS = "Decisions"
MAPS = "Maps"

app = Typer()


def _setting(help: str, *names: str, metavar: str | None = None, panel: str = MAPS) -> Any:
    return Option(*names, metavar=metavar, help=help, rich_help_panel=panel)


@app.command()
def demo(
    folder: Annotated[Path, Argument(help="Where the tables and the store go.")] = Path("dpipe-demo"),
    workers: Workers = None,
    memory_limit: MemoryLimit = None,
    scheduler: Scheduler = None,
    no_prefect: NoPrefect = False,
) -> None:
    """Make a synthetic base, fit it, score it and decide one situation."""
    from dpipe.synthetic import write_demo_tables
    from dpipe_app.cli.summary import summarise_decision, summarise_scores, summarise_version

    cluster = ClusterOptions(workers, memory_limit, scheduler)
    tables = write_demo_tables(folder)
    store = str(folder / "synthetic-store")
    print(f"Wrote synthetic tables to {folder}. They come from invented rules and noise.", file=sys.stderr)
    columns = Columns(action=tables.action, schema_file=str(tables.schema))
    with jobs_on(cluster, no_prefect) as jobs:
        fitted = jobs.fit(store, [str(tables.base)], columns, {}, cluster)
        scores = jobs.evaluate(store, str(tables.held_out), cluster)
    print(summarise_version(fitted), summarise_scores(scores, tables.held_out.name), sep="\n\n")
    print(f"\nThe decision for the first synthetic situation of {tables.held_out.name}:")
    print(summarise_decision(dpipe.open(store).decide(tables.situation)))
    print("\nDiffusion tends to win only where few actions are known. Here all are.")
    print(f"Try: dpipe decide {store} {tables.held_out}")


@app.command()
def fit(
    store: Store,
    files: Annotated[
        list[str] | None, Argument(help="Tables to add first: files, folders or patterns.")
    ] = None,
    action: options.Action = None,
    ignore: options.Ignore = None,
    id: options.Id = None,
    group: options.Group = None,
    no_group: options.NoGroup = False,
    time: options.Time = None,
    weight: options.Weight = None,
    missing: options.Missing = None,
    schema: options.SchemaFile = None,
    encoding: options.Encoding = Reading.encoding,
    sheet: options.Sheet = None,
    header: options.Header = None,
    separator: options.Separator = None,
    decimal: options.Decimal = None,
    dates: options.Dates = None,
    repeats: options.Repeats = None,
    method: Annotated[
        str | None,
        _setting(
            "paper is the published method alone. Default: auto.", metavar="auto|paper", panel=DECISIONS
        ),
    ] = None,
    metric: Annotated[
        str | None,
        _setting("What to optimise. Default: score.", metavar="score|balanced|exact", panel=DECISIONS),
    ] = None,
    guide: Annotated[
        bool | None,
        _setting("Let small models guide the search for precedents. Default: on.", panel=DECISIONS),
    ] = None,
    wavelets: Annotated[
        bool | None, _setting("Also try a regression on diffusion wavelets. Default: off.", panel=DECISIONS)
    ] = None,
    whole_actions: Annotated[
        bool | None,
        _setting(
            "Decide only actions that were taken. Default: if parts are nested.",
            "--whole-actions/--part-by-part",
            panel=DECISIONS,
        ),
    ] = None,
    auto_actions: Annotated[
        bool, _setting("Undo --whole-actions or --part-by-part.", "--auto-actions", panel=DECISIONS)
    ] = False,
    epsilons: Annotated[
        str | None, _setting("Kernel widths. Default: six, from the data.", metavar="1.0,0.7|auto")
    ] = None,
    levels: Annotated[
        str | None, _setting("Diffusion steps. Default: doubling from 1.", metavar="1,2,4|auto")
    ] = None,
    neighbors: Annotated[
        int | None, _setting(f"Other situations that each is joined to. Default: {Settings.neighbors}.")
    ] = None,
    components: Annotated[
        int | None, _setting(f"Coordinates in each map. Default: {Settings.components}.")
    ] = None,
    distance: Annotated[
        str | None, _setting("Between situations. Default: euclidean.", metavar="euclidean|cosine")
    ] = None,
    kernel: Annotated[
        str | None,
        _setting("From distance to affinity. Default: gaussian.", metavar="gaussian|local|laplacian"),
    ] = None,
    alpha: Annotated[float | None, _setting("Density normalisation: 0, 0.5 or 1. Default: 0.")] = None,
    materialize: Annotated[
        bool | None, _setting("Also write every level's coordinates. Default: off.")
    ] = None,
    seed: Annotated[int | None, _setting("For the held-out rows and the searches. Default: 0.")] = None,
    max_products: Annotated[
        int | None, _setting(f"The solver's budget for each ε. Default: {Settings.max_products}.")
    ] = None,
    shard_rows: Annotated[
        str | None, _setting("Situations in a shard. Default: to fit memory.", metavar="N|auto")
    ] = None,
    workers: Workers = None,
    memory_limit: MemoryLimit = None,
    scheduler: Scheduler = None,
    no_prefect: NoPrefect = False,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Print the plan of memory and disk, and stop.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Add tables to a store, learn its maps, choose how to decide, and serve the result.

    The store keeps each option for columns, decisions and maps that is not given again.
    """
    columns = Columns(
        options.names(action),
        options.names(ignore),
        id,
        group,
        time,
        schema,
        weight,
        options.names(missing),
        no_group,
    )
    reading = Reading(encoding, sheet, header, separator, decimal, dates, repeats)
    plain = {
        "neighbors": neighbors,
        "components": components,
        "method": method,
        "metric": metric,
        "guide": guide,
        "wavelets": wavelets,
        "whole_actions": whole_actions,
        "distance": distance,
        "kernel": kernel,
        "alpha": alpha,
        "materialize": materialize,
        "seed": seed,
        "max_products": max_products,
    }
    given: dict[str, Any] = {name: value for name, value in plain.items() if value is not None}
    if epsilons is not None:
        given["epsilons"] = options.numbers("--epsilons", epsilons, float, "1.0,0.7")
    if levels is not None:
        given["levels"] = options.numbers("--levels", levels, int, "1,2,4")
    if shard_rows is not None:
        given["shard_rows"] = options.whole_number("--shard-rows", shard_rows)
    if auto_actions:
        if whole_actions is not None:
            raise InputError(
                "--auto-actions undoes --whole-actions and --part-by-part. Give only one of them."
            )
        given["whole_actions"] = None
    cluster = ClusterOptions(workers, memory_limit, scheduler)

    from dpipe.cluster.connection import cluster_size
    from dpipe.ingest.sources.gather import gather
    from dpipe.stages.options import settings_for
    from dpipe.stages.preview import preview
    from dpipe_app.cli.summary import summarise_plan, summarise_version

    sources = gather(files or [], reading, columns.action)
    plan = preview(store, sources, columns, settings_for(store, given), cluster_size(cluster))
    if dry_run:
        print(json.dumps(plan) if as_json else summarise_plan(plan))
        return
    with jobs_on(cluster, no_prefect) as jobs:
        fitted = jobs.fit(
            store, readable_again(files or [], sources), columns, given, cluster, reading=reading
        )
    print(json.dumps(fitted) if as_json else summarise_version(fitted))

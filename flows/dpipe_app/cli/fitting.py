"""The commands that make a base: demo and fit."""

import json
import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option, Typer

import dpipe
from dpipe.settings import ClusterOptions, Columns, Reading, Settings
from dpipe_app.cli import options
from dpipe_app.cli.options import AsJson, MemoryLimit, NoPrefect, Scheduler, Store, Workers
from dpipe_app.cli.running import jobs_on, readable_again

DECISIONS, MAPS = "Decisions", "Maps"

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
    tables, store = write_demo_tables(folder), str(folder / "synthetic-store")
    print(f"Wrote synthetic tables to {folder}. They come from invented rules and noise.", file=sys.stderr)
    columns = Columns(action=tables.action, schema_file=str(tables.schema))
    with jobs_on(cluster, no_prefect) as jobs:
        fitted = jobs.fit(store, [str(tables.base)], columns, Settings(), cluster)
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
    method: Annotated[
        str, _setting("paper is the published method alone.", metavar="auto|paper", panel=DECISIONS)
    ] = Settings.method,
    metric: Annotated[
        str, _setting("What to optimise.", metavar="score|balanced|exact", panel=DECISIONS)
    ] = Settings.metric,
    guide: Annotated[
        bool, _setting("Let small models guide the search for precedents.", panel=DECISIONS)
    ] = Settings.guide,
    wavelets: Annotated[
        bool, _setting("Also try a regression on diffusion wavelets.", "--wavelets", panel=DECISIONS)
    ] = Settings.wavelets,
    whole_actions: Annotated[
        bool | None,
        _setting(
            "Decide only actions that were taken. Default: if parts are nested.",
            "--whole-actions/--part-by-part",
            panel=DECISIONS,
        ),
    ] = None,
    epsilons: Annotated[
        str | None, _setting("Kernel widths. Default: six, from the data.", metavar="1.0,0.7")
    ] = None,
    levels: Annotated[
        str | None, _setting("Diffusion steps. Default: doubling from 1.", metavar="1,2,4")
    ] = None,
    neighbors: Annotated[int, _setting("Other situations that each is joined to.")] = Settings.neighbors,
    components: Annotated[int, _setting("Coordinates in each map.")] = Settings.components,
    distance: Annotated[str, _setting("Between situations.", metavar="euclidean|cosine")] = Settings.distance,
    kernel: Annotated[
        str, _setting("From distance to affinity.", metavar="gaussian|local|laplacian")
    ] = Settings.kernel,
    alpha: Annotated[float, _setting("Density normalisation: 0, 0.5 or 1.")] = Settings.alpha,
    materialize: Annotated[bool, _setting("Also write every level's coordinates.", "--materialize")] = False,
    seed: Annotated[int, _setting("For the held-out rows and the searches.")] = Settings.seed,
    max_products: Annotated[int, _setting("The solver's budget for each ε.")] = Settings.max_products,
    shard_rows: Annotated[int | None, _setting("Situations in a shard. Default: to fit memory.")] = None,
    workers: Workers = None,
    memory_limit: MemoryLimit = None,
    scheduler: Scheduler = None,
    no_prefect: NoPrefect = False,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Print the plan of memory and disk, and stop.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Add tables to a store, learn its maps, choose how to decide, and serve the result."""
    columns = Columns(
        options.names(action), options.names(ignore), id, group, time, schema, weight, options.names(missing)
    )
    reading = Reading(encoding, sheet, header, separator, decimal, dates)
    settings = Settings(
        epsilons=options.numbers("--epsilons", epsilons, float, "1.0,0.7"),
        levels=options.numbers("--levels", levels, int, "1,2,4"),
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
    cluster = ClusterOptions(workers, memory_limit, scheduler)

    from dpipe.ingest.gather import gather
    from dpipe.stages.cluster import cluster_size
    from dpipe.stages.preview import preview
    from dpipe_app.cli.summary import summarise_plan, summarise_version

    sources = gather(files or [], reading, columns.action)
    plan = preview(store, sources, columns, settings, cluster_size(cluster))
    if dry_run:
        print(json.dumps(plan) if as_json else summarise_plan(plan))
        return
    with jobs_on(cluster, no_prefect) as jobs:
        fitted = jobs.fit(
            store, readable_again(files or [], sources), columns, settings, cluster, reading=reading
        )
    print(json.dumps(fitted) if as_json else summarise_version(fitted))

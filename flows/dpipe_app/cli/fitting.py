"""The commands that make a base: demo and fit."""

import json
import sys
from functools import partial
from typing import Annotated

from typer import Argument, Option, Typer

import dpipe
from dpipe import jobs
from dpipe.settings import ClusterOptions, Columns, Reading
from dpipe_app.cli.options import AsJson, GivenSettings, NoPrefect, Store, with_options
from dpipe_app.cli.running import launching, loading_prefect, readable_again

app = Typer()


@app.command()
@with_options
def demo(
    *,
    folder: Annotated[
        str, Argument(help="A folder, or a bucket's URL, for the tables and the store.")
    ] = "dpipe-demo",
    cluster: ClusterOptions,
    no_prefect: NoPrefect = False,
) -> None:
    """Label real digits with few labels. Then fit a synthetic base, score it and decide one situation."""
    from dpipe.ingest.sources.gather import gather
    from dpipe.location import Location
    from dpipe.stages.preview import fit_is_small
    from dpipe.synthetic import write_demo_tables
    from dpipe_app.cli.digits import show_labelling
    from dpipe_app.cli.summary import summarise_decision, summarise_scores, summarise_version

    place = Location.at(folder)
    tables = write_demo_tables(place)
    store = str(place / "synthetic-store")
    print("Learning to read digits from 50 labels...", file=sys.stderr)
    print(show_labelling(), end="\n\n", flush=True)
    print(f"Wrote synthetic tables to {folder}. They come from invented rules and noise.", file=sys.stderr)
    columns = Columns(action=tables.action, schema_file=tables.schema)
    is_small = partial(fit_is_small, store, gather(tables.base), columns)
    with launching(cluster, no_prefect, is_small) as launcher:
        fitted = launcher.run(jobs.fit, store, [tables.base], columns, {})
        scores = launcher.run(jobs.evaluate, store, tables.held_out)
    held_out = Location.at(tables.held_out).name
    print(summarise_version(fitted), summarise_scores(scores, held_out), sep="\n\n")
    print(f"\nThe decision for the first synthetic situation of {held_out}:")
    print(summarise_decision(dpipe.open(store).decide(tables.situation)))
    print("\nDiffusion tends to win only where few actions are known. Here all are.")
    print(f"Try: dpipe decide {store} {tables.held_out}")


@app.command()
@with_options
def fit(
    *,
    store: Store,
    files: Annotated[
        list[str] | None, Argument(help="Tables to add first: files, folders or patterns.")
    ] = None,
    columns: Columns,
    reading: Reading,
    settings: GivenSettings,
    cluster: ClusterOptions,
    no_prefect: NoPrefect = False,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Print the plan of memory, disk and time, and stop.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Add tables to a store, learn its maps, choose how to decide, and serve the result.

    The store keeps each option for columns, decisions and maps that is not given again.
    """
    with loading_prefect(no_prefect or dry_run):
        from dpipe.cluster.forecast import on_this_machine
        from dpipe.ingest.sources.gather import gather
        from dpipe.living.ingest import check_request
        from dpipe_app.cli.summary import summarise_plan, summarise_version

        sources = check_request(store, gather(files or [], reading, columns.action), columns).sources
        plan = jobs.plan_fit(cluster, store, sources, columns, settings, dry_run=dry_run)
        in_process = plan["in_process"]
        if dry_run:
            local = 0 if cluster.scheduler else plan["workers"]
            plan["seconds"] = on_this_machine(
                plan["seconds"], local, with_workers=not in_process, with_prefect=not no_prefect
            )
            print(json.dumps(plan) if as_json else summarise_plan(plan))
            return
        with launching(cluster, no_prefect, lambda: in_process) as launcher:
            fitted = launcher.run(
                jobs.fit, store, readable_again(files or [], sources), columns, settings, reading
            )
    print(json.dumps(fitted) if as_json else summarise_version(fitted))

"""The commands that make a base: demo and fit."""

import json
import sys
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

import dpipe
from dpipe.errors import InputError
from dpipe.settings import ClusterOptions, Columns, Reading
from dpipe_app.cli.options import AsJson, GivenSettings, NoPrefect, Store, with_options
from dpipe_app.cli.running import launching, loading_prefect, readable_again

app = Typer()


@app.command()
@with_options
def demo(
    *,
    folder: Annotated[str, Argument(help="Where the tables and the store go.")] = "dpipe-demo",
    cluster: ClusterOptions,
    no_prefect: NoPrefect = False,
) -> None:
    """Label real digits with few labels. Then fit a synthetic base, score it and decide one situation."""
    from dpipe import jobs
    from dpipe.ingest.sources.gather import gather
    from dpipe.stages.preview import fit_is_small
    from dpipe.synthetic import write_demo_tables
    from dpipe_app.cli.digits import show_labelling
    from dpipe_app.cli.summary import summarise_decision, summarise_scores, summarise_version

    if "://" in folder:
        raise InputError("The demo runs on this machine. Name a folder here.")
    print("Learning to read digits from 50 labels...", file=sys.stderr)
    print(show_labelling(), end="\n\n", flush=True)
    tables = write_demo_tables(Path(folder))
    store = str(Path(folder, "synthetic-store"))
    print(f"Wrote synthetic tables to {folder}. They come from invented rules and noise.", file=sys.stderr)
    columns = Columns(action=tables.action, schema_file=str(tables.schema))
    is_small = partial(fit_is_small, store, gather(str(tables.base)), columns)
    with launching(cluster, no_prefect, is_small) as launcher:
        fitted = launcher.run(jobs.fit, store, [str(tables.base)], columns, {})
        scores = launcher.run(jobs.evaluate, store, str(tables.held_out))
    print(summarise_version(fitted), summarise_scores(scores, tables.held_out.name), sep="\n\n")
    print(f"\nThe decision for the first synthetic situation of {tables.held_out.name}:")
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
        from dpipe import jobs
        from dpipe.cluster.connection import IN_PROCESS, cluster_size, stays_in_process
        from dpipe.cluster.forecast import on_this_machine
        from dpipe.ingest.sources.gather import gather
        from dpipe.ingest.tasks import in_turn
        from dpipe.living.ingest import check_request
        from dpipe.stages.options import settings_for
        from dpipe.stages.preview import fit_is_small, preview
        from dpipe_app.cli.summary import summarise_plan, summarise_version

        sources = check_request(store, gather(files or [], reading, columns.action), columns).sources
        complete = settings_for(store, settings)
        in_process = stays_in_process(cluster, partial(fit_is_small, store, sources, columns))
        size = cluster_size(IN_PROCESS if in_process else cluster)
        # Where there are to be workers, the rows are left to them.
        plan = preview(store, sources, columns, complete, size, in_turn if dry_run or in_process else None)
        plan["in_process"] = in_process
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

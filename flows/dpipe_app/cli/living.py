"""The commands that keep a base up to date: add, accept, withdraw, refit and serve."""

import json
from typing import Annotated

from typer import Argument, Exit, Option, Typer

from dpipe import jobs
from dpipe.errors import InputError, RejectedError
from dpipe.settings import REPLAY_DAYS, SETTLE_SECONDS, ClusterOptions, Reading
from dpipe_app.cli.options import AsJson, NeverPrefect, NoPrefect, Replay, Store, with_options
from dpipe_app.cli.running import launching, quieten_prefect, small_store
from dpipe_app.cli.statuses import NEEDS_ATTENTION

app = Typer()


@app.command()
@with_options
def add(
    *,
    store: Store,
    files: Annotated[list[str], Argument(metavar="FILE...", help="Tables of new experiences.")],
    id: Annotated[
        str | None, Option(metavar="COL", help="A row with a known id replaces it. Default: the fit's --id.")
    ] = None,
    reading: Reading,
    restore: Annotated[
        bool, Option("--restore", help="Store these rows as they are, even over withdrawals and corrections.")
    ] = False,
    update: Annotated[
        bool, Option("--update", help="Change only the cells that the files fill, in rows that are stored.")
    ] = False,
    remove_missing: Annotated[
        bool, Option("--remove-missing", help="Remove all stored rows that these partitions no longer have.")
    ] = False,
    as_json: AsJson = False,
    cluster: ClusterOptions,
    no_prefect: NeverPrefect = False,
) -> None:
    """Add tables, all of them or none. Their rows vote at once, and `refit` fits them.

    Workers read the tables only if you give --workers or --scheduler.
    """
    import dpipe_storage.store
    from dpipe.query.serving.policy import POLICY
    from dpipe_app.cli.changes import summarise_added, summarise_updated
    from dpipe_app.progress import show_progress
    from dpipe_storage.log import read_state

    with show_progress() as progress:
        added = jobs.add(
            jobs.Host(cluster, progress),
            store,
            files,
            id,
            reading,
            restore=restore,
            update=update,
            remove_missing=remove_missing,
        )
    state = read_state(dpipe_storage.store.Store.open(store))
    by_value = state.attachment(state.served, POLICY) is not None
    summary = summarise_updated(added) if update else summarise_added(added, by_value=by_value)
    print(json.dumps(added) if as_json else summary)
    if added.get("held_back"):
        raise Exit(NEEDS_ATTENTION)


@app.command()
def accept(
    store: Store,
    tables: Annotated[
        list[str] | None, Argument(metavar="[TABLE...]", help="Names from `dpipe info`. Default: all.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Let tables that were held back vote. Use this if their actions are right and practice has changed."""
    from dpipe.living import holding
    from dpipe_app.cli.changes import summarise_accepted

    accepted = holding.accept(store, tables or [])
    print(json.dumps(accepted) if as_json else summarise_accepted(accepted))


@app.command()
@with_options
def withdraw(
    *,
    store: Store,
    ids: Annotated[list[str] | None, Argument(metavar="[ID...]", help="Values of the --id column.")] = None,
    ids_from: Annotated[str | None, Option(metavar="FILE", help="A table with a column of the ids.")] = None,
    table: Annotated[
        list[str] | None, Option(metavar="NAME", help="Withdraw every experience of this stored table.")
    ] = None,
    erase: Annotated[
        bool,
        Option(
            "--erase",
            help="Remove all withdrawn values from every file. This re-fits, and deletes old versions.",
        ),
    ] = False,
    as_json: AsJson = False,
    cluster: ClusterOptions,
    # An erasure stays out of Prefect, which would keep the ids.
    no_prefect: NeverPrefect = False,
) -> None:
    """Stop experiences from voting, and leave them out of later maps."""
    if not (ids or ids_from or table or erase):
        raise InputError("Name what to withdraw: ids, --ids-from FILE or --table NAME.")
    from dpipe.ingest.sources.gather import gather
    from dpipe.living import withdrawing
    from dpipe_app.cli.changes import summarise_withdrawn
    from dpipe_app.progress import show_progress

    listed: list[object] = [*(ids or [])]
    for source in gather(ids_from or []):
        listed += withdrawing.ids_in(store, source)
    with show_progress() as progress:
        withdrawn = jobs.withdraw(jobs.Host(cluster, progress), store, listed, table or [], erase=erase)
    print(json.dumps(withdrawn) if as_json else summarise_withdrawn(withdrawn))


@app.command()
@with_options
def refit(
    *,
    store: Store,
    full: Annotated[bool, Option("--full", help="Fit from scratch, and do not update the last fit.")] = False,
    cluster: ClusterOptions,
    no_prefect: NoPrefect = False,
    as_json: AsJson = False,
) -> None:
    """Fit what is new, with the served version's options, and serve the result unless it is worse."""
    from dpipe.progress import Progress
    from dpipe.stages.refit import is_due
    from dpipe_app.cli.changes import summarise_refit

    if not is_due(store, full):
        result = jobs.refit(jobs.Host(cluster, Progress()), store, full)
    else:
        with launching(cluster, no_prefect, small_store(store)) as launcher:
            try:
                result = launcher.run(jobs.refit, store, full)
            except RejectedError as rejection:
                assert rejection.report is not None
                result = rejection.report
    print(json.dumps(result) if as_json else summarise_refit(result))
    if result["refit"]["outcome"] == "rejected":
        raise Exit(NEEDS_ATTENTION)


@app.command()
@with_options
def serve(
    *,
    store: Store,
    inbox: Annotated[str, Option(metavar="FOLDER", help="Where new tables are dropped.")],
    cron: Annotated[str, Option(metavar='"*/15 * * * *"', help="When to look there and re-fit, in UTC.")],
    settle: Annotated[
        float, Option(min=0, help="Seconds that a file must stay unchanged before it is added.")
    ] = SETTLE_SECONDS,
    keep: Annotated[int, Option(min=1, help="Versions to keep. Older ones are pruned.")] = 10,
    replay: Replay = REPLAY_DAYS,
    port: Annotated[
        int,
        Option(min=1, max=65535, help="The Prefect server's port, if none is configured."),
    ] = 4200,
    reading: Reading,
    cluster: ClusterOptions,
) -> None:
    """Take in an inbox's files and re-fit, on a Prefect schedule, until stopped."""
    from dpipe.cluster.connection import cluster_size
    from dpipe.living.inbox import check_inbox
    from dpipe_storage.store import Store as Address

    opened = Address.open(store)
    folder = check_inbox(store, inbox)
    cluster_size(cluster)
    quieten_prefect()
    from dpipe_app import serve as scheduling

    routine = jobs.Routine(folder.address, settle, keep, reading, replay)
    scheduling.serve(opened, routine, cron, port, cluster)

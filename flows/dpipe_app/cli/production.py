"""The commands for production: api, confirm and monitor."""

import json
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option, Typer

from dpipe import jobs
from dpipe.errors import counted
from dpipe.settings import ClusterOptions
from dpipe_app.cli.options import AsJson, ReadingOnly, Store, with_options
from dpipe_app.cli.running import Notes
from dpipe_app.cli.statuses import NEEDS_ATTENTION

if TYPE_CHECKING:
    from dpipe.results import ConfirmResult, MonitorResult

SHOWN_IDS = 3

app = Typer()


@app.command()
def api(
    store: Store,
    host: Annotated[
        str, Option(help="The address to listen on. Any but loopback needs a token in DPIPE_API_TOKEN.")
    ] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="The port to listen on.")] = 8000,
    workers: Annotated[int, Option(min=1, help="How many processes answer requests.")] = 1,
    record: Annotated[bool, Option("--record", help="Keep each decision, and take confirmations.")] = False,
) -> None:
    """Answer HTTP requests with decisions, following the store as it changes. See /docs in a browser."""
    from dpipe.service.server import check_service, run_service

    run_service(check_service(store, host, port), host, port, workers, record=record)


@app.command()
@with_options
def confirm(
    *,
    store: Store,
    files: Annotated[
        list[str],
        Argument(metavar="FILE...", help="Tables of decisions' ids and the actions that proved right."),
    ],
    restore: Annotated[
        bool, Option("--restore", help="Store these actions even over corrections and withdrawals.")
    ] = False,
    reading: ReadingOnly,
    as_json: AsJson = False,
) -> None:
    """Make experiences of recorded decisions, with the actions that proved right. Each is added once."""
    from dpipe_app.progress import show_progress

    with show_progress() as progress:
        done = jobs.confirm(jobs.Host(ClusterOptions(), progress), store, files, reading, restore=restore)
    print(json.dumps(done) if as_json else _summarise_confirmed(done))
    if done.get("held_back") or done["unknown"] or done["refused"]:
        raise Exit(NEEDS_ATTENTION)


@app.command()
def monitor(store: Store, as_json: AsJson = False) -> None:
    """Compare live accuracy and situations with what was promised. An alert gives the exit status 3."""
    found = jobs.monitor(jobs.Host(ClusterOptions(), Notes()), store)
    print(json.dumps(found) if as_json else _summarise_monitored(found))
    if found["alerts"]:
        raise Exit(NEEDS_ATTENTION)


def _summarise_confirmed(done: "ConfirmResult") -> str:
    from dpipe_app.cli.changes import summarise_added

    lines = [summarise_added(done, by_value=False)]
    if done["repeated"]:
        lines.append(f"Skipped {counted(done['repeated'], 'confirmation')} that had come before.")
    if done["outdated"]:
        lines.append(
            f"Skipped {counted(done['outdated'], 'confirmation')} from before a correction. To undo the "
            "correction, give --restore."
        )
    if done["unknown"]:
        lines.append(
            f"No decision is recorded for {counted(done['unknown'], 'id')}, such as "
            f"{', '.join(map(repr, done['unknown_ids'][:SHOWN_IDS]))}. Only one made with --record "
            "can be confirmed, until its record is erased or expires."
        )
    if refused := done["refused"]:
        lines.append(f"Refused {counted(len(refused), 'confirmation')}, which --json lists. The first:")
        lines += [f"  {each['id']!r}: {each['reason']}" for each in refused[:SHOWN_IDS]]
    return "\n".join(lines)


def _summarise_monitored(found: "MonitorResult") -> str:
    from dpipe.report.monitoring import confirmation_notes, figure_rows, situation_notes

    rows = [("", "", "live", "promised"), *figure_rows(found)] if found["parts"] else []
    width = max((len(row[0]) for row in rows), default=0)
    table = [
        f"  {part:<{width}}  {name:<17} {live:>10} {promised:>10}" for part, name, live, promised in rows
    ]
    alerts = [f"Alert: {alert}" for alert in found["alerts"]] or ["No alert."]
    return "\n".join([*confirmation_notes(found), *table, *situation_notes(found), *alerts])

"""The command that lists the stored actions that are likeliest to be wrong."""

import sys
from typing import Annotated

from typer import Option, Typer

from dpipe.settings import ClusterOptions
from dpipe_app.cli.asking import Verbatim
from dpipe_app.cli.options import Store, with_options
from dpipe_app.cli.running import note

app = Typer()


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
    from dpipe import jobs
    from dpipe.cluster.connection import IN_PROCESS
    from dpipe.query.tables.answer_files import write_text
    from dpipe_app.progress import show_progress

    with show_progress() as progress:
        sheet = jobs.audit(
            jobs.Host(IN_PROCESS if cluster == ClusterOptions() else cluster, progress), store, count
        )
    write_text([sheet], sys.stdout, note, verbatim=verbatim)

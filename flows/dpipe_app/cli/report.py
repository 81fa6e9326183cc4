"""The command that writes a version's report."""

import json
from typing import Annotated

from typer import Option, Typer

from dpipe_app.cli.options import AsJson, Store

app = Typer()


@app.command()
def report(
    store: Store,
    output: Annotated[
        str | None, Option(metavar="FILE.html", help="Default: NAME-report-vN.html, in this folder.")
    ] = None,
    version: Annotated[int | None, Option(help="Default: the served one.")] = None,
    as_json: AsJson = False,
) -> None:
    """Write one HTML file with the verdict, the figures and a map to explore. It works offline."""
    from dpipe.report.page import write_report

    path = write_report(store, output, version=version)
    print(json.dumps({"output": str(path)}) if as_json else path)

"""The commands that show a version's scores: its report, and the table of its maps."""

import json
from typing import Annotated

from typer import Option, Typer

import dpipe
from dpipe_app.cli.options import AsJson, Store

app = Typer()


@app.command()
def report(
    store: Store,
    output: Annotated[
        str | None, Option(metavar="FILE.html", help="The file to write. Default: NAME-report-vN.html.")
    ] = None,
    version: Annotated[int | None, Option(help="The version. Default: the served one.")] = None,
    as_json: AsJson = False,
) -> None:
    """Write one HTML file with the scores, the figures and a map to explore. It works offline."""
    from dpipe.report.page import write_report

    path = write_report(store, output, version=version)
    print(json.dumps({"output": str(path)}) if as_json else path)


@app.command("map-scores")
def map_scores(
    store: Store,
    version: Annotated[int | None, Option(help="The version. Default: the served one.")] = None,
) -> None:
    """Print the held-out score of every ε, level, k and λ, as CSV."""
    print(dpipe.map_scores(store, version).to_csv(index=False, float_format="%.7g"), end="")

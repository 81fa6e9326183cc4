"""The command that splits a base among agents."""

import json
from typing import Annotated, Any

from typer import Option, Typer

from dpipe.extensions.agents.options import SplitOptions
from dpipe.settings import ClusterOptions
from dpipe_app.cli.options import AsJson, NoPrefect, Store, with_options
from dpipe_app.cli.running import launching

app = Typer()


@app.command()
@with_options
def split(
    *,
    store: Store,
    output: Annotated[
        str, Option(metavar="FOLDER", help="A new folder, or s3://bucket/prefix.", show_default=False)
    ],
    options: SplitOptions,
    cluster: ClusterOptions,
    no_prefect: NoPrefect = False,
    as_json: AsJson = False,
) -> None:
    """Give each of several agents a smaller store of its own. `dpipe.open_team` decides with them."""
    from dpipe import jobs
    from dpipe.extensions.agents.stage import check_split

    check_split(store, output, options)
    with launching(cluster, no_prefect, resumes=False) as launcher:
        done = launcher.run(jobs.split, store, output, options)
    print(json.dumps(done) if as_json else _summarise(done))


def _summarise(done: dict[str, Any]) -> str:
    lines = [
        f"Version {done['version']}, of {done['experiences']:,} experiences and "
        f"{done['bytes'] / 1e6:,.1f} MB, is split into {done['team']}"
    ]
    lines += [
        f"  Agent {agent['agent']}: {agent['experiences']:,} experiences "
        f"({agent['experiences'] / done['experiences']:.1%}), "
        f"{agent['bytes'] / 1e6:,.1f} MB ({agent['bytes'] / done['bytes']:.1%})"
        for agent in done["agents"]
    ]
    return "\n".join([*lines, f"To decide, in Python: dpipe.open_team({done['team']!r}).decide(situation)"])

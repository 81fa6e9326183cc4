"""The command that splits a base among agents."""

import json
from typing import Annotated, Any

from typer import Option, Typer

from dpipe.extensions.options import SplitOptions
from dpipe.settings import ClusterOptions
from dpipe_app.cli.options import AsJson, MemoryLimit, NoPrefect, Scheduler, Store, Workers
from dpipe_app.cli.running import jobs_on

app = Typer()


@app.command()
def split(
    store: Store,
    agents: Annotated[int, Option(metavar="N", help="How many agents, from 2 to 64.", show_default=False)],
    output: Annotated[
        str, Option(metavar="FOLDER", help="A new folder, or s3://bucket/prefix.", show_default=False)
    ],
    overlap: Annotated[
        float, Option(help="What an agent holds beyond its region, as a multiple of an equal share.")
    ] = SplitOptions.overlap,
    workers: Workers = None,
    memory_limit: MemoryLimit = None,
    scheduler: Scheduler = None,
    no_prefect: NoPrefect = False,
    as_json: AsJson = False,
) -> None:
    """Give each of several agents a smaller store of its own. `dpipe.open_team` decides with them."""
    from dpipe.extensions.agents.stage import check_split

    options = SplitOptions(agents=agents, overlap=overlap)
    cluster = ClusterOptions(workers, memory_limit, scheduler)
    check_split(store, output, options)
    with jobs_on(cluster, no_prefect, "multiscale_", resumes=False) as jobs:
        done = jobs.split(store, output, options, cluster)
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

"""The `wavelets` command."""

import json
from typing import Annotated, Any

from typer import Option, Typer

from dpipe.extensions.options import WaveletOptions
from dpipe.settings import ClusterOptions
from dpipe_app.cli.options import AsJson, Epsilon, MemoryLimit, NoPrefect, Scheduler, Store, Workers
from dpipe_app.cli.running import jobs_on

app = Typer()


@app.command()
def wavelets(
    store: Store,
    precision: Annotated[
        float, Option(help="The largest error of a compressed power.")
    ] = WaveletOptions.precision,
    epsilon: Epsilon = None,
    cells: Annotated[
        int | None, Option(help="Coarsen to so many cells. Default: 2,048, if the graph needs it.")
    ] = None,
    workers: Workers = None,
    memory_limit: MemoryLimit = None,
    scheduler: Scheduler = None,
    no_prefect: NoPrefect = False,
    as_json: AsJson = False,
) -> None:
    """Build the served version's tree of diffusion wavelets, and attach it."""
    from dpipe.extensions.subject import served_subject

    options = WaveletOptions(precision=precision, epsilon=epsilon, cells=cells)
    cluster = ClusterOptions(workers, memory_limit, scheduler)
    served_subject(store, epsilon)
    with jobs_on(cluster, no_prefect, "multiscale_") as jobs:
        built = jobs.wavelets(store, options, cluster)
    print(json.dumps(built) if as_json else _summarise(built))


def _summarise(built: dict[str, Any]) -> str:
    graph = (
        f"a coarsened graph, {built['vertices']:,} cells for {built['nodes']:,} nodes, as {built['reason']}"
        if built["reason"]
        else f"the graph itself, of {built['nodes']:,} nodes"
    )
    lines = [
        f"Version {built['version']} has wavelets at ε {built['epsilon']}, to within {built['precision']:g}.",
        f"They are built on {graph}.",
        "",
        f"{'Level':>5} {'Steps':>10} {'Scaling functions':>18} {'Wavelets':>9} {'Entries of the power':>21}",
    ]
    lines += [
        f"{number:>5} {level['steps']:>10,} {level['scaling_functions']:>18,} {level['wavelets']:>9,} "
        f"{level['entries']:>21,}"
        for number, level in enumerate(built["levels"])
    ]
    return "\n".join(lines)

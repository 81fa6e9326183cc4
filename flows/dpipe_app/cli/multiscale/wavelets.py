"""The `wavelets` command."""

import json
from typing import Any

from typer import Typer

from dpipe.extensions.wavelets.options import WaveletOptions
from dpipe.settings import ClusterOptions
from dpipe_app.cli.options import AsJson, NoPrefect, Store, with_options
from dpipe_app.cli.running import launching

app = Typer()


@app.command()
@with_options
def wavelets(
    *,
    store: Store,
    options: WaveletOptions,
    cluster: ClusterOptions,
    no_prefect: NoPrefect = False,
    as_json: AsJson = False,
) -> None:
    """Build the served version's tree of diffusion wavelets, and attach it."""
    from dpipe import jobs
    from dpipe.extensions.subject import served_subject

    served_subject(store, options.epsilon)
    with launching(cluster, no_prefect) as launcher:
        built = launcher.run(jobs.wavelets, store, options)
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

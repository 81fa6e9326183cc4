"""The command that makes a store of transitions decide by value."""

import json
from typing import Annotated, Any

from typer import Option, Typer

from dpipe.extensions.options import PolicyOptions
from dpipe.settings import ClusterOptions
from dpipe_app.cli.options import AsJson, Epsilon, MemoryLimit, NoPrefect, Scheduler, Store, Workers
from dpipe_app.cli.running import jobs_on

app = Typer()


@app.command()
def policy(
    store: Store,
    discount: Annotated[
        float, Option(help="What a reward is worth one step later, from 0 to 0.9999.")
    ] = PolicyOptions.discount,
    basis: Annotated[
        str, Option(metavar="eigenvectors|wavelets", help="The functions that values are written in.")
    ] = PolicyOptions.basis,
    size: Annotated[
        int | None, Option(help="Functions for each action. Default: as many as there are eigenvectors.")
    ] = None,
    epsilon: Epsilon = None,
    iterations: Annotated[int, Option(help="The most policies to try.")] = PolicyOptions.iterations,
    direct: Annotated[
        bool, Option("--direct", help="Also evaluate the policy on a wavelet tree of its sampled chain.")
    ] = False,
    workers: Workers = None,
    memory_limit: MemoryLimit = None,
    scheduler: Scheduler = None,
    no_prefect: NoPrefect = False,
    as_json: AsJson = False,
) -> None:
    """Find each action's value from stored transitions, so that the served version decides by value."""
    from dpipe.extensions.values.stage import check_policy

    options = PolicyOptions(
        discount=discount, basis=basis, size=size, epsilon=epsilon, iterations=iterations, direct=direct
    )
    cluster = ClusterOptions(workers, memory_limit, scheduler)
    check_policy(store, options)
    with jobs_on(cluster, no_prefect, "multiscale_") as jobs:
        found = jobs.policy(store, options, cluster)
    print(json.dumps(found) if as_json else _summarise(found))


def _summarise(found: dict[str, Any]) -> str:
    summary = (
        "Version {version} decides by value among {actions} actions, on {size} {basis} at discount "
        "{discount:g}.\nThe policy {outcome} at iteration {iterations}, from {transitions:,} transitions, "
        "{endings:,} of them endings.\nRows without a transition: {cut_short:,} with no next step, and "
        "{incomplete:,} with no action or reward."
    ).format(**found)
    if direct := found["direct"]:
        summary += (
            "\nEvaluated directly, its mean value is {mean_value:.4g}, and the basis is off by {gap:.2g}. "
            "Situations where its action was never tried: {untried:,}."
        ).format(**direct)
    return summary

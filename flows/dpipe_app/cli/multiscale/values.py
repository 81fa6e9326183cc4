"""The command that makes a store of transitions decide by value."""

import json
from typing import Any

from typer import Typer

from dpipe.extensions.values.options import PolicyOptions
from dpipe.settings import ClusterOptions
from dpipe_app.cli.options import AsJson, NoPrefect, Store, with_options
from dpipe_app.cli.running import launching

app = Typer()


@app.command()
@with_options
def policy(
    *,
    store: Store,
    options: PolicyOptions,
    cluster: ClusterOptions,
    no_prefect: NoPrefect = False,
    as_json: AsJson = False,
) -> None:
    """Find each action's value from stored transitions, so that the served version decides by value."""
    from dpipe import jobs
    from dpipe.extensions.values.stage import check_policy

    check_policy(store, options)
    with launching(cluster, no_prefect) as launcher:
        found = launcher.run(jobs.policy, store, options)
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

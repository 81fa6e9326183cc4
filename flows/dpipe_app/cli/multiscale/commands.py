"""The commands `wavelets`, `groups`, `split` and `policy`.

Each checks its request before it starts Prefect and Dask, so that a mistake is reported at once.
"""

import json
from typing import Annotated

from typer import Option, Typer

from dpipe import jobs
from dpipe.extensions.agents.options import SplitOptions
from dpipe.extensions.groups.options import GroupOptions
from dpipe.extensions.values.options import PolicyOptions
from dpipe.extensions.wavelets.options import WaveletOptions
from dpipe.settings import ClusterOptions
from dpipe_app.cli.multiscale.summaries import (
    summarise_groups,
    summarise_policy,
    summarise_split,
    summarise_wavelets,
)
from dpipe_app.cli.options import AsJson, NoPrefect, Store, with_options
from dpipe_app.cli.running import launching, small_store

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
    from dpipe.extensions.subject import served_subject

    served_subject(store, options.epsilon)
    with launching(cluster, no_prefect, small_store(store)) as launcher:
        built = launcher.run(jobs.wavelets, store, options)
    print(json.dumps(built) if as_json else summarise_wavelets(built))


@app.command()
@with_options
def groups(
    *,
    store: Store,
    options: GroupOptions,
    cluster: ClusterOptions,
    no_prefect: NoPrefect = False,
    as_json: AsJson = False,
) -> None:
    """Cut the experiences into nested groups of similar situations, and describe each."""
    from dpipe.extensions.subject import served_subject

    served_subject(store, options.epsilon)
    with launching(cluster, no_prefect, small_store(store)) as launcher:
        found = launcher.run(jobs.groups, store, options)
    print(json.dumps(found) if as_json else summarise_groups(found))


@app.command()
@with_options
def split(
    *,
    store: Store,
    output: Annotated[
        str, Option(metavar="FOLDER", help="A new folder, or a bucket's URL.", show_default=False)
    ],
    options: SplitOptions,
    cluster: ClusterOptions,
    no_prefect: NoPrefect = False,
    as_json: AsJson = False,
) -> None:
    """Give each of several agents a smaller store of its own. `dpipe.open_team` decides with them."""
    from dpipe.extensions.agents.stage import check_split

    check_split(store, output, options)
    with launching(cluster, no_prefect, small_store(store), resumes=False) as launcher:
        done = launcher.run(jobs.split, store, output, options)
    print(json.dumps(done) if as_json else summarise_split(done))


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
    from dpipe.extensions.values.stage import check_policy

    check_policy(store, options)
    with launching(cluster, no_prefect, small_store(store)) as launcher:
        found = launcher.run(jobs.policy, store, options)
    print(json.dumps(found) if as_json else summarise_policy(found))

"""The stage of `dpipe groups`: the workers cut the graph together, and then describe the groups."""

from functools import partial
from itertools import accumulate

import msgspec

from dpipe.cluster.connection import Cluster
from dpipe.cluster.memory import LOADED_WORKER_BYTES, PAUSE_FRACTION
from dpipe.cluster.run import Run
from dpipe.cluster.teams import run_in_teams
from dpipe.errors import InputError
from dpipe.extensions.groups.cutting import cut_share
from dpipe.extensions.groups.describing import describe_groups
from dpipe.extensions.groups.hierarchy import KIND, Hierarchy
from dpipe.extensions.groups.options import GroupOptions
from dpipe.extensions.results import GroupsResult
from dpipe.extensions.subject import served_subject
from dpipe.query.info import as_json
from dpipe.stages.staging import Stages
from dpipe.version.record import Fit
from dpipe_storage.layout import Eigenpairs, Shards

# A worker holds each edge in float32 and again in float64, and the solver's vectors for each node.
EDGE_BYTES = 20
NODE_BYTES = 200
# With fewer edges each, workers spend longer exchanging than multiplying.
LEAST_EDGES_PER_WORKER = 250_000


def find_groups(stages: Stages, options: GroupOptions, cluster: Cluster) -> GroupsResult:
    """Attach groups to the served version, and return what `dpipe groups --json` prints."""
    subject = served_subject(stages.location, options.epsilon)
    _require_memory(subject.version, *cluster.size)
    run = subject.start(cluster, stages.progress)
    inputs = (options.depth, options.min_size, options.smoothing)
    build = partial(_build, run, subject.version, subject.spectrum, options)
    hierarchy = subject.attach(stages, KIND, inputs, Hierarchy, build)
    if unconverged := [str(each.number) for each in hierarchy.groups if each.cut and not each.cut.converged]:
        stages.progress.note(
            f"The eigenvector did not converge in group {', '.join(unconverged)}, so the cut there is "
            "approximate. It converges sooner if you fit with more --neighbors."
        )
    found = as_json(hierarchy)
    found |= {"version": subject.number, "arrays": found.pop("shards"), "timings": stages.timings}
    return msgspec.convert(found, GroupsResult)


def _build(run: Run, fit: Fit, pairs: Eigenpairs, options: GroupOptions, folder: str) -> Hierarchy:
    members = min(run.plan.workers, max(len(fit.graph.shards), fit.graph.edges // LEAST_EDGES_PER_WORKER))
    job = partial(cut_share, run.store, fit, pairs, options, folder)
    [written] = run_in_teams(run, "cutting groups", [job], members)
    offsets = accumulate((each.rows for each in written), initial=0)
    shards = Shards(tuple(each.folder for each in written), tuple(offsets))
    groups = describe_groups(run, fit, shards, written[0].splits)
    return Hierarchy(pairs.epsilon, options.depth, options.min_size, options.smoothing, shards, groups)


def _require_memory(fit: Fit, workers: int, memory: int) -> None:
    held = (EDGE_BYTES * fit.graph.edges + NODE_BYTES * fit.nodes.count) / workers
    if (needed := (LOADED_WORKER_BYTES + held) / PAUSE_FRACTION) > memory:
        raise InputError(
            f"The groups of {fit.nodes.count:,} situations need {needed / 1e6:,.0f} MB on each worker, and "
            f"the limit is {memory / 1e6:,.0f} MB. Raise --memory-limit, or add --workers."
        )

"""The groups of a version: one team cuts the graph, and then tasks describe the pieces."""

from functools import partial
from importlib import metadata
from itertools import accumulate

from dpipe.errors import InputError
from dpipe.query.hierarchy import KIND, Hierarchy
from dpipe.query.version import Fit
from dpipe.stages.cluster import Cluster
from dpipe.stages.multiscale.groups_cutting import cut_share
from dpipe.stages.multiscale.groups_describing import describe_groups
from dpipe.stages.multiscale.groups_request import Request
from dpipe.stages.pipeline import Stages
from dpipe.stages.plan import LARGEST_SHARD
from dpipe.stages.run import Plan, Run, require_shared
from dpipe.stages.spectrum import IDLE_WORKER_BYTES, PAUSE_FRACTION
from dpipe.stages.teams import run_in_teams
from storage.attachments import attach
from storage.layout import Eigenpairs, Shards
from storage.store import Store

# A member holds its links in float32 and again, within groups, in float64; and the solver's vectors.
LINK_BYTES, NODE_BYTES = 20, 200
# With fewer links each, members spend longer exchanging than multiplying.
LEAST_LINKS_OF_A_MEMBER = 250_000


def find_groups(stages: Stages, request: Request, cluster: Cluster) -> tuple[int, Hierarchy]:
    """Attach the groups to the version, and give its number with them."""
    store = Store.open(stages.location)
    number, version, pairs = request.resolve(store)
    _require_memory(version, *cluster.size)

    def build(folder: str) -> Hierarchy:
        plan = Plan(*cluster.size, version.settings.shard_rows or LARGEST_SHARD)
        run = Run(cluster.client(), store, version.settings, plan, stages.progress)
        require_shared(run.client, store)
        return _build(run, version, pairs, request, folder)

    options = (request.depth, request.min_size, request.smoothing)
    inputs = (metadata.version("dpipe"), version.geometry, version.graph, pairs.folder, options)
    hierarchy = stages.run("groups", lambda: attach(store, number, KIND, inputs, Hierarchy, build))
    if rough := [str(each.number) for each in hierarchy.groups if each.cut and not each.cut.converged]:
        stages.progress.note(
            f"The eigenvector did not converge in group {', '.join(rough)}, so the cut there is approximate. "
            "A fit with more --neighbors converges sooner."
        )
    return number, hierarchy


def _build(run: Run, fit: Fit, pairs: Eigenpairs, request: Request, folder: str) -> Hierarchy:
    members = min(run.plan.workers, max(len(fit.graph.shards), fit.graph.edges // LEAST_LINKS_OF_A_MEMBER))
    job = partial(cut_share, run.store, fit, pairs, request, folder)
    [written] = run_in_teams(run, "cutting groups", [job], members)
    offsets = accumulate((each.rows for each in written), initial=0)
    shards = Shards(tuple(each.folder for each in written), tuple(offsets))
    groups = describe_groups(run, fit, shards, written[0].splits)
    return Hierarchy(pairs.epsilon, request.depth, request.min_size, request.smoothing, shards, groups)


def _require_memory(fit: Fit, workers: int, memory: int) -> None:
    held = (LINK_BYTES * fit.graph.edges + NODE_BYTES * fit.nodes.count) / workers
    if (needed := (IDLE_WORKER_BYTES + held) / PAUSE_FRACTION) > memory:
        raise InputError(
            f"The groups of {fit.nodes.count:,} situations need {needed / 1e6:,.0f} MB on each worker, and "
            f"the limit is {memory / 1e6:,.0f} MB. Raise --memory-limit, or add --workers."
        )

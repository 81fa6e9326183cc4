"""The fit, stage by stage. Each stage's output is keyed by its inputs, so a rerun resumes."""

import pkgutil
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from importlib import metadata

from dpipe.cluster.connection import Cluster
from dpipe.cluster.plan import Shape, make_plan, project
from dpipe.cluster.run import Run, require_shared
from dpipe.cluster.table_workers import TableWorkers
from dpipe.ingest.sources.source import Source
from dpipe.living.ingest import Ingested, ingest
from dpipe.progress import Progress
from dpipe.query.serving.policy import POLICY
from dpipe.settings import Columns, DistanceSettings, MapSettings, Settings
from dpipe.stages.builders import Builders
from dpipe.stages.cells.stage import PlainCells
from dpipe.stages.keys import run_keyed
from dpipe.stages.options import keep_settings
from dpipe.stages.preview import preview, require_disk_limit
from dpipe.stages.publish import prepare_serving, publish
from dpipe.stages.refitting.relabel import awaits_these_actions, relabelling
from dpipe.stages.staging import Runner, Stages, run_directly
from dpipe.version.geometry import Geometry
from dpipe.version.record import Evaluation, Fit, Serving, Version, served_version
from dpipe_storage.layout import Graph, Maps
from dpipe_storage.state import State
from dpipe_storage.store import Store

LIBRARIES = ("dpipe", "numpy", "numba", "pynndescent", "scikit-learn", "zarr", "distributed")
POLICY_RENEWAL = "dpipe.extensions.values.stage:renew_policy"


def fit(
    location: str,
    sources: Sequence[Source],
    columns: Columns,
    settings: Settings,
    cluster: Cluster,
    progress: Progress,
    runner: Runner = run_directly,
) -> int:
    """Add the sources, fit all that the store holds, and give the new version's number."""
    stages = Stages(location, runner, progress)
    store = Store.at(location)
    # These refuse a fit that cannot succeed before anything is stored. The first waits for no worker.
    for each in (None, TableWorkers(cluster, store, progress).each):
        preview(location, sources, columns, settings, cluster.size, each)
    table = stages.run("ingest", lambda: ingest(location, sources, columns, progress, cluster))
    keep_settings(store, settings)
    run = start_run(store, table, settings, cluster, progress)
    served = served_version(store, table.state)
    builders = Builders()
    if served is not None and awaits_these_actions(run, settings, table, served):
        progress.note("The situations are unchanged, so this fit keeps their graph and maps.")
        builders = relabelling(served)
    version = build_version(stages, run, settings, table, builders)
    number, is_served = publish(store, version, table, policy=renewed_policy(stages, run, table, version))
    if not is_served:
        progress.note(f"Version {number} is kept but not served: a rollback or a later fit came meanwhile.")
    return number


def start_run(store: Store, table: Ingested, settings: Settings, cluster: Cluster, progress: Progress) -> Run:
    shape = Shape.of(table.schema, table.contents.count)
    plan = make_plan(shape, settings, *cluster.size)
    require_disk_limit(store, settings, project(shape, settings, plan).disk_peak)
    run = Run(cluster.client(), store, settings.seed, plan, progress)
    require_shared(run.client, store)
    return run


def build_version(
    stages: Stages, run: Run, settings: Settings, table: Ingested, builders: Builders
) -> Version:
    """The one sequence of stages, for a full fit, a re-fit and an agent's fit."""
    contents = table.contents
    schema = table.schema
    if schema.has_embeddings:
        schema = stages.run("encoding", partial(builders.encoding, run, table))
        # Only the encoders can tell how wide a point is.
        size = (run.plan.workers, run.plan.worker_memory)
        run = replace(run, plan=make_plan(Shape.of(schema, contents.count), settings, *size))
    stage = partial(run_keyed, stages, run)
    # No stage depends on the aliases, so naming one costs no new fit.
    cells = stage("cells", PlainCells, builders.cells, contents, replace(schema, aliases={}))
    schema = cells.schema
    geometry = stage(
        "distance",
        Geometry,
        builders.distance,
        settings.only(DistanceSettings),
        contents,
        schema,
        cells.layout,
    )
    nodes = geometry.layouts["weighted"].nodes
    graph = stage("neighbors", Graph, builders.neighbors, settings.neighbors, schema, nodes)
    maps = stage("spectrum", Maps, builders.spectrum, settings.only(MapSettings), nodes, graph)
    fit = Fit(schema, settings, geometry, graph, maps)
    scored = None
    serving = None
    if schema.parts:
        scored = stage("evaluate", Evaluation, builders.evaluate, contents.batches, fit)
        serving = stage("publish", Serving, prepare_serving, fit, scored)
    libraries = {name: metadata.version(name) for name in LIBRARIES}
    return Version(
        **vars(replace(fit, schema=replace(schema, aliases=table.schema.aliases))),
        evaluation=scored,
        serving=serving,
        warnings=table.warnings + (scored.warnings if scored else ()),
        timings=stages.timings,
        libraries=libraries,
    )


def renewed_policy(stages: Stages, run: Run, table: Ingested, version: Version) -> str | None:
    """The folder of a policy like the served one. Without it a new version would repeat what was tried."""
    if not table.state.attachment(table.state.served, POLICY):
        return None
    renew: Callable[[Stages, Run, Fit, State], str | None] = pkgutil.resolve_name(POLICY_RENEWAL)
    return renew(stages, run, version, table.state)

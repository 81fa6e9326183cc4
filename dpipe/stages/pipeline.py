"""The fit, stage by stage. Each stage's output is keyed by its inputs, so a rerun resumes."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from importlib import metadata

from dpipe.cluster.connection import Cluster
from dpipe.cluster.plan import Shape, make_plan, searches_exactly
from dpipe.cluster.run import Run, require_shared
from dpipe.ingest.sources.source import Source
from dpipe.living.ingest import Ingested, ingest
from dpipe.progress import Progress
from dpipe.query.policy import POLICY, policy_stage
from dpipe.settings import Columns, Settings
from dpipe.stages.cells.stage import CELLS_REVISION, PlainCells, build_plain_cells
from dpipe.stages.distance.stage import find_geometry
from dpipe.stages.evaluate.stage import EVALUATE_REVISION, evaluate_rounds
from dpipe.stages.neighbors.halo import import_meanwhile
from dpipe.stages.neighbors.stage import build_graph
from dpipe.stages.options import keep_settings
from dpipe.stages.preview import preview
from dpipe.stages.publish import prepare_serving, publish
from dpipe.stages.spectrum.stage import find_spectrum
from dpipe.stages.staging import Runner, Stages, run_directly
from dpipe.stages.stored_graph import Earlier
from dpipe.version.geometry import Geometry
from dpipe.version.record import Evaluation, Fit, Serving, Version
from dpipe.version.situations import Situations
from dpipe_storage.layout import Graph, Maps
from dpipe_storage.store import Store

LIBRARIES = ("dpipe", "numpy", "numba", "pynndescent", "scikit-learn", "zarr", "distributed")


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
    expected = preview(location, sources, columns, settings, cluster.size)
    if not searches_exactly(expected["experiences"], expected["features"]):
        import_meanwhile(cluster)
    table = stages.run("ingest", lambda: ingest(location, sources, columns, progress))
    keep_settings(store, settings)
    run = start_run(store, table, settings, cluster, progress)
    version = fit_afresh(stages, run, table)
    number, is_served = publish(store, version, table, policy=renewed_policy(stages, run, table, version))
    if not is_served:
        progress.note(f"Version {number} is kept but not served: a rollback or a later fit came meanwhile.")
    return number


def start_run(store: Store, table: Ingested, settings: Settings, cluster: Cluster, progress: Progress) -> Run:
    plan = make_plan(Shape.of(table.schema, table.contents.count), settings, *cluster.size)
    run = Run(cluster.client(), store, settings, plan, progress)
    require_shared(run.client, store)
    return run


def fit_afresh(stages: Stages, run: Run, table: Ingested, earlier: Earlier | None = None) -> Version:
    schema = table.schema
    contents = table.contents
    settings = run.settings
    inputs: object = (CELLS_REVISION, contents, schema, settings.seed, run.plan.shard_rows)
    cells = stages.keyed("cells", inputs, PlainCells, build_plain_cells, run, contents, schema)
    schema = cells.schema
    plain = cells.layout
    inputs = (plain, settings.method, settings.guide, settings.distance)
    geometry = stages.keyed("distance", inputs, Geometry, find_geometry, run, contents, schema, plain)
    nodes = geometry.layouts["weighted"].nodes
    situations = Situations(run.store, schema, nodes)
    graph = stages.keyed("neighbors", (nodes, settings.neighbors), Graph, build_graph, run, situations)
    # A budget changes no result, and how decisions are made changes no map.
    inputs = (
        graph,
        replace(settings, max_products=1, metric="score", guide=True, wavelets=False, whole_actions=None),
        earlier,
    )
    maps = stages.keyed("spectrum", inputs, Maps, partial(find_spectrum, earlier=earlier), run, nodes, graph)
    fitted = Fit(schema, settings, geometry, graph, maps)
    inputs = (maps, geometry.learned.folder, settings.metric, settings.whole_actions, settings.wavelets)
    scored = stages.keyed(
        "evaluate", (EVALUATE_REVISION, inputs), Evaluation, evaluate_rounds, run, contents.batches, fitted
    )
    return finish(stages, run, table, fitted, scored)


def finish(stages: Stages, run: Run, table: Ingested, fit: Fit, scored: Evaluation) -> Version:
    serving = stages.keyed("publish", scored, Serving, prepare_serving, run, fit, scored)
    libraries = {name: metadata.version(name) for name in LIBRARIES}
    return Version(
        **vars(fit),
        evaluation=scored,
        serving=serving,
        warnings=table.warnings + scored.warnings,
        timings=stages.timings,
        libraries=libraries,
    )


def renewed_policy(stages: Stages, run: Run, table: Ingested, version: Version) -> str | None:
    """The folder of a policy like the served one. Without it a new version would repeat what was tried."""
    if not table.state.attachment(table.state.served, POLICY):
        return None
    folder: str | None = policy_stage().renew_policy(stages, run, version, table.state)
    return folder

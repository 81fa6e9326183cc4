"""The stages of a fit in which only actions have come.

The distance, the nodes, the graph and the maps stay. The guide, the rounds and the scores are found afresh.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from dpipe.cluster.run import Run
from dpipe.living.ingest import Ingested
from dpipe.query.roster import ORIGIN
from dpipe.selection.drift import situation_reasons
from dpipe.settings import DistanceSettings, MapSettings, Settings
from dpipe.space.schema import Schema
from dpipe.stages.builders import Builders
from dpipe.stages.cells.blocks import Placement
from dpipe.stages.cells.ordering import extend_order, with_values_in_order
from dpipe.stages.cells.stage import PlainCells, build_cells, relabel_cells
from dpipe.stages.distance.stage import learn
from dpipe.stages.encoding.stage import embed_batches, encode_as_served
from dpipe.stages.evaluate.stage import evaluate_rounds
from dpipe.stages.refitting.gate import brings_only_actions
from dpipe.version.geometry import Geometry, Layout, Placer
from dpipe.version.record import Evaluation, Fit, Version
from dpipe.version.situations import Situations
from dpipe_storage.experiences.contents import Batch, Contents
from dpipe_storage.layout import Graph, Maps, Nodes

# The options that make no difference to a version without an action.
OF_DECISIONS = ("guide", "metric", "wavelets", "whole_actions")


def only_actions_came(run: Run, table: Ingested, served: Version) -> bool:
    state = table.state
    if not table.schema.parts or table.schema.episodes or state.attachment(state.served, ORIGIN):
        return False
    if state.holds_erased(state.served) or any(situation_reasons(served.schema, table.schema)):
        return False
    if table.contents.count == state.fitted(state.served or 0).count:
        embed_batches(run, table.contents, served.schema)
    task = partial(brings_only_actions, run.store, served, table.contents)
    return run.each("comparing situations", task, [state.fitted(state.served or 0)])[0]


def awaits_these_actions(run: Run, settings: Settings, table: Ingested, served: Version) -> bool:
    """Whether a version without an action has the very graph and maps that this full fit asks for."""
    given = {option: getattr(settings, option) for option in OF_DECISIONS}
    has_same_maps = served.lineage is None and replace(served.settings, **given) == settings
    return not served.schema.parts and has_same_maps and only_actions_came(run, table, served)


def relabelling(served: Version) -> Builders:
    return Builders(
        encoding=partial(encode_as_served, served=served.schema),
        cells=partial(_relabel_cells, served=served),
        distance=partial(_relabel_geometry, served=served),
        neighbors=partial(_same_graph, served=served),
        spectrum=partial(_same_maps, served=served),
        evaluate=partial(_evaluate_again, served=served),
    )


def _relabel_cells(
    run: Run, contents: Contents, latest: Schema, folder: str, *, served: Version
) -> PlainCells:
    features = served.schema.with_embeddings_of(latest).features
    schema = with_values_in_order(run, contents, replace(latest, features=features), folder)
    learned = served.geometry.learned
    order = extend_order(run, contents, schema, folder, served.plain_nodes)
    placement = None
    if (learned.power or learned.ranked) and not schema.fixed_folds:
        # The distance was learned from actions, and must not have seen those that are reported on.
        edges = Situations(run.store, schema, served.plain_nodes).index("fold_edges")
        placement = Placement(Placer(run.store, learned), "euclidean", edges)
    layout = served.geometry.layouts["euclidean"]
    return PlainCells(schema, relabel_cells(run, contents, schema, order, folder, placement, layout))


def _relabel_geometry(
    run: Run,
    settings: DistanceSettings,
    contents: Contents,
    schema: Schema,
    plain: Layout,
    folder: str,
    *,
    served: Version,
) -> Geometry:
    situations = Situations(run.store, schema, plain.nodes)
    learned = learn(run, settings, situations, folder, kept=served.geometry.learned)
    placement = Placement(Placer(run.store, learned), "weighted", situations.index("fold_edges"))
    order = plain.nodes.order
    geometry = Geometry(learned, {"euclidean": plain, "weighted": plain})
    if not learned.distance.is_plain:
        earlier = served.geometry.layouts["weighted"]
        geometry.layouts["weighted"] = relabel_cells(
            run, contents, schema, order, f"{folder}/weighted", placement, earlier
        )
    if learned.beta:
        placement = replace(placement, space="guided")
        geometry.layouts["guided"] = build_cells(run, contents, schema, order, f"{folder}/guided", placement)
    return geometry


def _same_graph(
    run: Run, neighbors: int, schema: Schema, nodes: Nodes, folder: str, *, served: Version
) -> Graph:
    return served.graph


def _same_maps(
    run: Run, settings: MapSettings, nodes: Nodes, graph: Graph, folder: str, *, served: Version
) -> Maps:
    return served.maps


def _evaluate_again(
    run: Run, batches: Sequence[Batch], fit: Fit, folder: str, *, served: Version
) -> Evaluation:
    """Racing every map would take half of the time, and with `auto` a map is seldom served."""
    if fit.settings.method != "paper":
        spectra = tuple(each for each in fit.maps.spectra if each.epsilon in served.needed_epsilons)
        fit = replace(fit, maps=replace(fit.maps, spectra=spectra))
    return evaluate_rounds(run, batches, fit, folder)

"""An agent's version: the parent's schema, distance and rounds, with a graph and maps of its own.

Of the parent's five guides it keeps the served one. Its rows are placed by the other four while the parent is
at hand, each by the guide that never saw it, and so lie where they do in the parent. No row is hidden from
the guide that it keeps, so it has no held-out score.
"""

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from dpipe.cluster.connection import Cluster
from dpipe.cluster.run import Run
from dpipe.extensions.agents.shares import AgentShare, Parent
from dpipe.living.adding import roles_of
from dpipe.living.ingest import Ingested
from dpipe.progress import Progress
from dpipe.query.decider import SELDOM_EMPTY
from dpipe.query.roster import NO_SCORE, ORIGIN, Origin
from dpipe.rounds.kinds import Space
from dpipe.space.features.feature import Feature
from dpipe.space.points import Floats, Ints, Points
from dpipe.space.schema import Schema
from dpipe.stages.cells.blocks import Placement
from dpipe.stages.cells.ordering import extend_order
from dpipe.stages.cells.stage import build_cells
from dpipe.stages.distance.guides import write_guide
from dpipe.stages.neighbors.stage import build_graph
from dpipe.stages.pipeline import finish, start_run
from dpipe.stages.publish import publish
from dpipe.stages.spectrum.stage import NoMapError, find_spectrum
from dpipe.stages.staging import Stages, run_directly
from dpipe.version.geometry import Geometry, Layout, Learned, Placer, read_guide
from dpipe.version.overlay import Overlay
from dpipe.version.record import Evaluation, Fit, Version
from dpipe.version.situations import Situations
from dpipe_storage.arrays import write_array
from dpipe_storage.attachments import attach
from dpipe_storage.experiences.contents import Contents
from dpipe_storage.experiences.retired import NOBODY
from dpipe_storage.layout import Graph, Maps, Nodes, Order
from dpipe_storage.log import Add, append
from dpipe_storage.mapped import map_chunk
from dpipe_storage.store import Store


@dataclass(frozen=True)
class Inheritance:
    parent: Parent
    origin: Origin
    team: Store
    actions: Ints  # the whole actions that the parent chooses among
    prior: Floats  # each value's summed outcomes in the parent


@dataclass(frozen=True)
class _AsInParent(Placement):
    """Places an agent's rows by their folds in the parent."""

    team: Store
    folds: str  # as in a Share

    def place(self, points: Points, keys: Floats, rows: range) -> Points:
        learned = self.placer.learned
        folds = map_chunk(self.team, self.folds)[rows.start : rows.stop]
        if guides := learned.guides:  # LATE takes the last
            learned = replace(learned, guides=replace(guides, by_fold=(*guides.by_fold, guides.served)))
        return Placer(self.placer.store, learned).stored(self.space, points, folds)


def fit_agent(inheritance: Inheritance, store: Store, share: AgentShare, cluster: Cluster) -> Version:
    """Publish the first version of a store that has the share's batches."""
    parent = inheritance.parent
    stages = Stages(store.root, run_directly, Progress())
    state = append(store, lambda _: Add(share.batches, parent.state.roles))
    contents = state.contents
    settings = replace(parent.version.settings, materialize=False)
    table = Ingested(state, roles_of(state), _scaled(parent, contents.count), (NO_SCORE,))
    run = start_run(store, table, settings, cluster, stages.progress)
    schema = table.schema

    lay_out = partial(_lay_out, run, inheritance, share, contents, schema)
    plain = stages.keyed("cells", contents, Layout, lay_out, "euclidean")
    geometry = stages.keyed("distance", plain, Geometry, _geometry, store, inheritance, lay_out, plain)
    nodes = geometry.layouts["weighted"].nodes
    graph = stages.keyed("neighbors", nodes, Graph, build_graph, run, Situations(store, schema, nodes))
    maps = stages.keyed("spectrum", graph, Maps, _solve, run, parent, nodes, graph)
    fitted = Fit(schema, settings, geometry, graph, maps)
    evaluation = stages.keyed("evaluate", maps, Evaluation, _evaluation, store, inheritance, fitted)
    version = finish(stages, run, table, fitted, evaluation)
    number, _ = publish(store, version, table)
    attach(store, number, ORIGIN, inheritance.origin, Origin, lambda _: inheritance.origin)
    return version


def _scaled(parent: Parent, rows: int) -> Schema:
    """The counts of empty cells, in proportion: a feature is seldom empty here if it is in the parent."""
    whole = parent.version.nodes.experiences

    def scaled(feature: Feature) -> Feature:
        rounded = math.floor if feature.empty <= SELDOM_EMPTY * whole else math.ceil
        return replace(feature, empty=rounded(feature.empty * rows / whole))

    parts = tuple(replace(part, unknown=part.unknown * rows // whole) for part in parent.schema.parts)
    return replace(parent.schema, features=tuple(map(scaled, parent.schema.features)), parts=parts)


def _lay_out(
    run: Run,
    inheritance: Inheritance,
    share: AgentShare,
    contents: Contents,
    schema: Schema,
    space: Space,
    folder: str,
    order: Order | None = None,
) -> Layout:
    parent = inheritance.parent
    order = order or extend_order(run, contents, schema, folder)
    edges = Situations(parent.store, schema, parent.version.nodes).index("fold_edges")
    placer = Placer(parent.store, parent.version.geometry.learned)
    placement = _AsInParent(placer, space, edges, inheritance.team, share.folds)
    return build_cells(run, contents, schema, order, folder, placement, parent.version.nodes.part_groups)


def _geometry(
    store: Store, inheritance: Inheritance, lay_out: partial[Layout], plain: Layout, folder: str
) -> Geometry:
    theirs = inheritance.parent.version.geometry.layouts
    layouts = {
        space: plain
        if layout == theirs["euclidean"]
        else lay_out(space, f"{folder}/{space}", plain.nodes.order)
        for space, layout in theirs.items()
    }
    # By its own share, an action that fills its region would seem likely anywhere, and a stray one precious.
    prior = np.tile(inheritance.prior / plain.nodes.folds, (plain.nodes.folds, 1))
    write_array(store, key := f"{folder}/prior", prior, ["fold", "value"])
    layouts = {space: replace(own, nodes=replace(own.nodes, prior=key)) for space, own in layouts.items()}
    return Geometry(_copy_learned(store, inheritance.parent, folder), layouts)


def _copy_learned(store: Store, parent: Parent, folder: str) -> Learned:
    learned = parent.version.geometry.learned
    if learned.beta:
        projection = map_chunk(parent.store, f"{learned.folder}/projection")
        write_array(store, f"{folder}/projection", projection, ["value", "direction"])
    if (guides := learned.guides) is None:
        return replace(learned, folder=folder)
    # A late action moves the numbers of the later parts' values.
    columns = Overlay(parent.version.schema, parent.schema, 0, None, NOBODY).columns
    guide = read_guide(parent.store, guides.served)
    served = f"{folder}/guides/served"
    values = np.where(guide.values >= 0, columns[guide.values], guide.values).astype(np.int32)
    write_guide(store, served, replace(guide, values=values))
    # Only a re-fit's gate asks by fold, and of new rows alone, which the served guide has not seen.
    guides = replace(
        guides,
        values=tuple(columns[list(guides.values)].tolist()),
        by_fold=(served,) * len(guides.by_fold),
        served=served,
    )
    return replace(learned, folder=folder, guides=guides)


def _solve(run: Run, parent: Parent, nodes: Nodes, graph: Graph, folder: str) -> Maps:
    """The served ε and the widest, or the share's own grid if none of them suits it."""

    def solve(grid: tuple[float, ...] | None) -> Maps:
        settings = replace(run.settings, epsilons=grid, levels=parent.version.maps.levels)
        return find_spectrum(replace(run, settings=settings), nodes, graph, folder)

    try:
        return solve(parent.version.needed_epsilons)
    except NoMapError:
        run.store.remove(folder)
        return solve(None)


def _evaluation(store: Store, inheritance: Inheritance, fit: Fit, folder: str) -> Evaluation:
    """The parent's choice and calibration, without its scores, and without a round that has no map here."""
    version = inheritance.parent.version
    theirs = version.evaluation
    calibrations = dict(zip(theirs.choice.rounds, theirs.calibrations, strict=True))
    rounds = tuple(filter(fit.supports, calibrations))
    steps = {name: round for name, round in theirs.choice.served_steps.items() if fit.supports(round)}
    write_array(store, f"{folder}/actions", inheritance.actions, ["action", "part"])
    return Evaluation(
        folder,
        replace(theirs.choice, rounds=rounds, steps=steps | {"served": rounds[-1]}),
        tuple(calibrations[round] for round in rounds),
        theirs.whole_actions,
        scores=None,
        familiar=version.familiar_for(fit.nodes),
        warnings=(),
    )

"""An agent's version, which has its parent's schema, distance and rounds, and a graph and maps of its own.

An agent keeps only the served one of its parent's five guides. During the split, each of its rows is placed
by the parent's guide that was trained without that row, so the row lies where it does in the parent. The
served guide was trained on every row, so an agent has no held-out score.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from dpipe.cluster.connection import Cluster
from dpipe.cluster.run import Run
from dpipe.extensions.agents.embeddings import for_agent
from dpipe.extensions.agents.shares import AgentShare, Parent
from dpipe.ingest.schema.roles import roles_of
from dpipe.living.ingest import Ingested
from dpipe.progress import Progress
from dpipe.query.decider import SELDOM_EMPTY
from dpipe.query.roster import NO_SCORE, ORIGIN, Origin
from dpipe.rounds.kinds import Space
from dpipe.settings import DistanceSettings, MapSettings
from dpipe.space.features.feature import Feature
from dpipe.space.points import Floats, Ints, Points
from dpipe.space.schema import Schema
from dpipe.stages.builders import Builders
from dpipe.stages.cells.blocks import Placement
from dpipe.stages.cells.ordering import extend_order
from dpipe.stages.cells.stage import PlainCells, build_cells
from dpipe.stages.distance.guides import write_guide
from dpipe.stages.pipeline import build_version, start_run
from dpipe.stages.publish import publish
from dpipe.stages.spectrum.stage import NoMapError, find_spectrum
from dpipe.stages.staging import Stages, run_directly
from dpipe.version.geometry import Geometry, Layout, Learned, Placer, read_guide
from dpipe.version.overlays.overlay import Overlay
from dpipe.version.record import Evaluation, Fit, Version
from dpipe.version.situations import Situations
from dpipe_storage.arrays import write_array
from dpipe_storage.attachments import attach
from dpipe_storage.events import Add
from dpipe_storage.experiences.contents import Batch, Contents
from dpipe_storage.experiences.retired import NOBODY
from dpipe_storage.layout import Graph, Maps, Nodes, Order
from dpipe_storage.log import append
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
    folds: str  # the key of `AgentShare.folds`

    def place(self, points: Points, keys: Floats, rows: range) -> Points:
        learned = self.placer.learned
        folds = map_chunk(self.team, self.folds)[rows.start : rows.stop]
        if guides := learned.guides:  # the fold LATE indexes the last guide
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
    own = _AgentStages(inheritance, share)
    builders = Builders(own.encoding, own.cells, own.distance, spectrum=own.spectrum, evaluate=own.evaluate)
    version = build_version(stages, run, settings, table, builders)
    number, _ = publish(store, version, table)
    attach(store, number, ORIGIN, inheritance.origin, Origin, lambda _: inheritance.origin)
    return version


def _scaled(parent: Parent, rows: int) -> Schema:
    """Scale the schema's counts of empty cells to `rows`, so that the same features are seldom empty."""
    whole = parent.version.nodes.experiences

    def scaled(feature: Feature) -> Feature:
        rounded = math.floor if feature.empty <= SELDOM_EMPTY * whole else math.ceil
        return replace(feature, empty=rounded(feature.empty * rows / whole))

    parts = tuple(replace(part, unknown=part.unknown * rows // whole) for part in parent.schema.parts)
    return replace(parent.schema, features=tuple(map(scaled, parent.schema.features)), parts=parts)


@dataclass(frozen=True)
class _AgentStages:
    """The stages that differ for an agent. Its store is new, so their cache keys can omit the parent."""

    inheritance: Inheritance
    share: AgentShare

    def encoding(self, run: Run, table: Ingested) -> Schema:
        return for_agent(run, self.inheritance.parent, self.inheritance.team, self.share, table.schema)

    def cells(self, run: Run, contents: Contents, schema: Schema, folder: str) -> PlainCells:
        return PlainCells(schema, self._lay_out(run, contents, schema, "euclidean", None, folder))

    def distance(
        self, run: Run, _: DistanceSettings, contents: Contents, schema: Schema, plain: Layout, folder: str
    ) -> Geometry:
        parent = self.inheritance.parent
        theirs = parent.version.geometry.layouts
        layouts = {
            space: plain
            if layout == theirs["euclidean"]
            else self._lay_out(run, contents, schema, space, plain.nodes.order, f"{folder}/{space}")
            for space, layout in theirs.items()
        }
        # The agent's own frequencies would overrate the actions that are common in its region.
        prior = np.tile(self.inheritance.prior / plain.nodes.folds, (plain.nodes.folds, 1))
        write_array(run.store, key := f"{folder}/prior", prior, ["fold", "value"])
        layouts = {space: replace(own, nodes=replace(own.nodes, prior=key)) for space, own in layouts.items()}
        return Geometry(_copy_learned(run.store, parent, folder), layouts)

    def spectrum(self, run: Run, settings: MapSettings, nodes: Nodes, graph: Graph, folder: str) -> Maps:
        """Solve for the parent's served and widest ε, or for a new grid if neither gives a map."""

        def solve(grid: tuple[float, ...] | None) -> Maps:
            levels = self.inheritance.parent.version.maps.levels
            return find_spectrum(run, replace(settings, epsilons=grid, levels=levels), nodes, graph, folder)

        try:
            return solve(self.inheritance.parent.version.needed_epsilons)
        except NoMapError:
            run.store.remove(folder)
            return solve(None)

    def evaluate(self, run: Run, _: Sequence[Batch], fit: Fit, folder: str) -> Evaluation:
        """Copy the parent's choice and calibration, but not its scores or a round with no map here."""
        version = self.inheritance.parent.version
        theirs = version.evaluated_for(fit.nodes)
        calibrations = dict(zip(theirs.choice.rounds, theirs.calibrations, strict=True))
        rounds = tuple(filter(fit.supports, calibrations))
        steps = {name: round for name, round in theirs.choice.served_steps.items() if fit.supports(round)}
        write_array(run.store, f"{folder}/actions", self.inheritance.actions, ["action", "part"])
        return Evaluation(
            folder,
            replace(theirs.choice, rounds=rounds, steps=steps | {"served": rounds[-1]}),
            tuple(calibrations[round] for round in rounds),
            theirs.whole_actions,
            scores=None,
            familiar=theirs.familiar,
            warnings=(),
            distances=theirs.distances,
        )

    def _lay_out(
        self, run: Run, contents: Contents, schema: Schema, space: Space, order: Order | None, folder: str
    ) -> Layout:
        parent = self.inheritance.parent
        order = order or extend_order(run, contents, schema, folder)
        edges = Situations(parent.store, schema, parent.version.nodes).index("fold_edges")
        placer = Placer(parent.store, parent.version.geometry.learned)
        placement = _AsInParent(placer, space, edges, self.inheritance.team, self.share.folds)
        return build_cells(run, contents, schema, order, folder, placement, parent.version.nodes.part_groups)


def _copy_learned(store: Store, parent: Parent, folder: str) -> Learned:
    learned = parent.version.geometry.learned
    if learned.beta:
        projection = map_chunk(parent.store, f"{learned.folder}/projection")
        write_array(store, f"{folder}/projection", projection, ["value", "direction"])
    if (guides := learned.guides) is None:
        return replace(learned, folder=folder)
    # A value that was added after the fit shifts the numbers of the later parts' values.
    columns = Overlay(parent.version.schema, parent.schema, 0, None, NOBODY).columns
    guide = read_guide(parent.store, guides.served)
    served = f"{folder}/guides/served"
    values = np.where(guide.values >= 0, columns[guide.values], guide.values).astype(np.int32)
    write_guide(store, served, replace(guide, values=values))
    # Only a re-fit's gate uses the folds' guides, and only on new rows, which the served guide never saw.
    guides = replace(
        guides,
        values=tuple(columns[list(guides.values)].tolist()),
        by_fold=(served,) * len(guides.by_fold),
        served=served,
    )
    return replace(learned, folder=folder, guides=guides)

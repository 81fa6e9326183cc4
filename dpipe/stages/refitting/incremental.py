"""The stages of an incremental re-fit. The served scales, distance, guide, folds and rounds stay."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from dpipe.cluster.run import Run
from dpipe.ingest.schema.extend import with_words
from dpipe.settings import DistanceSettings, MapSettings
from dpipe.space.schema import Schema
from dpipe.stages.builders import Builders
from dpipe.stages.cells.stage import PlainCells
from dpipe.stages.distance.stage import grow_geometry, grow_layout
from dpipe.stages.encoding.stage import encode_as_served
from dpipe.stages.evaluate.stage import score_again
from dpipe.stages.neighbors.insertion import grow_graph
from dpipe.stages.spectrum.stage import NoMapError, find_spectrum
from dpipe.stages.stored_graph import Earlier
from dpipe.version.geometry import Geometry, Layout
from dpipe.version.record import Evaluation, Fit, Version
from dpipe.version.situations import Situations
from dpipe_storage.experiences.contents import Batch, Contents
from dpipe_storage.layout import Graph, Maps, Nodes


def inserting_into(served: Version) -> Builders:
    return Builders(
        encoding=partial(encode_as_served, served=served.schema),
        cells=partial(_grow_cells, served=served),
        distance=partial(_grow_geometry, served=served),
        neighbors=partial(_grow_graph, served=served),
        spectrum=partial(_solve_again, served=served),
        evaluate=partial(_score_again, served=served),
    )


def _grow_cells(run: Run, contents: Contents, latest: Schema, folder: str, *, served: Version) -> PlainCells:
    pairs = zip(served.schema.with_embeddings_of(latest).features, latest.features, strict=True)
    features = tuple(with_words(old, new.words) if old.is_coded else old for old, new in pairs)
    schema = replace(served.schema, features=features)
    return PlainCells(schema, grow_layout(run, contents, schema, served.geometry, "euclidean", folder))


def _grow_geometry(
    run: Run,
    _: DistanceSettings,
    contents: Contents,
    schema: Schema,
    plain: Layout,
    folder: str,
    *,
    served: Version,
) -> Geometry:
    return grow_geometry(run, contents, schema, served.geometry, plain, folder)


def _grow_graph(
    run: Run, neighbors: int, schema: Schema, nodes: Nodes, folder: str, *, served: Version
) -> Graph:
    return grow_graph(
        run, neighbors, Situations(run.store, schema, nodes), served.nodes, served.graph, folder
    )


def _solve_again(
    run: Run, settings: MapSettings, nodes: Nodes, graph: Graph, folder: str, *, served: Version
) -> Maps:
    """Only the served rounds' ε and the widest, starting from the served eigenvectors."""
    settings = replace(settings, epsilons=served.needed_epsilons, levels=served.maps.levels)
    earlier = Earlier(served.nodes, served.maps, warm=True)
    return find_spectrum(run, settings, nodes, graph, folder, earlier=earlier)


def _score_again(run: Run, _: Sequence[Batch], fit: Fit, folder: str, *, served: Version) -> Evaluation:
    if not all(map(fit.supports, served.rounds)):
        raise NoMapError("The served rounds have no usable map with the new rows.")
    return score_again(run, fit, served, folder)

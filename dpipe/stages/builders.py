"""The functions that build a fit's stages. A re-fit and an agent's fit put their own in some places."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from dpipe.cluster.run import Run
from dpipe.living.ingest import Ingested
from dpipe.settings import DistanceSettings, MapSettings
from dpipe.space.schema import Schema
from dpipe.stages.cells.stage import PlainCells, build_plain_cells
from dpipe.stages.distance.stage import find_geometry
from dpipe.stages.encoding.stage import encode_afresh
from dpipe.stages.evaluate.stage import evaluate_rounds
from dpipe.stages.neighbors.stage import build_graph
from dpipe.stages.spectrum.stage import find_spectrum
from dpipe.version.geometry import Geometry, Layout
from dpipe.version.record import Evaluation, Fit
from dpipe_storage.experiences.contents import Batch, Contents
from dpipe_storage.layout import Graph, Maps, Nodes


@dataclass(frozen=True)
class Builders:
    """What builds each stage's output. The defaults fit afresh."""

    encoding: Callable[[Run, Ingested], Schema] = encode_afresh
    cells: Callable[[Run, Contents, Schema, str], PlainCells] = build_plain_cells
    distance: Callable[[Run, DistanceSettings, Contents, Schema, Layout, str], Geometry] = find_geometry
    neighbors: Callable[[Run, int, Schema, Nodes, str], Graph] = build_graph
    spectrum: Callable[[Run, MapSettings, Nodes, Graph, str], Maps] = find_spectrum
    evaluate: Callable[[Run, Sequence[Batch], Fit, str], Evaluation] = evaluate_rounds

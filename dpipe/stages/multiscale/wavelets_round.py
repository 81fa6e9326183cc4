"""The `wavelet` round's field: read at held-out situations, or written out to be served."""

from collections.abc import Mapping, Sequence
from functools import partial
from importlib import metadata

import numpy as np

from dpipe.multiscale.wavelets.regression import Coordinates
from dpipe.query.situations import Situations
from dpipe.query.version import Fit
from dpipe.rounds.footing import Footing, mean_over
from dpipe.rounds.prior import ALL_FOLDS
from dpipe.rounds.round import WAVELET_COUNTS, Round
from dpipe.rounds.votes import Values
from dpipe.selection.split import visible_folds
from dpipe.space.points import Floats
from dpipe.stages.fields import action_counts
from dpipe.stages.multiscale.wavelets import CELLS, PRECISION, dense_limit, grow_tree
from dpipe.stages.multiscale.wavelets_stored import StoredTree, read_tree
from dpipe.stages.run import Run
from storage.arrays import create_array, read_array, write_array, write_chunk
from storage.outputs import output_of
from storage.store import Store, fresh_name

CHUNK_ROWS = 16_384


def read_wavelet_fields(
    run: Run, fit: Fit, rounds: Sequence[Round], footings: Mapping[int, Footing]
) -> dict[Round, dict[int, Floats]]:
    """Each round's field at each fold's questions, with that fold's actions hidden. They share their ε."""
    if not rounds:
        return {}
    basis = _basis(run, fit, rounds[0].epsilon)
    vertex, read = basis[0].vertices.of_nodes(run.store), {round: dict[int, Floats]() for round in rounds}
    for fold, footing in footings.items():
        fields = _fields(run, fit, basis, rounds, int(visible_folds(np.array(fold))))
        rows = vertex.take(footing.nodes.ravel())
        for round, field in zip(rounds, fields, strict=True):
            read[round][fold] = mean_over(footing.walk_step(round.bandwidth), field[rows])
    return read


def write_wavelet_field(run: Run, fit: Fit, round: Round, folder: str) -> tuple[str, ...]:
    basis, key, nodes = _basis(run, fit, round.epsilon), f"{folder}/field=0", fit.nodes.count
    (field,) = _fields(run, fit, basis, [round], ALL_FOLDS)
    shape = (nodes, field.shape[1])
    create_array(run.store, key, shape, np.float32, ["node", "value"], chunk_rows=CHUNK_ROWS)
    task = partial(_write_rows, run.store, key, basis[0], field)
    run.each("spreading all actions", task, range(0, nodes, CHUNK_ROWS))
    return (key,)


def _basis(run: Run, fit: Fit, epsilon: float) -> tuple[StoredTree, str]:
    """A tree and the folder of its coordinates. They are built once in a fit, and no version needs them."""
    cells = min(CELLS, dense_limit(run.plan))

    def build(folder: str) -> tuple[StoredTree, str]:
        stored = grow_tree(run, fit, epsilon, PRECISION, cells, folder)
        task = partial(_write_coordinates, run.store, folder)
        return stored, run.each("extending wavelets", task, [stored])[0]

    inputs = (metadata.version("dpipe"), fit.maps, epsilon, cells)
    return output_of(run.store, "basis", inputs, tuple[StoredTree, str], build)


def _write_coordinates(store: Store, folder: str, stored: StoredTree) -> str:
    degrees, folder = read_array(store, f"{stored.folder}/degrees"), fresh_name(f"{folder}/coordinates")
    coordinates = Coordinates.of(read_tree(store, stored), degrees, max(WAVELET_COUNTS))
    write_array(store, f"{folder}/values", coordinates.values, ["vertex", "function"])
    write_array(store, f"{folder}/roughness", coordinates.roughness, ["function"])
    return folder


def _fields(
    run: Run, fit: Fit, basis: tuple[StoredTree, str], rounds: Sequence[Round], visible: int
) -> Floats:
    """Round × vertex × value."""
    stored, folder = basis
    count = partial(_count, Situations(run.store, fit.schema, fit.nodes), stored, visible)
    counts = np.sum(run.each("counting actions", count, range(len(fit.nodes.shards))), axis=0)
    task = partial(_regress, run.store, folder, Values.of(fit.schema), [round.functions for round in rounds])
    return run.each("regressing on wavelets", task, [counts])[0]


def _count(situations: Situations, stored: StoredTree, visible: int, shard: int) -> Floats:
    own = action_counts(situations, visible, *situations.offsets[shard : shard + 2])
    counts = np.zeros((stored.vertices.count, own.shape[1]))
    np.add.at(counts, stored.vertices.of_nodes(situations.store).chunk(shard), own)
    return counts


def _regress(store: Store, folder: str, values: Values, sizes: Sequence[int], counts: Floats) -> Floats:
    coordinates = Coordinates(*(read_array(store, f"{folder}/{name}") for name in ("values", "roughness")))
    return coordinates.regress(counts.astype(np.float64), values, sizes).astype(np.float32)


def _write_rows(store: Store, key: str, stored: StoredTree, field: Floats, start: int) -> None:
    vertex = stored.vertices.of_nodes(store)
    rows = vertex.between(start, min(start + CHUNK_ROWS, len(vertex)))
    write_chunk(store, key, start // CHUNK_ROWS, field[rows])

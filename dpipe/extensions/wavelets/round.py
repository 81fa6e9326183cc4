"""The `wavelet` round's predictions, which are read at held-out situations or written out to be served."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from dpipe.cluster.run import Run
from dpipe.extensions.wavelets.basis import WaveletBasis, coarse_tree, coarsest_functions
from dpipe.extensions.wavelets.stored import Vertices
from dpipe.rounds.kinds import WAVELET_COUNTS
from dpipe.rounds.new_edges import NewEdges, mean_over
from dpipe.rounds.prior import ALL_FOLDS
from dpipe.rounds.round import Round
from dpipe.rounds.votes import Values
from dpipe.selection.split import visible_folds
from dpipe.space.points import Floats
from dpipe.stages.fields import action_counts
from dpipe.version.record import Fit
from dpipe.version.situations import Situations
from dpipe_storage.arrays import create_array, write_chunk
from dpipe_storage.store import Store

CHUNK_ROWS = 16_384


def read_fields(
    run: Run, fit: Fit, rounds: Sequence[Round], edge_batches: Mapping[int, NewEdges]
) -> dict[Round, dict[int, Floats]]:
    """Predict each fold's situations with its actions hidden, for each round. The rounds share one ε."""
    basis = _basis(run, fit, rounds[0].epsilon)
    vertex = basis.vertices.of_nodes(run.store)
    read = {round: dict[int, Floats]() for round in rounds}
    for fold, new_edges in edge_batches.items():
        fields = _fields(run, fit, basis, rounds, int(visible_folds(np.array(fold))))
        rows = vertex.take(new_edges.nodes.ravel())
        for round, field in zip(rounds, fields, strict=True):
            read[round][fold] = mean_over(new_edges.walk_step(round.bandwidth), field[rows])
    return read


def write_field(run: Run, fit: Fit, round: Round, folder: str) -> tuple[str, ...]:
    basis = _basis(run, fit, round.epsilon)
    key = f"{folder}/field=0"
    nodes = fit.nodes.count
    (field,) = _fields(run, fit, basis, [round], ALL_FOLDS)
    shape = (nodes, field.shape[1])
    create_array(run.store, key, shape, np.float32, ["node", "value"], chunk_rows=CHUNK_ROWS)
    task = partial(_write_rows, run.store, key, basis.vertices, field)
    run.each("spreading all actions", task, range(0, nodes, CHUNK_ROWS))
    return (key,)


def _basis(run: Run, fit: Fit, epsilon: float) -> WaveletBasis:
    return coarsest_functions(run, coarse_tree(run, fit, epsilon), max(WAVELET_COUNTS))


def _fields(run: Run, fit: Fit, basis: WaveletBasis, rounds: Sequence[Round], visible: int) -> Floats:
    """Regress the visible folds' actions on the basis, and return the shares as round × vertex × value."""
    count = partial(_count, Situations(run.store, fit.schema, fit.nodes), basis.vertices, visible)
    counts = np.sum(run.each("counting actions", count, range(len(fit.nodes.shards))), axis=0)
    task = partial(_regress, run.store, basis, Values.of(fit.schema), [round.functions for round in rounds])
    return run.each("regressing on wavelets", task, [counts])[0]


def _count(situations: Situations, vertices: Vertices, visible: int, shard: int) -> Floats:
    own = action_counts(situations, visible, *situations.offsets[shard : shard + 2])
    counts = np.zeros((vertices.count, own.shape[1]))
    np.add.at(counts, vertices.of_nodes(situations.store).chunk(shard), own)
    return counts


def _regress(
    store: Store, basis: WaveletBasis, values: Values, sizes: Sequence[int], counts: Floats
) -> Floats:
    return basis.coordinates(store).regress(counts.astype(np.float64), values, sizes).astype(np.float32)


def _write_rows(store: Store, key: str, vertices: Vertices, field: Floats, start: int) -> None:
    vertex = vertices.of_nodes(store)
    rows = vertex.between(start, min(start + CHUNK_ROWS, len(vertex)))
    write_chunk(store, key, start // CHUNK_ROWS, field[rows])

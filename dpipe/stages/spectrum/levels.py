"""Storing each level of each ε: its scale γ^t and, on request, the coordinates Ψ_t themselves."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from dpipe.cluster.run import Run
from dpipe.spectral.memory import CHUNK_ENTRIES
from dpipe_storage.arrays import create_array, create_group, write_array, write_chunk
from dpipe_storage.experiences.retired import read_retired
from dpipe_storage.layout import Eigenpairs, Nodes
from dpipe_storage.mapped import Rows
from dpipe_storage.store import Store


def write_levels(
    run: Run, nodes: Nodes, spectra: Sequence[Eigenpairs], levels: Sequence[int], materialize: bool
) -> None:
    run.each("levels", partial(_create_groups, run.store, nodes, levels, materialize), spectra)
    if materialize:
        chunks = [(pairs, start) for pairs in spectra for start in range(0, nodes.experiences, _rows(pairs))]
        run.each("coordinates", partial(_write_coordinates, run.store, nodes, levels), chunks)


def _rows(pairs: Eigenpairs) -> int:
    return CHUNK_ENTRIES // len(pairs.eigenvalues)


def _create_groups(
    store: Store, nodes: Nodes, levels: Sequence[int], materialize: bool, pairs: Eigenpairs
) -> None:
    for level in levels:
        folder = f"{pairs.folder}/level={level}"
        # This task may have run before, on a worker that stopped.
        store.remove(folder)
        create_group(store, folder, {"epsilon": pairs.epsilon, "level": level})
        write_array(store, f"{folder}/scale", np.power(pairs.eigenvalues, level), ["coordinate"])
        if materialize:
            # In float32, γ^t would underflow at the higher levels.
            shape = (nodes.experiences, len(pairs.eigenvalues))
            names = ["experience", "coordinate"]
            create_array(store, f"{folder}/coordinates", shape, np.float64, names, chunk_rows=_rows(pairs))


def _write_coordinates(
    store: Store, nodes: Nodes, levels: Sequence[int], chunk: tuple[Eigenpairs, int]
) -> None:
    pairs, start = chunk
    places = np.arange(start, min(start + _rows(pairs), nodes.experiences))
    at = nodes.of_experiences(store).take(read_retired(store, nodes.retirements).at_place(places))
    psi = Rows.of_array(store, f"{pairs.folder}/psi").take(at)
    for level in levels:
        coordinates = psi * np.power(pairs.eigenvalues, level)
        write_chunk(store, f"{pairs.folder}/level={level}/coordinates", start // _rows(pairs), coordinates)

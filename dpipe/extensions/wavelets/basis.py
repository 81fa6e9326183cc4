"""The coarsest functions of a tree, as a basis for actions' shares or for values."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from dpipe.cluster.run import Run
from dpipe.extensions.subject import REVISION
from dpipe.extensions.wavelets.growing import CELLS, build_stored_tree, dense_limit
from dpipe.extensions.wavelets.options import WaveletOptions
from dpipe.extensions.wavelets.regression import CoarseFunctions
from dpipe.extensions.wavelets.stored import StoredTree, Vertices, read_tree
from dpipe.space.points import Floats, Ints
from dpipe.version.record import Fit
from dpipe_storage.arrays import read_array, write_array
from dpipe_storage.mapped import map_chunk
from dpipe_storage.outputs import output_of
from dpipe_storage.store import Store, fresh_name


@dataclass(frozen=True)
class WaveletBasis:
    vertices: Vertices
    folder: str  # of the arrays of `CoarseFunctions`
    size: int

    @property
    def gains(self) -> Floats:
        return np.ones(self.size)

    def coordinates(self, store: Store) -> CoarseFunctions:
        return CoarseFunctions(
            *(map_chunk(store, f"{self.folder}/{name}") for name in ("values", "roughness"))
        )

    def at(self, store: Store, nodes: Ints) -> Floats:
        return np.asarray(
            self.coordinates(store).values[self.vertices.of_nodes(store).take(nodes), : self.size]
        )

    def first(self, size: int) -> "WaveletBasis":
        return replace(self, size=size)


def coarse_tree(run: Run, fit: Fit, epsilon: float, cells: int = CELLS) -> StoredTree:
    """Return a tree on at most this many cells. It is cached, and is not attached to a version."""
    options = WaveletOptions(epsilon=epsilon, cells=min(cells, CELLS, dense_limit(run.plan)))
    inputs = (REVISION, fit.maps.folder, options)
    return output_of(run.store, "tree", inputs, StoredTree, partial(build_stored_tree, run, fit, options))


def coarsest_functions(run: Run, tree: StoredTree, size: int) -> WaveletBasis:
    """Return the tree's `size` coarsest functions, or all of them if it has fewer."""

    def build(folder: str) -> WaveletBasis:
        return run.each("extending wavelets", partial(_write_functions, run.store, tree, size), [folder])[0]

    return output_of(run.store, "functions", (REVISION, tree, size), WaveletBasis, build)


def _write_functions(store: Store, tree: StoredTree, size: int, folder: str) -> WaveletBasis:
    degrees = read_array(store, f"{tree.folder}/degrees")
    folder = fresh_name(f"{folder}/functions")
    coordinates = CoarseFunctions.of(read_tree(store, tree), degrees, size)
    write_array(store, f"{folder}/values", coordinates.values, ["vertex", "function"])
    write_array(store, f"{folder}/roughness", coordinates.roughness, ["function"])
    return WaveletBasis(tree.vertices, folder, len(coordinates.roughness))

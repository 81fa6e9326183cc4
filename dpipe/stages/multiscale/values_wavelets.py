"""The coarsest functions of a wavelet tree, as a basis for values."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from dpipe.errors import InputError
from dpipe.multiscale.wavelets.regression import Coordinates
from dpipe.space.points import Floats, Ints
from dpipe.stages.multiscale.wavelets import CELLS, dense_limit
from dpipe.stages.multiscale.wavelets_graph import Vertices
from dpipe.stages.multiscale.wavelets_stored import StoredTree, read_tree
from dpipe.stages.run import Run
from storage.arrays import read_array, write_array
from storage.mapped import map_chunk
from storage.store import Store, fresh_name

LEAST_CELLS, CELLS_PER_FUNCTION = 512, 32


@dataclass(frozen=True)
class Wavelets:
    vertices: Vertices
    array: str  # vertex × function
    size: int

    @property
    def gains(self) -> Floats:
        return np.ones(self.size)

    def at(self, store: Store, nodes: Ints) -> Floats:
        functions: Floats = map_chunk(store, self.array)[self.vertices.of_nodes(store).take(nodes)]
        return functions


def cells_for(run: Run, size: int) -> int:
    """Of the tree that is built for a version with none attached. Its cost is their cube."""
    return min(max(LEAST_CELLS, CELLS_PER_FUNCTION * size), CELLS, dense_limit(run.plan))


def coarsest_functions(run: Run, tree: StoredTree, size: int, folder: str) -> Wavelets:
    if size > tree.vertices.count:
        raise InputError(
            f"--size is {size}, and the wavelet tree has {tree.vertices.count:,} functions. Give fewer."
        )
    [array] = run.each("extending wavelets", partial(_write_functions, run.store, tree, size), [folder])
    return Wavelets(tree.vertices, array, size)


def _write_functions(store: Store, tree: StoredTree, size: int, folder: str) -> str:
    degrees, key = read_array(store, f"{tree.folder}/degrees"), fresh_name(f"{folder}/functions")
    functions = Coordinates.of(read_tree(store, tree), degrees, size).values
    write_array(store, key, functions, ["vertex", "function"])
    return key

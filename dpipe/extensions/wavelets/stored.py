"""A tree in the store: its record, and its levels as CSR arrays. docs/reference/store.md lists them."""

from dataclasses import dataclass
from functools import partial

from scipy import sparse

from dpipe.extensions.results import TreeResult
from dpipe.extensions.wavelets.tree import Level, Tree
from dpipe_storage.arrays import read_array, write_array
from dpipe_storage.layout import Shards
from dpipe_storage.mapped import Rows
from dpipe_storage.store import Store

KIND = "wavelets"
CHUNK_ENTRIES = 1 << 22
MATRICES = ("scaling", "wavelets", "power")
CENTERS = ("centers", "wavelet_centers")
CSR_DIMENSIONS = {"data": "entry", "indices": "entry", "indptr": "row_edge"}


@dataclass(frozen=True)
class Vertices:
    """The vertex of each node, which each shard stores in its array `vertex`."""

    shards: Shards
    count: int

    def of_nodes(self, store: Store) -> Rows:
        return self.shards.rows(store, "vertex")


@dataclass(frozen=True)
class StoredTree:
    folder: str  # of `degrees` and the levels
    epsilon: float
    precision: float
    vertices: Vertices
    coarsened: str | None  # why, if the vertices are cells
    sizes: tuple[int, ...]  # each level's scaling functions
    entries: tuple[int, ...]  # in each level's power


def describe_tree(number: int, stored: StoredTree) -> TreeResult:
    """Return what `dpipe wavelets --json` prints, apart from the timings."""
    sizes = stored.sizes
    levels = zip((sizes[0], *sizes), sizes, stored.entries, strict=False)
    return {
        "version": number,
        "epsilon": stored.epsilon,
        "precision": stored.precision,
        "graph": "coarsened" if stored.coarsened else "direct",
        "reason": stored.coarsened,
        "nodes": stored.vertices.shards.offsets[-1],
        "vertices": stored.vertices.count,
        "folder": stored.folder,
        "levels": [
            {"steps": 2**level, "scaling_functions": size, "wavelets": before - size, "entries": entries}
            for level, (before, size, entries) in enumerate(levels)
        ],
    }


def write_tree(store: Store, folder: str, tree: Tree) -> None:
    for number, level in enumerate(tree.levels):
        for name in CENTERS:
            write_array(store, f"{folder}/level={number}/{name}", getattr(level, name), ["function"])
        for name in MATRICES:
            for part, dimension in CSR_DIMENSIONS.items():
                key = f"{folder}/level={number}/{name}/{part}"
                values = getattr(getattr(level, name), part)
                write_array(store, key, values, [dimension], chunk_rows=CHUNK_ENTRIES, compress=True)


def read_tree(store: Store, stored: StoredTree) -> Tree:
    def level(number: int, before: int, size: int) -> Level:
        key = f"{stored.folder}/level={number}"
        return Level(
            _read_matrix(store, f"{key}/scaling", (before, size)),
            _read_matrix(store, f"{key}/wavelets", (before, before - size)),
            partial(_read_matrix, store, f"{key}/power", (size, size)),
            *(read_array(store, f"{key}/{name}") for name in CENTERS),
        )

    sizes = stored.sizes
    return Tree(tuple(map(level, range(len(sizes)), (sizes[0], *sizes), sizes)), stored.precision)


def _read_matrix(store: Store, key: str, shape: tuple[int, int]) -> sparse.csr_array:
    return sparse.csr_array(tuple(read_array(store, f"{key}/{part}") for part in CSR_DIMENSIONS), shape=shape)

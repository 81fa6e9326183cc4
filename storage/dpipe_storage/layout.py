"""What the stages leave in a store: a record for each, which names its arrays.

A node is a distinct situation. Nodes are numbered shard by shard, and within a shard cell by cell.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from dpipe_storage.experiences.contents import Retirement
from dpipe_storage.mapped import Lists, Rows
from dpipe_storage.store import Store


@dataclass(frozen=True)
class Shards:
    """A folder of arrays for each shard; shard s holds the nodes from offsets[s] up to offsets[s + 1]."""

    folders: tuple[str, ...]
    offsets: tuple[int, ...]

    def __len__(self) -> int:
        return len(self.folders)

    def rows(self, store: Store, name: str, *, keep: bool = False) -> Rows:
        return Rows.of_shards(store, self.folders, name, self.offsets, keep=keep)

    def lists(self, store: Store, starts: str, values: str, *, keep: bool = False) -> Lists:
        return Lists(self.rows(store, starts, keep=keep), self.rows(store, values, keep=keep))


@dataclass(frozen=True)
class Order:
    """Each experience's order key, by which folds and samples are drawn and ties are settled."""

    # The array of the keys. Without one, as in format 1, an experience's number is its key.
    keys: str | None = None
    labelled: int = 0  # of the experiences that have been given a key, those with a known part

    def between(self, store: Store, start: int, stop: int) -> NDArray[np.int32]:
        if self.keys is None:
            return np.arange(start, stop, dtype=np.int32)
        return Rows.of_array(store, self.keys).between(start, stop)


@dataclass(frozen=True)
class Nodes:
    """The distinct situations, and the experiences at each. docs/reference/store.md lists the arrays."""

    folder: str
    shards: Shards
    experiences: int  # without the retired
    labelled: tuple[int, ...]  # for each fold, its experiences with a known part
    electorates: tuple[tuple[int, ...], ...]  # the format's name for `part_groups`
    word_costs: tuple[float, ...] | None
    retirements: tuple[Retirement, ...] = ()
    # For a share of a larger base: the array that stands in for its own `action_weights`.
    prior: str | None = None
    order: Order = Order()

    @property
    def part_groups(self) -> tuple[tuple[int, ...], ...]:
        """Groups of parts that are known in the same experiences, and so share their voters."""
        return self.electorates

    @property
    def folds(self) -> int:
        return len(self.labelled)

    @property
    def count(self) -> int:
        return self.shards.offsets[-1]

    @property
    def keys_name(self) -> str:
        """The array in each shard that has the order key of each node's first experience."""
        return "first" if self.order.keys is None else "node_keys"

    def part_group_of(self, part: int) -> int:
        return next(index for index, parts in enumerate(self.part_groups) if part in parts)

    def of_experiences(self, store: Store, *, keep: bool = False) -> Rows:
        """The node of each experience, by its number; −1 for a retired one."""
        return Rows.of_array(store, f"{self.folder}/node", keep=keep)

    def of_standing(self, store: Store) -> NDArray[np.int32]:
        """The node of each experience that is not retired: of each row of a map."""
        rows = self.of_experiences(store)
        nodes: NDArray[np.int32] = rows.between(0, len(rows))
        return nodes[nodes >= 0]


@dataclass(frozen=True)
class Graph:
    """The symmetric neighbour graph, without self-loops, as CSR rows in each shard.

    `starts` (int64) cuts `neighbors` (int32 nodes, ascending in each row) and `squared_distances`
    (float32). `radius` is each node's squared distance to the last of its own nearest neighbours.
    """

    shards: Shards
    neighbors: int
    edges: int  # stored entries, so each pair counts twice
    exact: bool
    recall: float
    # The 90th percentile of the distance to the last neighbour, and the median distance to the first.
    reach: float
    spacing: float


@dataclass(frozen=True)
class Eigenpairs:
    """One ε's non-trivial eigenpairs, largest first.

    Its folder is a Zarr group: `eigenvalues`, `psi` (node × coordinate, float32), `component`
    (a label for each node, int32), `mass` if α is not 0, and a group for each level.
    """

    epsilon: float
    folder: str
    eigenvalues: tuple[float, ...]
    residual: float  # the largest ‖Tv − γv‖
    products: int
    components: int
    # For each component that has a map, its first coordinate. Other components decide at level O.
    leading: dict[int, int]
    # Pairs left out because the number asked for cut a cluster of equal eigenvalues.
    dropped: int


@dataclass(frozen=True)
class Skipped:
    epsilon: float
    reason: str


@dataclass(frozen=True)
class Maps:
    """The Zarr group `maps`, which holds `epsilon=…/level=…`."""

    folder: str
    spectra: tuple[Eigenpairs, ...]  # largest ε first
    levels: tuple[int, ...]
    skipped: tuple[Skipped, ...]

    def spectrum(self, epsilon: float) -> Eigenpairs:
        return next(spectrum for spectrum in self.spectra if spectrum.epsilon == epsilon)

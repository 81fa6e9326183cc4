"""A version's groups, for Python."""

import os
from numbers import Integral

import numpy as np

from dpipe.errors import InputError
from dpipe.query.groups.hierarchy import HAAR_COLUMNS, KIND, Group, Hierarchy, ancestors, haar_function
from dpipe.query.version import read_attachment
from dpipe.space.points import Floats, Ints
from dpipe_storage.mapped import Rows
from dpipe_storage.store import Store


class Groups:
    """A version's groups. Arrays have a row for each experience, as a map does."""

    def __init__(self, store: str | os.PathLike[str], version: int | None = None) -> None:
        self._store = Store.open(store)
        self.version, fitted, hierarchy = read_attachment(self._store, version, KIND, Hierarchy)
        self._hierarchy, self._nodes = hierarchy, fitted.nodes
        self.epsilon = hierarchy.epsilon
        self.tree: dict[int, Group] = {group.number: group for group in hierarchy.groups}

    def __repr__(self) -> str:
        return f"<{len(self.tree):,} groups of {self._store.root}, version {self.version}>"

    def labels(self, depth: int | None = None) -> Ints:
        """Each experience's smallest group, or the one that holds it at a depth."""
        if depth is not None and not (isinstance(depth, Integral) and depth >= 0):
            raise InputError(f"depth is {depth!r}. Give a whole number of 0 or more, or None for the last.")
        leaves = self._rows("group").take(self._nodes.of_standing(self._store))
        return leaves if depth is None else ancestors(leaves, min(depth, self._hierarchy.depth))

    def haar(self, group: int, *, smoothed: bool = True) -> Floats:
        """The Haar function of a group's cut: positive on its first child, and negative on its second."""
        if not isinstance(group, Integral) or group not in (cuts := self._hierarchy.cuts):
            raise InputError(f"Group {group!r} has no Haar function. Give one of `tree` that has a `cut`.")
        if not smoothed:
            sizes = self.tree[2 * group].size, self.tree[2 * group + 1].size
            return haar_function(self.labels(), int(group), sizes)
        block, column = divmod(cuts.index(group), HAAR_COLUMNS)
        rows = self._rows(f"haar={block}")
        by_node = [rows.chunk(shard)[:, column].astype(float) for shard in range(len(rows.offsets) - 1)]
        values: Floats = np.concatenate(by_node)[self._nodes.of_standing(self._store)]
        return values

    def _rows(self, name: str) -> Rows:
        return self._hierarchy.shards.rows(self._store, name)


def open_groups(store: str | os.PathLike[str], version: int | None = None) -> Groups:
    """The groups that are attached to the served version, or to the one named."""
    return Groups(store, version)

"""A version's groups, for Python."""

import os
from numbers import Integral

import numpy as np

from dpipe.errors import InputError
from dpipe.extensions.groups.hierarchy import HAAR_COLUMNS, KIND, Group, Hierarchy, ancestors, haar_function
from dpipe.space.points import Floats, Ints
from dpipe.version.record import read_attachment
from dpipe_storage.mapped import Rows
from dpipe_storage.store import Store


class Groups:
    """A version's nested groups of similar situations. `dpipe.groups` and `dpipe.open_groups` make one.

    Group 1 holds every experience, and group g is cut into 2g, the larger, and 2g + 1. Arrays have a row for
    each fitted experience, in the order added.

    Attributes:
        tree: Each group by its number, with the fields that `dpipe groups --json` gives it.
        version: The number of the version that the groups belong to.
        epsilon: The kernel width of the graph that was cut.

    Examples:
        >>> groups = dpipe.open_groups("store")
        >>> groups.tree[2].size + groups.tree[3].size
        300
    """

    def __init__(self, store: str | os.PathLike[str], version: int | None = None) -> None:
        self._store = Store.open(store)
        self.version, fitted, hierarchy = read_attachment(self._store, version, KIND, Hierarchy)
        self._hierarchy = hierarchy
        self._nodes = fitted.nodes
        self.epsilon = hierarchy.epsilon
        self.tree: dict[int, Group] = {group.number: group for group in hierarchy.groups}

    def __repr__(self) -> str:
        return f"<{len(self.tree):,} groups of {self._store.root}, version {self.version}>"

    def labels(self, depth: int | None = None) -> Ints:
        """Return the number of each experience's group.

        Args:
            depth: The depth of the groups, from 0. The default is each experience's smallest group.

        Examples:
            >>> sorted(set(dpipe.open_groups("store").labels(depth=1).tolist()))
            [2, 3]
        """
        if depth is not None and not (isinstance(depth, Integral) and depth >= 0):
            raise InputError(f"depth is {depth!r}. Give a whole number of 0 or more, or None for the last.")
        leaves = self._rows("group").take(self._nodes.of_standing(self._store))
        return leaves if depth is None else ancestors(leaves, min(depth, self._hierarchy.depth))

    def haar(self, group: int, *, smoothed: bool = True) -> Floats:
        """Return the Haar function of a group's cut: positive on its first child and negative on its second.

        Args:
            group: The number of a group that was cut.
            smoothed: Whether to smooth the function by diffusion. Only the unsmoothed ones are orthonormal.

        Examples:
            >>> values = dpipe.open_groups("store").haar(1, smoothed=False)
            >>> round(float(values @ values), 3)
            1.0
        """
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
    """Open the groups that `dpipe.groups` stored. This starts no workers.

    Args:
        store: The store's folder or URL.
        version: A version's number. The default is the served version.

    Examples:
        >>> dpipe.open_groups("store").tree[1].size
        300
    """
    return Groups(store, version)

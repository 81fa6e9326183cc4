"""Which nodes of two versions are the same one: those that have the same first experience."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from dpipe.space.points import NO_NODE, Floats, Ints
from dpipe_storage.backends.files import DamagedError
from dpipe_storage.layout import Eigenpairs, Nodes
from dpipe_storage.mapped import Rows
from dpipe_storage.store import Store


@dataclass(frozen=True)
class Succession:
    store: Store
    earlier: Nodes
    later: Nodes

    def origins(self, start: int, stop: int) -> Ints:
        """For a range of the later nodes, the earlier ones; NO_NODE for a new node."""
        firsts = self._firsts(self.later).between(start, stop)
        numbered = self.earlier.of_experiences(self.store)
        origins = np.full(len(firsts), NO_NODE)
        rows = np.flatnonzero(firsts < len(numbered))
        nodes = numbered.take(firsts[rows])
        origins[rows] = np.where(self._firsts(self.earlier).take(nodes) == firsts[rows], nodes, NO_NODE)
        return origins

    def successors(self, earlier: Ints) -> tuple[Ints, Ints]:
        """The later nodes, or NO_NODE for one that has gone; and their order keys."""
        firsts = self._firsts(self.earlier).take(earlier)
        keys = self.earlier.shards.rows(self.store, self.earlier.keys_name).take(earlier)
        nodes = self.later.of_experiences(self.store).take(firsts)
        is_same = self._firsts(self.later).take(nodes.clip(min=0)) == firsts
        return np.where(is_same, nodes, NO_NODE), keys

    def successors_around(self, shard: int, earlier: Ints) -> tuple[Ints, Ints]:
        """The same, for many nodes of which most are in this earlier shard."""
        start, stop = self.earlier.shards.offsets[shard : shard + 2]
        outside = np.flatnonzero((earlier < start) | (earlier >= stop))
        others, ranks = np.unique(earlier[outside], return_inverse=True)
        nodes, keys = self.successors(np.append(np.arange(start, stop), others))
        places = earlier - start
        places[outside] = stop - start + ranks
        return nodes.astype(np.int32).take(places), keys.astype(np.int32).take(places)

    def psi(self, pairs: Eigenpairs, start: int, stop: int) -> Floats:
        """An earlier map at a range of the later nodes, with 0 at the new ones."""
        psi = np.zeros((stop - start, len(pairs.eigenvalues)), np.float32)
        # It is only a hint, and a re-fit is how a damaged version is mended.
        with suppress(DamagedError):
            origins = self.origins(start, stop)
            psi[origins >= 0] = Rows.of_array(self.store, f"{pairs.folder}/psi").take(origins[origins >= 0])
        return psi

    def _firsts(self, nodes: Nodes) -> Rows:
        return nodes.shards.rows(self.store, "first")

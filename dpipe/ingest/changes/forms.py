"""Which stored experiences are forms of one row, because they share an id or one replaced the other."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from dpipe.ingest.blocks import read_numbered
from dpipe.ingest.changes.change import NO_EXPERIENCE
from dpipe.ingest.changes.fingerprints import of_ids
from dpipe.space.hashing import Hashes
from dpipe.space.points import Ints, Mask
from dpipe_storage.experiences.retired import Retired
from dpipe_storage.experiences.successions import read_successions
from dpipe_storage.state import State
from dpipe_storage.store import Store


@dataclass(frozen=True)
class Forms:
    pairs: Ints  # rows of a later experience and the earlier one, in the order of the later

    @classmethod
    def read(cls, store: Store, state: State) -> Self:
        return cls(read_successions(store, state.successions))

    def among(self, chosen: Mask) -> "Forms":
        return Forms(self.pairs[chosen])

    def previous(self, numbers: Ints) -> Ints:
        """Return the form that each experience replaced, or NO_EXPERIENCE."""
        return _looked_up(self.pairs[:, 0], self.pairs[:, 1], numbers)

    def first(self, numbers: Ints) -> Ints:
        while ((previous := self.previous(numbers)) >= 0).any():
            numbers = np.where(previous >= 0, previous, numbers)
        return numbers

    def standing(self, numbers: Ints, retired: Retired) -> Ints:
        """Return each experience's form that is not retired, or NO_EXPERIENCE."""
        candidates = np.union1d(self.pairs.ravel(), numbers)
        candidates = candidates[~retired.holds(candidates)]
        firsts = self.first(candidates)
        order = firsts.argsort()
        return _looked_up(firsts[order], candidates[order], self.first(numbers))


def find_predecessors(store: Store, state: State, successors: Ints, candidates: Ints) -> Ints:
    """Return the candidates that are forms of one of the successors. Both arrays must be sorted."""
    if not (len(successors) and len(candidates)):
        return candidates[:0]
    theirs, wanted = (read_identities(store, state, numbers) for numbers in (candidates, successors))
    return candidates[np.flatnonzero(np.isin(theirs, wanted))]


def read_identities(store: Store, state: State, numbers: Ints) -> Hashes:
    """Return for each of these sorted experiences a number that all its forms share."""
    ids = read_ids(store, state, numbers)
    return np.where(ids != 0, ids, Forms.read(store, state).first(numbers).astype(np.uint64))


def read_ids(store: Store, state: State, numbers: Ints) -> Hashes:
    """Return the hashed ids of these sorted experiences, with 0 for one that has none."""
    column = state.roles.get("id")
    if column is None or not len(numbers):
        return np.zeros(len(numbers), np.uint64)
    pieces = read_numbered(store, state.contents.batches, numbers)
    return np.concatenate(list(map(of_ids(column).of_piece, pieces)))


def _looked_up(keys: Ints, values: Ints, wanted: Ints) -> Ints:
    """Return the value for each wanted key, or NO_EXPERIENCE. The keys must be sorted."""
    if not len(keys):
        return np.full(len(wanted), NO_EXPERIENCE)
    places = keys.searchsorted(wanted).clip(max=len(keys) - 1)
    return np.where(keys[places] == wanted, values[places], NO_EXPERIENCE)

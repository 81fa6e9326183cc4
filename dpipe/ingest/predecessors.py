"""Which stored experiences are earlier forms of others."""

import numpy as np

from dpipe.ingest.blocks import read_numbered
from dpipe.ingest.columns import hash_words
from dpipe.space.hashing import Hashes
from dpipe.space.points import Ints
from dpipe_storage.log import State
from dpipe_storage.store import Store


def find_predecessors(store: Store, state: State, successors: Ints, candidates: Ints) -> Ints:
    """The candidates that have the id of one of the successors. Both lists ascend."""
    if not (len(successors) and len(candidates)):
        return candidates[:0]
    ids = read_ids(store, state, candidates)
    return candidates[np.flatnonzero((ids != 0) & np.isin(ids, read_ids(store, state, successors)))]


def read_ids(store: Store, state: State, numbers: Ints) -> Hashes:
    """The hashed ids of these experiences, which ascend, with 0 for one that has none."""
    column = state.roles.get("id")
    if column is None or not len(numbers):
        return np.zeros(len(numbers), np.uint64)
    return np.concatenate(
        [
            hash_words(piece.column(column))
            if column in piece.column_names
            else np.zeros(len(piece), np.uint64)
            for piece in read_numbered(store, state.contents.batches, numbers)
        ]
    )

"""The rows that an erasure has emptied. Each keeps its number, and a tombstone so that it stays out."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from dpipe_storage.experiences.contents import Batch, with_starts
from dpipe_storage.mapped import Ids, map_chunk
from dpipe_storage.store import Store

ERASED = "erased"
ERASED_DIMENSIONS = ("erased_row", "row_and_tombstone")


def read_erased(store: Store, batches: Sequence[Batch]) -> tuple[Ids, NDArray[np.uint64]]:
    """Return the erased experiences' numbers, which ascend, and their tombstones."""
    found = [np.empty((0, 2), np.int64)]
    for batch, start in with_starts(batches):
        if batch.erased:
            pairs = map_chunk(store, f"{batch.folder}/{ERASED}")
            found.append(pairs[pairs[:, 0] < batch.rows] + (start, 0))
    numbers, tombstones = np.concatenate(found).T.copy()
    return numbers, tombstones.view(np.uint64)

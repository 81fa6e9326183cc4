"""Telling an edited copy of a stored table from a table of new rows."""

import numpy as np

from dpipe.space.values import as_word
from storage.batches import Batch, Experiences
from storage.store import Store

COMPARED_ROWS = 200
LEAST_ROWS = 10
# A column repeats if this share of its cells do. It tells nothing if nearly as many match one row down.
REPEATED, BY_CHANCE = 0.9, 0.7


def is_copy(store: Store, batch: Batch, earlier: Batch) -> bool:
    """Whether most of the telling columns have the same first cells in both."""
    rows = np.arange(min(COMPARED_ROWS, batch.rows, earlier.rows))
    if len(rows) < LEAST_ROWS:
        return False
    new, old = (Experiences(store, [table]).take(rows) for table in (batch, earlier))
    repeats = []
    for name in set(batch.columns) & set(earlier.columns):
        left, right = (np.array([as_word(row[name]) for row in table], object) for table in (new, old))
        if np.mean(left[1:] == right[:-1]) < BY_CHANCE:
            repeats.append(np.mean(left == right) >= REPEATED)
    return bool(2 * sum(repeats) > len(repeats))

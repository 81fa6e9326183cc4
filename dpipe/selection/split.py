"""Which experiences are held out together.

Fold 0 is reported on and never chosen on. Choices are made on the others, one at a time, while fold 0
stays hidden too: a fifth of the actions at once.
"""

import numpy as np

from dpipe.space.hashing import Hashes, uniform
from dpipe.space.points import Floats, Ints

FOLDS = 10
REPORT_FOLD = 0
UNREPORTED = ~(1 << REPORT_FOLD)  # a bit for each other fold
# Rows that are close in time err together, so intervals count stretches of time: so many in a fold.
STRETCHES = 10


def units(experiences: Ints, ids: Hashes | None, groups: Hashes | None) -> Hashes:
    """What must stay together: the group, else the id, else the experience alone."""
    unit = experiences.astype(np.uint64)
    for hashes in (ids, groups):
        if hashes is not None:
            unit = np.where(hashes != 0, hashes, unit)
    return unit


def split_keys(unit: Hashes, times: Floats | None, seed: int) -> Floats:
    """Folds are ranges of these keys: the latest rows first, or else units in a random order."""
    return uniform(unit, seed) if times is None else -times


def fold_edges(keys: Floats, weights: Floats, count: int = FOLDS) -> Floats:
    """The keys at which folds 1, 2, … begin, from a weighted sample. No fold is empty."""
    distinct, inverse = np.unique(keys, return_inverse=True)
    mass = np.bincount(inverse, weights)
    folds = np.floor(count * (mass.cumsum() - mass / 2) / mass.sum())
    return distinct[1:].compress(np.diff(folds) > 0)


def assign_folds(keys: Floats, edges: Floats) -> Ints:
    return edges.searchsorted(keys, "right")


def visible_folds(asked: Ints) -> Ints:
    """For questions from these folds, a bit for each fold whose actions may vote."""
    return ~(1 << asked | 1 << REPORT_FOLD)

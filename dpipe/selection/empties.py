"""Which features say something about the action by being empty."""

import numpy as np
from scipy.special import chdtrc

from dpipe.space.points import Ints, Mask

# At most this often does luck alone make a feature's empty cells seem to tell.
LUCK = 0.001
# Pearson's test needs so many rows in a cell, so a rarer value is pooled with the others like it.
LEAST_EXPECTED = 2.0


def tells_of_actions(is_empty: Mask, actions: Ints) -> bool:
    """Pearson's χ² test of whether the rows in which a feature is empty have other actions, in any part."""
    return any(_p_value(is_empty[part >= 0], part[part >= 0]) < LUCK / actions.shape[1] for part in actions.T)


def _p_value(is_empty: Mask, values: Ints) -> float:
    if is_empty.all() or not is_empty.any():
        return 1.0
    share = is_empty.mean()
    is_rare = np.bincount(values) * min(share, 1 - share) < LEAST_EXPECTED
    groups = np.unique(np.where(is_rare[values], -1, values), return_inverse=True)[1]
    rows = np.bincount(groups)
    if len(rows) < 2:
        return 1.0
    excess = np.bincount(groups, is_empty) - rows * share
    return float(chdtrc(len(rows) - 1, (np.square(excess) / (rows * share * (1 - share))).sum()))

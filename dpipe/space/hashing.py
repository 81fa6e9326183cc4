"""Hashes that are the same on every machine and in every release, because stores depend on them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from dpipe.space.points import Floats, Ints, Points

Hashes = NDArray[np.uint64]


def mix(values: Ints, salt: int = 0) -> Hashes:
    """The SplitMix64 finaliser of each value."""
    state = values.astype(np.uint64) + np.uint64((salt + 1) * 0x9E3779B97F4A7C15 % (1 << 64))
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    mixed: Hashes = state ^ (state >> np.uint64(31))
    return mixed


def uniform(values: Ints, salt: int = 0) -> Floats:
    """A number in [0, 1) for each value: a random draw that doesn't depend on how rows are sharded."""
    return (mix(values, salt) >> np.uint64(11)) / float(1 << 53)


def extend(hashes: Hashes, columns: NDArray[Any]) -> Hashes:
    """Fold each row of 32-bit values into its hash."""
    for column in columns.view(np.uint32).T:
        hashes = mix(hashes ^ column)
    return hashes


def hash_points(points: Points) -> Hashes:
    return extend(extend(np.zeros(len(points), np.uint64), points.numbers), points.codes)

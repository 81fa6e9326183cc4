"""Gains and intervals that respect which rows belong together."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from dpipe.space.hashing import mix
from dpipe.space.points import Floats, Ints

NORMAL_95 = 1.96
# Units are hashed into this many independent buckets, so that sums of any number of rows stay small.
BUCKETS = 4096
# Fewer groups or stretches of time than this say too little of how much they vary.
ENOUGH_UNITS = 8

Interval = tuple[float, float]


@dataclass(frozen=True)
class Gain:
    """A mean difference on the same rows, and half the width of its 95% interval if there is one."""

    mean: float
    margin: float | None

    @classmethod
    def of(cls, differences: Floats, units: Ints) -> Self:
        buckets = buckets_of(units, BUCKETS)
        mean = float(differences.mean(dtype=np.float64))
        errors = np.bincount(buckets, differences - mean) / len(differences)
        return cls.of_errors(mean, errors, len(np.unique(buckets)))

    @classmethod
    def of_errors(cls, mean: float, errors: Floats, units: int, doubt: float = 0.0) -> Self:
        """`errors` is what each independent unit adds to the mean, beyond its expected part."""
        if units < 2:
            return cls(mean, None)
        variance = np.square(errors).sum() * units / (units - 1) + doubt
        # The first terms of Student's correction, which matters with few groups.
        return cls(mean, (NORMAL_95 + 2.4 / (units - 1) + 4 / (units - 1) ** 2) * math.sqrt(variance))

    def times(self, factor: float) -> "Gain":
        return Gain(factor * self.mean, self.margin and factor * self.margin)

    @property
    def is_clear(self) -> bool:
        return self.margin is not None and self.mean > self.margin

    def is_below(self, bound: float) -> bool:
        """Whether the whole interval is."""
        return self.margin is not None and self.mean + self.margin < bound


def buckets_of(units: Ints, count: int) -> Ints:
    return (mix(units) % np.uint64(count)).astype(np.int64)


def effective_rows(score: Gain, otherwise: float) -> float:
    """How many independent rows would give this margin, if it shows any variance."""
    spread = score.mean * (1 - score.mean)
    if spread > 1e-12 and score.margin and score.margin > 1e-12:
        return spread * (NORMAL_95 / score.margin) ** 2
    return otherwise


def wilson(mean: float, count: float) -> Interval:
    """Wilson's interval for a share of so many independent rows."""
    mean = min(max(mean, 0.0), 1.0)
    pull = NORMAL_95**2 / count
    centre = (mean + pull / 2) / (1 + pull)
    half = math.sqrt(pull * mean * (1 - mean) + pull**2 / 4) / (1 + pull)
    return max(0.0, min(mean, centre - half)), min(1.0, max(mean, centre + half))

"""The paper's score, and intervals that respect which rows belong together."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Self

import numpy as np

from dpipe.space.encoder import UNKNOWN_ACTION
from dpipe.space.hashing import mix
from dpipe.space.points import Floats, Ints

NORMAL_95 = 1.96
# Units are hashed into this many independent buckets, so that sums of any number of rows stay small.
BUCKETS = 4096


def row_scores(predicted: Ints, truth: Ints, weights: Floats) -> Floats:
    """The weighted share of each row's known parts that are right. Parts are on the last axis."""
    known = (truth != UNKNOWN_ACTION) * weights
    scores: Floats = ((predicted == truth) * known).sum(axis=-1) / known.sum(axis=-1)
    return scores


def scorable(truth: Ints, weights: Floats) -> Ints:
    return np.flatnonzero((truth != UNKNOWN_ACTION) @ weights > 0)


@dataclass(frozen=True)
class Gain:
    """A mean difference on the same rows, and half the width of its 95% interval if there is one."""

    mean: float
    margin: float | None

    @classmethod
    def of(cls, differences: Floats, units: Ints) -> Self:
        buckets = _buckets(units)
        return cls.of_sums(np.bincount(buckets, differences), np.bincount(buckets))

    @classmethod
    def of_sums(cls, sums: Floats | Ints, rows: Floats | Ints) -> Self:
        mean, filled = float(sums.sum() / rows.sum()), int(np.count_nonzero(rows))
        if filled < 2:
            return cls(mean, None)
        variance = np.square(sums - mean * rows).sum() / rows.sum() ** 2 * filled / (filled - 1)
        # The first term of Student's correction, which matters with few groups.
        return cls(mean, (NORMAL_95 + 2.4 / (filled - 1)) * math.sqrt(variance))

    @property
    def is_clear(self) -> bool:
        return self.is_clear_among(1)

    def is_clear_among(self, candidates: int) -> bool:
        """Whether it is clear even as the best of so many, by Bonferroni's bound."""
        widening = NormalDist().inv_cdf(1 - 0.025 / candidates) / NORMAL_95
        return self.margin is not None and self.mean > widening * self.margin


@dataclass(frozen=True)
class Scores:
    rows: int
    score: float
    interval: tuple[float, float]
    euclidean_score: float
    majority_score: float
    exact_match: float
    part_scores: dict[str, float | None]
    gain_over_majority: Gain
    gain_over_euclidean: Gain


@dataclass(frozen=True)
class Sums:
    """What `Scores` needs, in a form that adds up across chunks of rows."""

    # For each bucket: rows, served score, Euclidean score, majority score, exact matches.
    buckets: Floats
    # For each part: rows that know it, and rows where it is right.
    parts: Ints

    @classmethod
    def of(
        cls, served: Ints, euclidean: Ints, majority: Ints, truth: Ints, weights: Floats, units: Ints
    ) -> Self:
        rows = scorable(truth, weights)
        truth, buckets = truth[rows], _buckets(units[rows])
        known = truth != UNKNOWN_ACTION
        right = (served[rows] == truth) & known
        scores = [row_scores(predicted[rows], truth, weights) for predicted in (served, euclidean, majority)]
        columns = [np.ones(len(rows)), *scores, (right == known).all(axis=1)]
        sums = np.array([np.bincount(buckets, column, BUCKETS) for column in columns], np.float64)
        return cls(sums, np.array([known.sum(axis=0), right.sum(axis=0)]))

    def __add__(self, other: "Sums") -> "Sums":
        return Sums(self.buckets + other.buckets, self.parts + other.parts)

    def scores(self, part_names: Sequence[str]) -> Scores | None:
        rows, served, euclidean, majority, exact = self.buckets
        total = rows.sum()
        if not total:
            return None
        score = Gain.of_sums(served, rows)
        return Scores(
            rows=int(total),
            score=score.mean,
            interval=_wilson(score, int(np.count_nonzero(rows))),
            euclidean_score=float(euclidean.sum() / total),
            majority_score=float(majority.sum() / total),
            exact_match=float(exact.sum() / total),
            part_scores={
                name: right / known if known else None
                for name, known, right in zip(part_names, *self.parts.tolist(), strict=True)
            },
            gain_over_majority=Gain.of_sums(served - majority, rows),
            gain_over_euclidean=Gain.of_sums(served - euclidean, rows),
        )


def _buckets(units: Ints) -> Ints:
    return (mix(units) % np.uint64(BUCKETS)).astype(np.int64)


def _wilson(score: Gain, units: int) -> tuple[float, float]:
    """Wilson's interval for the number of independent rows that would give this margin."""
    mean = min(max(score.mean, 0.0), 1.0)
    spread = mean * (1 - mean)
    count = (
        spread * (NORMAL_95 / score.margin) ** 2
        if spread and score.margin and score.margin > 1e-12
        else units
    )
    pull = NORMAL_95**2 / count
    centre, half = (mean + pull / 2) / (1 + pull), math.sqrt(pull * spread + pull**2 / 4) / (1 + pull)
    return max(0.0, min(mean, centre - half)), min(1.0, max(mean, centre + half))

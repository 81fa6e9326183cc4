"""A version's scores, as its record keeps them."""

import math
from dataclasses import dataclass, field, replace
from typing import Annotated, Self

import numpy as np

from dpipe.selection.amount_scores import AmountScores
from dpipe.selection.intervals import NORMAL_95, Gain
from dpipe.space.points import Floats, Ints
from dpipe_storage.records import FORMAT_3

# Calibration is judged over so many equal ranges of confidence.
RANGES = 10


@dataclass(frozen=True)
class Step:
    """The score with one more ingredient, and its gain over the step before."""

    score: float
    interval: tuple[float, float]
    gain: Gain | None


@dataclass(frozen=True)
class MeanCost:
    """What a step's decisions cost, in the user's units, and how much they save over the step before."""

    mean: float
    interval: tuple[float, float]
    saving: Gain | None

    @classmethod
    def of(cls, step: Step, dearest: float, rows: float) -> Self:
        """From a score in which a decision earns 1 less its share of the dearest cost."""
        mean, high, low = (dearest * (1 - score) for score in (step.score, *step.interval))
        # The rows may happen to hold none of the dearest mistakes, so one is imagined.
        high = min(dearest, mean + math.hypot(high - mean, NORMAL_95 * dearest / (rows + 1)))
        return cls(mean, (low, high), step.gain and step.gain.times(dearest))


@dataclass(frozen=True)
class Scores:
    rows: int
    metric: str
    with_costs: bool
    score: float
    interval: tuple[float, float]
    euclidean_score: float
    majority_score: float
    exact_match: float
    part_scores: dict[str, float | None]
    # Each part's expected calibration error, over ten equal ranges of confidence.
    calibration_errors: dict[str, float | None]
    gain_over_majority: Gain
    gain_over_euclidean: Gain
    # From the most common action to the served round. The keys are those of `Choice.steps`.
    steps: dict[str, Step]
    # Of the parts that are amounts, if any row knows them.
    amounts: dict[str, AmountScores] = field(default_factory=dict)
    # For each step, summed over the parts that have costs.
    costs: Annotated[dict[str, MeanCost], FORMAT_3] = field(default_factory=dict)

    def without_calibration(self) -> "Scores":
        """For rows that the confidence and the ranges were fitted on, and so cannot judge them."""
        amounts = {name: replace(scores, coverage=None) for name, scores in self.amounts.items()}
        return replace(self, calibration_errors=dict.fromkeys(self.calibration_errors), amounts=amounts)


def ranges_of_confidence(confidence: Floats) -> Ints:
    """Return the number of the range that each confidence lies in."""
    return (confidence * RANGES).astype(np.int64).clip(max=RANGES - 1)

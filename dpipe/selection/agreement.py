"""Whether a table's actions contradict the served version.

A row's expected accuracy is the lesser of the decision's confidence and the held-out recall of the row's
action. The first allows for a table of hard situations, and the second for one of hard actions. A table
contradicts the version if its accuracy is significantly below half of the expected one, in all its rows or
in those of one action.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np

from dpipe.space.hashing import Hashes
from dpipe.space.points import Floats, Ints, Mask

TOLERATED_SHARE = 0.5
SIGNIFICANCE = 0.001
# With fewer rows the test cannot reach its significance.
LEAST_ROWS = math.ceil(math.log(SIGNIFICANCE) / math.log(1 - TOLERATED_SHARE))


@dataclass(frozen=True)
class Agreement:
    """One part of the action, in the rows that know it."""

    truth: Ints
    right: Mask
    expected: Floats
    familiar: Mask
    units: Hashes  # rows that share one may err together, so they count once

    @staticmethod
    def of(
        decided: Ints, confidence: Floats, familiar: Mask, truth: Ints, recalls: Floats, units: Hashes
    ) -> "Agreement":
        """A row whose action is unknown or new has a negative code in `truth`, and is left out."""
        rows = np.flatnonzero(truth >= 0)
        recall = recalls[truth[rows]]
        expected = np.where(familiar[rows], np.minimum(confidence[rows], recall), recall)
        return Agreement(truth[rows], decided[rows] == truth[rows], expected, familiar[rows], units[rows])

    @staticmethod
    def join(pieces: Sequence["Agreement"]) -> "Agreement":
        return Agreement(
            *(np.concatenate([getattr(piece, field.name) for piece in pieces]) for field in fields(Agreement))
        )

    def __getitem__(self, rows: Mask) -> "Agreement":
        return Agreement(*(getattr(self, field.name)[rows] for field in fields(Agreement)))

    def by_action(self) -> dict[int, "Agreement"]:
        """For each true action that has enough rows to tell."""
        return {
            code: self[self.truth == code]
            for code in np.flatnonzero(np.bincount(self.truth) >= LEAST_ROWS).tolist()
        }

    def p_value(self) -> float:
        """Hoeffding's bound on the chance of so low an accuracy, if the true one is the tolerated one."""
        if not len(self.units):
            return 1.0
        _, unit_of_row, sizes = np.unique(self.units, return_inverse=True, return_counts=True)
        weights = 1 / sizes[unit_of_row]
        # The version cannot speak of a new region, so its rows have the benefit of the doubt.
        accuracy = float(np.average(np.where(self.familiar, self.right, self.expected), weights=weights))
        tolerated = TOLERATED_SHARE * float(np.average(self.expected, weights=weights))
        if accuracy >= tolerated:
            return 1.0
        divergence = (1 - accuracy) * math.log((1 - accuracy) / (1 - tolerated))
        if accuracy:
            divergence += accuracy * math.log(accuracy / tolerated)
        return math.exp(-len(sizes) * divergence)


def held_out_recalls(truth: Ints, predictions: Ints, values: int) -> Floats:
    """Of each value. One more miss is imagined, so that a value with few rows promises little."""
    rows = np.bincount(truth[truth >= 0], minlength=values)
    hits = np.bincount(truth[(truth >= 0) & (truth == predictions)], minlength=values)
    return np.asarray(hits / (rows + 1))

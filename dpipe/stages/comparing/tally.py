"""What two versions decided for one part, added up over any number of rows."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from dpipe.query.info import as_json
from dpipe.results import Json
from dpipe.selection.intervals import BUCKETS, Gain, buckets_of
from dpipe.space.parts.kinds import kind_of_part
from dpipe.space.points import Floats, Ints, Mask
from dpipe.space.schema import Part
from dpipe.space.vocabulary import UNKNOWN_ACTION

LISTED_CHANGES = 10
# Nearly every amount moves a little. It has changed if it moves by this share of the part's usual deviation.
CHANGED_AMOUNT = 0.1


@dataclass(frozen=True)
class PartDecisions:
    """One version's decisions on one part, and the right values, both in that version's codes."""

    part: Part
    decided: Ints
    truth: Ints

    @property
    def is_amount(self) -> bool:
        return kind_of_part(self.part).is_estimated

    @property
    def spelled(self) -> list[str]:
        return kind_of_part(self.part).spelled(self.part, self.decided)

    @property
    def figures(self) -> Floats:
        """Each row's absolute error or, for a category, whether it is right."""
        if not self.is_amount:
            return np.asarray(self.decided == self.truth, np.float64)
        amounts = self.part.amount_scale.amounts
        return np.abs(amounts(self.decided) - amounts(np.where(self.truth < 0, self.decided, self.truth)))

    def costs_by(self, judge: "PartDecisions") -> Floats:
        """Each row's cost, by another version's costs. A value that it does not know costs the most."""
        codes = {value: code for code, value in enumerate(judge.part.values)}
        decided = np.array([codes.get(value, -1) for value in self.spelled], int)
        costs = judge.part.cost_matrix
        is_known = (judge.truth >= 0) & (decided >= 0)
        return np.asarray(np.where(is_known, costs[judge.truth.clip(min=0), decided], costs.max()))

    def differs_from(self, other: "PartDecisions") -> Mask:
        if not self.is_amount:
            return np.asarray(np.array(self.spelled, object) != np.array(other.spelled, object))
        scale = self.part.amount_scale
        moves = scale.amounts(self.decided) - other.part.amount_scale.amounts(other.decided)
        return np.abs(moves) > CHANGED_AMOUNT * scale.deviation


class PartTally:
    def __init__(self, part: Part) -> None:
        self._is_amount = kind_of_part(part).is_estimated
        self._measure = "mean_absolute_error" if self._is_amount else "cost" if part.costs else "accuracy"
        # The most by which two decisions on one row can differ, where that is known.
        self._widest = 0.0 if self._is_amount else float(part.cost_matrix.max()) if part.costs else 1.0
        self._changed = 0
        self._scored = 0
        # For each bucket of units: the rows' weight, and each version's weighted figures.
        self._sums = np.zeros((3, BUCKETS))
        self._changes = Counter[tuple[str, str]]()
        self._right = (Counter[tuple[str, str]](), Counter[tuple[str, str]]())

    def add(self, first: PartDecisions, second: PartDecisions, weights: Floats, units: Ints) -> Mask:
        """Return the rows that changed. A row of weight 0 counts as changed or not, but is not scored."""
        weights = weights * (first.truth != UNKNOWN_ACTION)
        buckets = buckets_of(units, BUCKETS)
        measured = [
            each.costs_by(second) if self._measure == "cost" else each.figures for each in (first, second)
        ]
        for sums, figures in zip(self._sums, (1.0, *measured), strict=True):
            sums += np.bincount(buckets, weights * figures, BUCKETS)
        is_changed = first.differs_from(second)
        self._changed += int(is_changed.sum())
        self._scored += int(np.count_nonzero(weights))
        if not self._is_amount:
            pairs = list(zip(first.spelled, second.spelled, strict=True))
            self._changes.update(pairs[row] for row in np.flatnonzero(is_changed))
            for right, answers in zip(self._right, (first, second), strict=True):
                right.update(pairs[row] for row in np.flatnonzero(is_changed * weights * answers.figures))
        return is_changed

    def as_json(self) -> Json:
        weights, first, second = self._sums
        figures = None
        difference = None
        if total := weights.sum():
            figures = [float(first.sum() / total), float(second.sum() / total)]
            mean = figures[1] - figures[0]
            errors = (second - first - mean * weights) / total
            # Rows that all agree show no variance, so one more is imagined that differs.
            doubt = (self._widest / (self._scored + 1)) ** 2
            difference = as_json(Gain.of_errors(mean, errors, int(np.count_nonzero(weights)), doubt))
        return {
            "changed": self._changed,
            "scored": self._scored,
            "measure": self._measure,
            "figures": figures,
            "difference": difference,
            "changes": [
                {"values": list(pair), "rows": rows, "right": [right[pair] for right in self._right]}
                for pair, rows in self._changes.most_common(LISTED_CHANGES)
            ],
        }

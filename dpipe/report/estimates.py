"""Scores and differences on held-out rows, with 95% intervals over units, as for the reported score."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dpipe.errors import counted
from dpipe.report.limits import clipped
from dpipe.selection.intervals import Gain, effective_rows, wilson
from dpipe.space.points import Floats, Ints, Mask
from dpipe.space.schema import Schema

PICKING_FOLDS = 5
FEWEST_UNITS = 10
# To judge a confidence or a range.
FEWEST_ROWS = 30


@dataclass(frozen=True)
class Estimate:
    mean: float
    interval: tuple[float, float] | None = None

    def __str__(self) -> str:
        return f"{self.mean:.1%}" + (" ({:.1%} to {:.1%})".format(*self.interval) if self.interval else "")


@dataclass(frozen=True)
class Asked:
    """Held-out rows: the unit of each, and what each is worth."""

    units: Ints
    row_weights: Floats

    @classmethod
    def equally(cls, units: Ints) -> "Asked":
        return cls(units, np.ones(len(units)))

    @cached_property
    def owners(self) -> Ints:
        """Each row's unit, numbered from 0."""
        return np.unique(self.units, return_inverse=True)[1]

    @cached_property
    def unit_count(self) -> int:
        return int(self.owners.max()) + 1

    def score(self, row_scores: Floats | Mask) -> Estimate:
        # The rows of one kind may lie in two or three groups, which can agree by chance.
        is_thin = self.unit_count < min(FEWEST_UNITS, len(self.units))
        score = self.gain(row_scores) if is_thin else self._mean(row_scores, 0.0)
        return Estimate(score.mean, wilson(score.mean, effective_rows(score, self.unit_count)))

    def unbounded_score(self, row_scores: Floats) -> Estimate:
        """With an amount, a score is no share of rows, and may be below 0."""
        score = self._mean(row_scores, 0.0)
        if score.margin is None:
            return Estimate(score.mean)
        return Estimate(score.mean, (score.mean - score.margin, min(1.0, score.mean + score.margin)))

    def gain(self, differences: Floats | Mask) -> Gain:
        """With one imagined unit that differs, since a few that agree prove little."""
        return self._mean(differences, 1 / (self.unit_count + 1) ** 2)

    def picked(self, merits: Floats, row_scores: Floats | None = None) -> Floats:
        """Each row's score under the candidate with most merit on other units. Both are row × candidates.

        The best of many candidates is flattered by the rows that picked it, and not by these.
        """
        merits = merits.reshape(len(merits), -1)
        row_scores = merits if row_scores is None else row_scores.reshape(merits.shape)
        folds = self.owners % PICKING_FOLDS
        picked = np.empty(len(merits))
        for fold in range(PICKING_FOLDS):
            totals = merits[folds != fold].sum(axis=0, dtype=np.float64)
            # With few rows many candidates tie, and the first of them would favour the lowest level.
            best = np.isclose(totals, totals.max(), 1e-7)
            picked[folds == fold] = row_scores[folds == fold][:, best].mean(axis=1)
        return picked

    def describe(self, schema: Schema) -> str:
        rows = counted(len(self.units), "row")
        if schema.group is not None:
            return f"{rows} in {counted(self.unit_count, 'group')} of “{clipped(schema.group)}”"
        if schema.time is not None:
            return f"{rows} in {self.unit_count:,} stretch{('es' if self.unit_count > 1 else '')} of time"
        return rows

    def _mean(self, amounts: Floats | Mask, doubt: float) -> Gain:
        total = float(self.row_weights.sum()) or 1.0
        mean = float(amounts.sum(dtype=np.float64)) / total
        errors = np.bincount(self.owners, amounts - mean * self.row_weights) / total
        return Gain.of_errors(mean, errors, self.unit_count, doubt)

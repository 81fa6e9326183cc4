"""The sums from which scores are worked out, which add up over any number of rows."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from dpipe.rounds.confidence import COVERAGE
from dpipe.rounds.objective import Objective
from dpipe.selection.amount_scores import AmountScores, amount_sums
from dpipe.selection.intervals import BUCKETS, Gain, Interval, buckets_of, effective_rows, wilson
from dpipe.selection.scores import RANGES, MeanCost, Scores, Step, ranges_of_confidence
from dpipe.space.points import Floats, Ints
from dpipe.space.vocabulary import UNKNOWN_ACTION

# The balanced metric keeps sums for each value too, so with many values it has fewer buckets.
BALANCED_SUMS = 1 << 18
FEWEST_BUCKETS = 64


@dataclass(frozen=True)
class Sums:
    """What `Scores` needs, in a form that adds up across chunks of rows.

    The score is a weighted mean over strata: one in all or, for the balanced metric, one for each value.
    """

    rows: int
    # Stratum × bucket: what was at stake, and what each step's decisions earned of it.
    row_weights: Floats
    earned: Mapping[str, Floats]
    exact: Floats  # the rows' outcomes, and those of the exact matches
    # Part × range of confidence: rows that know the part, those that are right, and their confidence.
    parts: Floats
    amounts: Floats  # for each, as `amount_sums` gives them
    # With costs, the same rows once more, where a decision earns 1 less its share of the dearest cost.
    by_cost: "Sums | None" = None

    @classmethod
    def of(
        cls,
        objective: Objective,
        decided: Mapping[str, Ints],
        confidence: Floats,
        truth: Ints,
        outcomes: Floats,
        units: Ints,
        amount_ranges: Ints | None = None,
    ) -> Self:
        """`confidence` and `amount_ranges` are those of decided["served"]."""
        rows = objective.scorable(truth)
        truth = truth[rows]
        outcomes = outcomes[rows].astype(np.float64)
        served = decided["served"][rows]
        known = truth != UNKNOWN_ACTION
        count = truth.shape[1]
        strata = np.zeros_like(truth)
        row_weights = known * objective.weights
        row_weights /= row_weights.sum(axis=1, keepdims=True)
        shape = (1, BUCKETS)
        if objective.metric == "balanced":
            strata = objective.strata(truth)
            row_weights = known * 1.0
            size = objective.values.count + count
            shape = (size, int(np.clip(BALANCED_SUMS // size, FEWEST_BUCKETS, BUCKETS)))
        places = (strata * shape[1] + buckets_of(units[rows], shape[1])[:, None]).ravel()

        def total(credit: Floats | float) -> Floats:
            amounts = (row_weights * outcomes[:, None] * credit).ravel()
            return np.asarray(np.bincount(places, amounts, math.prod(shape)), np.float64).reshape(shape)

        ranges = ranges_of_confidence(confidence[rows]) + RANGES * np.arange(count)
        is_right = np.where(objective.values.is_category, served == truth, objective.credit(served, truth))
        parts = [
            np.bincount(ranges.ravel(), (known * amounts).ravel(), count * RANGES).reshape(count, RANGES)
            for amounts in (1.0, is_right, confidence[rows])
        ]
        earned = {name: total(objective.credit(codes[rows], truth)) for name, codes in decided.items()}
        exact = np.array([outcomes.sum(), outcomes @ objective.is_exact(served, truth)])
        amounts = [
            amount_sums(
                objective.schema.parts[part].amount_scale,
                served[:, part],
                amount_ranges[rows, place],
                truth[:, part],
                outcomes,
            )
            for place, part in enumerate(objective.values.amounts)
            if amount_ranges is not None
        ]
        sums = cls(len(rows), total(1.0), earned, exact, np.array(parts, np.float64), np.array(amounts))
        if not objective.dearest:
            return sums
        weights = outcomes * known[:, list(objective.credits)].all(axis=1)
        buckets = buckets_of(units[rows], BUCKETS)

        def by_bucket(credit: Floats | float) -> Floats:
            return np.asarray(np.bincount(buckets, weights * credit, BUCKETS), np.float64)[None]

        costs = {name: objective.cost(codes[rows], truth) for name, codes in decided.items()}
        spared = {name: by_bucket(1 - cost / objective.dearest) for name, cost in costs.items()}
        return replace(sums, by_cost=replace(sums, row_weights=by_bucket(1.0), earned=spared))

    def __add__(self, other: "Sums") -> "Sums":
        earned = {name: sums + other.earned[name] for name, sums in self.earned.items()}
        return Sums(
            self.rows + other.rows,
            self.row_weights + other.row_weights,
            earned,
            self.exact + other.exact,
            self.parts + other.parts,
            self.amounts + other.amounts,
            self.by_cost and other.by_cost and self.by_cost + other.by_cost,
        )

    def gain(self, objective: Objective, name: str, over: str, others: "Sums | None" = None) -> Gain:
        """`others` are rows of other units. They help to tell how much units vary, but not the mean."""
        pooled = self + others if others else self
        mean, _ = self._errors(objective, self.earned[name] - self.earned[over])
        _, errors = pooled._errors(objective, pooled.earned[name] - pooled.earned[over])
        # A few rows that agree show no variance, so one more is imagined that differs.
        doubt = 1 / (pooled._independent_rows + 1) ** 2
        inflation = self._inflation(pooled)
        return Gain.of_errors(mean, errors * math.sqrt(inflation), pooled._units, doubt * inflation)

    def score(self, objective: Objective, name: str, others: "Sums | None") -> tuple[float, Interval]:
        pooled = self + others if others else self
        mean, _ = self._errors(objective, self.earned[name])
        pooled_mean, errors = pooled._errors(objective, pooled.earned[name])
        # A balanced score imagines a row that differs for each value. Wilson's interval does so for others.
        doubt = 0.0
        if objective.metric == "balanced":
            doubt = float(np.square(pooled._worth(objective) / (pooled._independent_by_stratum + 1)).sum())
        spread = Gain.of_errors(pooled_mean, errors, pooled._units, doubt)
        if objective.values.amounts:
            # An amount's score is no share of rows, and may be below 0.
            margin = 1.0 if spread.margin is None else spread.margin * math.sqrt(self._inflation(pooled))
            return mean, (mean - margin, min(1.0, mean + margin))
        count = effective_rows(spread, pooled._independent_rows) / self._inflation(pooled)
        return mean, wilson(mean, count)

    def scores(
        self, objective: Objective, steps: Sequence[str], others: "Sums | None" = None
    ) -> Scores | None:
        if not self.rows:
            return None
        scored = self._steps(objective, steps, others)
        names = [part.name for part in objective.schema.parts]
        (known, right, confidence) = self.parts

        def by_part(amounts: Floats) -> dict[str, float | None]:
            pairs = zip(amounts.sum(axis=1).tolist(), known.sum(axis=1).tolist(), strict=True)
            return {
                name: amount / rows if rows else None
                for name, (amount, rows) in zip(names, pairs, strict=True)
            }

        calibration_errors = by_part(np.abs(right - confidence))
        amounts = {}
        for index, sums in zip(objective.values.amounts, self.amounts, strict=False):
            part = objective.schema.parts[index]
            if found := AmountScores.of_sums(part.amount_scale, sums):
                amounts[part.name] = found
                calibration_errors[part.name] = abs((found.coverage or 0) - COVERAGE)
        return Scores(
            rows=self.rows,
            metric=objective.metric,
            with_costs=bool(objective.credits) and objective.metric != "exact",
            score=scored["served"].score,
            interval=scored["served"].interval,
            euclidean_score=scored["euclidean"].score,
            majority_score=scored["majority"].score,
            exact_match=float(self.exact[1] / self.exact[0]),
            part_scores=by_part(right),
            calibration_errors=calibration_errors,
            gain_over_majority=self.gain(objective, "served", "majority", others),
            gain_over_euclidean=self.gain(objective, "served", "euclidean", others),
            steps=scored,
            amounts=amounts,
            costs=self._costs(objective, steps, others),
        )

    def _steps(self, objective: Objective, steps: Sequence[str], others: "Sums | None") -> dict[str, Step]:
        scored = {}
        for before, name in zip([None, *steps], steps, strict=False):
            gain = None if before is None else self.gain(objective, name, before, others)
            scored[name] = Step(*self.score(objective, name, others), gain)
        return scored

    def _costs(
        self, objective: Objective, steps: Sequence[str], others: "Sums | None"
    ) -> dict[str, MeanCost]:
        if self.by_cost is None or not self.by_cost.row_weights.any():
            return {}
        scored = self.by_cost._steps(replace(objective, metric="score"), steps, others and others.by_cost)
        return {name: MeanCost.of(step, objective.dearest, self.rows) for name, step in scored.items()}

    def _worth(self, objective: Objective) -> Floats:
        """Each stratum's share of the score."""
        worth = (self.row_weights.sum(axis=1) > 0) * 1.0
        if objective.metric == "balanced":
            parts = np.append(objective.values.parts, np.arange(len(objective.weights)))
            worth *= objective.weights[parts] / np.bincount(parts, worth).clip(min=1)[parts]
        return np.asarray(worth / worth.sum())

    def _errors(self, objective: Objective, earned: Floats) -> tuple[float, Floats]:
        """The mean, and what each bucket adds to it beyond its expected part."""
        totals = self.row_weights.sum(axis=1)
        totals[totals == 0] = 1
        worth = self._worth(objective)
        means = earned.sum(axis=1) / totals
        return float(worth @ means), (worth / totals) @ (earned - means[:, None] * self.row_weights)

    def _inflation(self, pooled: "Sums") -> float:
        """The variance of a mean over these rows, in units of that over the pooled ones."""
        by_units = self._concentration / pooled._concentration
        return max(by_units, pooled.rows / self.rows)

    @property
    def _concentration(self) -> float:
        sizes = self.row_weights.sum(axis=0)
        return float(np.square(sizes / sizes.sum()).sum())

    @property
    def _units(self) -> int:
        return int(np.count_nonzero(self.row_weights.sum(axis=0)))

    @property
    def _independent_rows(self) -> float:
        """As many as the units if each keeps to one action, and up to the rows if actions mix within them."""
        row_weights = self.row_weights.sum(axis=0)
        earned = self.earned["majority"].sum(axis=0)
        mean = float(earned.sum() / row_weights.sum())
        usual = Gain.of_errors(mean, (earned - mean * row_weights) / row_weights.sum(), self._units)
        return max(self._units, min(self.rows, effective_rows(usual, self._units)))

    @property
    def _independent_by_stratum(self) -> Floats:
        shares = self.row_weights.sum(axis=1) / self.row_weights.sum()
        return np.asarray(
            np.maximum(np.count_nonzero(self.row_weights, axis=1), shares * self._independent_rows)
        )

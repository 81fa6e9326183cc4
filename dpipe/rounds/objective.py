"""What counts as a good decision: the metric, the parts' weights and the costs of mistakes."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dpipe.rounds.votes import Values
from dpipe.space.parts.kinds import kind_of_part
from dpipe.space.points import Floats, Ints
from dpipe.space.schema import Schema
from dpipe.space.vocabulary import UNKNOWN_ACTION


@dataclass(frozen=True)
class Objective:
    schema: Schema
    metric: str

    @cached_property
    def values(self) -> Values:
        return Values.of(self.schema)

    @cached_property
    def weights(self) -> Floats:
        return np.array([part.weight for part in self.schema.parts])

    @cached_property
    def credits(self) -> dict[int, Floats]:
        """For each part that has costs."""
        return {index: part.credits for index, part in enumerate(self.schema.parts) if part.costs}

    def credit(self, decided: Ints, truth: Ints) -> Floats:
        """What each part earns, at most 1. Parts are on the last axis, and an unknown one earns 0."""
        earned: Floats = ((decided == truth) & (truth >= 0)).astype(np.float64)
        for index in [*self.credits, *self.values.amounts]:
            part = self.schema.parts[index]
            own, right = np.broadcast_arrays(decided[..., index], truth[..., index])
            earned[..., index] = kind_of_part(part).credit(part, own, right) * (right >= 0)
        if self.metric == "exact":
            earned[..., self.values.is_category] = self.is_exact(decided, truth)[..., None]
        return earned

    @cached_property
    def dearest(self) -> float:
        """The most that one decision can cost, over the parts that have costs."""
        return sum(float(self.schema.parts[index].cost_matrix.max()) for index in self.credits)

    def cost(self, decided: Ints, truth: Ints) -> Floats:
        """Each row's cost in the user's units. A true value that the base never had costs the most."""
        total = np.zeros(len(truth))
        for index in self.credits:
            costs = self.schema.parts[index].cost_matrix
            right = truth[:, index]
            total += np.where(right >= 0, costs[right.clip(min=0), decided[:, index]], costs.max())
        return total

    def is_exact(self, decided: Ints, truth: Ints) -> Floats:
        """Whether every category is right."""
        is_fine = (decided == truth) | (truth == UNKNOWN_ACTION) | ~self.values.is_category
        return np.asarray(is_fine.all(axis=-1), np.float64)

    def strata(self, truth: Ints) -> Ints:
        """A number for each part's true value. The values that the base never had share one in each part."""
        return np.where(
            truth >= 0,
            truth * self.values.is_category + self.values.offsets,
            self.values.count + np.arange(truth.shape[1]),
        )

    def row_weights(self, truth: Ints, outcomes: Floats) -> Floats:
        """Row × part: what each is worth, such that the mean of the rows' scores is their score."""
        known = (truth != UNKNOWN_ACTION) * self.weights
        if self.metric == "balanced":
            strata = self.strata(truth)
            totals = np.bincount(strata.ravel(), ((known > 0) * outcomes[:, None]).ravel())
            present = [
                max(1, len(set(column[rows]))) for column, rows in zip(strata.T, known.T > 0, strict=True)
            ]
            row_weights = known * outcomes[:, None] / np.maximum(totals[strata], 1e-300) / present
        else:
            row_weights = known / known.sum(axis=1, keepdims=True) * outcomes[:, None]
        scaled: Floats = row_weights * len(truth) / (row_weights.sum() or 1)
        return scaled

    def row_scores(self, decided: Ints, truth: Ints, row_weights: Floats) -> Floats:
        """What each row adds to the score."""
        return np.asarray((self.credit(decided, truth) * row_weights).sum(axis=-1))

    def scorable(self, truth: Ints) -> Ints:
        return np.flatnonzero((truth != UNKNOWN_ACTION) @ self.weights > 0)

"""Scoring a version's steps on rows whose actions are known."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from dpipe.query.decider import decide_plainly
from dpipe.query.outcome import Outcome
from dpipe.query.voting import Query
from dpipe.rounds.round import Round
from dpipe.rounds.rule import DecisionRule
from dpipe.selection.sums import Sums
from dpipe.space.points import Floats, Ints


@dataclass(frozen=True)
class DecidedSteps:
    """Each step's actions, and what else the served one said."""

    actions: dict[str, Ints]
    confidence: Floats
    ranges: Ints
    unfamiliar: int  # how many situations are

    def sums(self, rule: DecisionRule, truth: Ints, outcomes: Floats, units: Ints) -> Sums:
        return Sums.of(rule.objective, self.actions, self.confidence, truth, outcomes, units, self.ranges)


def decide_steps(
    query: Query, steps: Mapping[str, Round], rule: DecisionRule, serve: Callable[[Round, Query], Outcome]
) -> DecidedSteps:
    values = query.node_index.values
    shape = (len(query), len(values.sizes))
    actions = {name: np.empty(shape, np.int32) for name in steps}
    confidence = np.empty(shape)
    ranges = np.empty((len(query), len(values.amounts), 2), np.int32)
    unfamiliar = 0
    for batch in query.in_batches(list(dict.fromkeys(steps.values()))):
        for name in steps.keys() - {"served"}:
            actions[name][batch.rows] = decide_plainly(batch, steps[name], rule).actions
        outcome = serve(steps["served"], batch)
        actions["served"][batch.rows] = outcome.actions
        confidence[batch.rows] = outcome.confidence(outcome.codes)
        ranges[batch.rows] = outcome.ranges
        unfamiliar += int(outcome.unfamiliar.sum())
    return DecidedSteps(dict(actions), confidence, ranges, unfamiliar)

"""An amount's errors and ranges, on the rows that no choice saw."""

from dataclasses import dataclass

import numpy as np

from dpipe.errors import counted
from dpipe.report import limits
from dpipe.report.charts import Chart, Dot, Series, number_axis
from dpipe.report.estimates import FEWEST_ROWS, Asked, Estimate
from dpipe.report.wording import figure
from dpipe.rounds.confidence import COVERAGE
from dpipe.selection.amount_scores import AmountScores
from dpipe.selection.evidence import Answers
from dpipe.selection.intervals import wilson
from dpipe.selection.scores import Scores
from dpipe.space.parts.kinds import kind_of_part
from dpipe.space.points import Floats
from dpipe.space.schema import Part, Schema

# This share of the true amounts at either end may lie beyond the axes, or one wild amount would set them.
OUTLYING = 0.005


@dataclass(frozen=True)
class AmountAnswers:
    name: str
    scatter: Chart  # decided by true amount
    errors: str
    coverage: str


def review_amounts(answers: Answers, schema: Schema, scores: Scores) -> list[AmountAnswers]:
    """Of the first amounts that these rows know."""
    amounts = [(index, part) for index, part in enumerate(schema.parts) if part.name in scores.amounts]
    return [
        _review(answers, index, part, scores.amounts[part.name]) for index, part in amounts[: limits.PARTS]
    ]


def _review(answers: Answers, index: int, part: Part, scores: AmountScores) -> AmountAnswers:
    rows = answers.truth[:, index] >= 0
    truth, decided = (
        np.array(kind_of_part(part).typed(part, codes[rows, index]), np.float64)
        for codes in (answers.truth, answers.predictions)
    )
    half, most, largest = map(figure, np.quantile(np.abs(decided - truth), [0.5, 0.9, 1]).tolist())
    errors = (
        f"The mean absolute error is {figure(scores.mean_absolute_error)} in {counted(len(truth), 'row')}, "
        f"against {figure(scores.error_of_median)} for the median. Half of the errors are at most {half}, "
        f"nine in ten are at most {most}, and the largest is {largest}."
    )
    name = limits.clipped(part.name)
    coverage = _judge_ranges(scores, Asked.equally(answers.units[rows]))
    return AmountAnswers(name, _scatter(name, truth, decided), errors, coverage)


def _scatter(name: str, truth: Floats, decided: Floats) -> Chart:
    ends = np.quantile(truth, [OUTLYING, 1 - OUTLYING], method="nearest").tolist()
    least = (ends[1] - ends[0]) or abs(ends[0]) or 1
    x, y = (number_axis(title, ends, least=least) for title in ("true amount", "decided amount"))
    pairs = np.column_stack([truth, decided])[limits.spread(len(truth), limits.DOTS)]
    dots = [
        Dot(across, Estimate(down), f"true {true:,.12g}, decided {given:,.12g}")
        for (true, given), (across, down) in zip(
            pairs.tolist(), pairs.clip(x.low, x.high).tolist(), strict=True
        )
    ]
    ideal = Series("ideal", [Dot(end, Estimate(end)) for end in (x.low, x.high)])
    return Chart(name, x, y, [Series("cloud", dots), ideal])


def _judge_ranges(scores: AmountScores, asked: Asked) -> str:
    if scores.coverage is None:
        return "The ranges were fitted on these rows. To check them, score a table of other rows."
    # Which rows were covered is not kept, so the rows of a unit are taken to agree.
    low, high = wilson(scores.coverage, asked.unit_count)
    reading = f"That agrees with {COVERAGE:.0%}, allowing for chance"
    if len(asked.units) < FEWEST_ROWS:
        reading = "The rows are too few to judge them"
    elif high < COVERAGE:
        reading = "They are too narrow"
    elif low > COVERAGE:
        reading = "They are wider than they need to be"
    return (
        f"The ranges cover the true amount in {Estimate(scores.coverage, (low, high))} of "
        f"{counted(len(asked.units), 'row')}, and are {figure(scores.mean_width)} wide on average. {reading}."
    )

"""Calibration and confusions, for each part that is a category, on the rows that no choice saw."""

import math
from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

from dpipe.errors import counted
from dpipe.report import limits
from dpipe.report.charts import Chart, Dot, Series, number_axis
from dpipe.report.estimates import FEWEST_ROWS, Asked, Estimate
from dpipe.report.palette import Symbol, reading_order, symbol_of
from dpipe.report.wording import signed
from dpipe.selection.evidence import Answers
from dpipe.selection.scores import Scores, ranges_of_confidence
from dpipe.space.parts.kinds import kind_of_part
from dpipe.space.points import Floats, Ints, Mask
from dpipe.space.schema import Part, Schema


@dataclass(frozen=True)
class Mistake:
    truth: Symbol
    decided: Symbol
    rows: int
    among: int  # the rows with that truth
    share: Estimate


@dataclass(frozen=True)
class PartAnswers:
    name: str
    rows: int
    right: Estimate
    calibration: Chart
    confidence: str
    # Both are empty if there are too many values for a matrix.
    labels: list[str]
    confusions: list[list[int]]  # truth × decided
    mistakes: list[Mistake]  # the commonest first
    wrong: int  # rows, with those of the mistakes that are not listed


def review_categories(answers: Answers, schema: Schema, scores: Scores) -> list[PartAnswers]:
    """Of the parts that these rows know; if they are many, of those with the most mistakes."""
    known = (answers.truth >= 0) & [not kind_of_part(part).is_estimated for part in schema.parts]
    mistakes = (known & (answers.predictions != answers.truth)).sum(axis=0)
    ranked = [index for index in (-mistakes).argsort(kind="stable").tolist() if known[:, index].any()]
    return [_review_part(answers, index, schema, scores) for index in sorted(ranked[: limits.PARTS])]


def _review_part(answers: Answers, index: int, schema: Schema, scores: Scores) -> PartAnswers:
    part = schema.parts[index]
    name = limits.clipped(part.name)
    rows = answers.truth[:, index] >= 0
    units = answers.units[rows]
    truth = answers.truth[rows, index]
    decided = answers.predictions[rows, index]
    confidence = answers.confidence[rows, index]
    right = truth == decided
    overall = Asked.equally(units).score(right)
    if len(schema.parts) == 1 and math.isclose(overall.mean, scores.score):
        # This is the verdict's score, whose interval may also draw on other folds.
        overall = Estimate(scores.score, scores.interval)
    return PartAnswers(
        name,
        len(units),
        overall,
        _calibration(name, units, confidence, right, overall),
        _judge_confidence(units, confidence, right),
        *_confusions(part, truth, decided),
        _mistakes(part, units, truth, decided),
        int((~right).sum()),
    )


def _calibration(name: str, units: Ints, confidence: Floats, right: Mask, overall: Estimate) -> Chart:
    ranges = ranges_of_confidence(confidence)
    dots = []
    for rows in (ranges == each for each in np.unique(ranges)):
        said = float(confidence[rows].mean())
        score = overall if rows.all() else Asked.equally(units[rows]).score(right[rows])
        dots.append(Dot(said, score, f"{counted(int(rows.sum()), 'row')} at {said:.0%}: right in {score}"))
    x, y = (number_axis(title, [0, 1], percent=True) for title in ("confidence", "right"))
    ideal = Series("ideal", [Dot(0, Estimate(0)), Dot(1, Estimate(1))])
    return Chart(name, x, y, [ideal, Series("measured", dots, "bars")])


def _judge_confidence(units: Ints, confidence: Floats, right: Mask) -> str:
    excess = Asked.equally(units).gain(confidence - right)
    reading = "The two agree, allowing for chance"
    if len(units) < FEWEST_ROWS:
        reading = "The rows are too few to judge it"
    elif excess.is_clear:
        reading = "It is too sure"
    elif excess.is_below(0):
        reading = "It is too modest"
    return (
        f"dpipe is {confidence.mean():.1%} confident on average, and right in {right.mean():.1%} of "
        f"{counted(len(units), 'row')}. {reading} ({signed(excess)} points)."
    )


def _confusions(part: Part, truth: Ints, decided: Ints) -> tuple[list[str], list[list[int]]]:
    codes = sorted(np.union1d(truth, decided).tolist(), key=lambda code: reading_order(_label(part, code)))
    if len(codes) > limits.MATRIX_VALUES:
        return [], []
    counts = Counter(zip(truth.tolist(), decided.tolist(), strict=True))
    matrix = [[counts[right, given] for given in codes] for right in codes]
    return [_label(part, code) for code in codes], matrix


def _mistakes(part: Part, units: Ints, truth: Ints, decided: Ints) -> list[Mistake]:
    wrong = truth != decided
    pairs = Counter(zip(truth[wrong].tolist(), decided[wrong].tolist(), strict=True))
    totals = Counter(truth.tolist())
    # Of two equally common mistakes, the one that spoils more of its value's rows comes first.
    ranked = sorted(pairs, key=lambda pair: (-pairs[pair], totals[pair[0]], pair))
    mistakes = []
    for right, given in ranked[: limits.MISTAKES]:
        rows = truth == right
        share = Asked.equally(units[rows]).score(decided[rows] == given)
        mistakes.append(
            Mistake(_named(part, right), _named(part, given), pairs[right, given], totals[right], share)
        )
    return mistakes


def _named(part: Part, code: int) -> Symbol:
    """A value keeps its name here, even if it is too rare to have a colour of its own."""
    return replace(symbol_of(part, code), name=_label(part, code))


def _label(part: Part, code: int) -> str:
    return limits.clipped(part.values[code]) if code >= 0 else "(undecided)"

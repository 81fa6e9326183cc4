"""Calibration and confusions, part by part, on the rows that no choice saw."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from dpipe.errors import counted
from dpipe.report import limits
from dpipe.report.charts import Chart, Dot, Series, number_axis
from dpipe.report.estimates import Asked, Estimate
from dpipe.report.wording import signed
from dpipe.selection.evidence import Answers
from dpipe.selection.scores import RANGES, Gain
from dpipe.space.points import Floats, Ints, Mask
from dpipe.space.schema import Part, Schema

SHOWN_MISTAKES = 3
FEWEST_ROWS = 30


@dataclass(frozen=True)
class Mistake:
    truth: str
    decided: str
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
    # The commonest values and, if there are more, one label for all the others.
    labels: list[str]
    confusions: list[list[int]]  # truth × decided
    mistakes: list[Mistake]


def review(answers: Answers, schema: Schema) -> list[PartAnswers]:
    """Of the parts that these rows know; if they are many, of those with the most mistakes."""
    known = answers.truth >= 0
    mistakes = (known & (answers.predictions != answers.truth)).sum(axis=0)
    ranked = [index for index in (-mistakes).argsort(kind="stable").tolist() if known[:, index].any()]
    return [_review_part(answers, index, schema.parts[index]) for index in sorted(ranked[: limits.PARTS])]


def _review_part(answers: Answers, index: int, part: Part) -> PartAnswers:
    rows = answers.truth[:, index] >= 0
    units, truth, decided = answers.units[rows], answers.truth[rows, index], answers.predictions[rows, index]
    confidence, right, name = answers.confidence[rows, index], truth == decided, limits.clipped(part.name)
    return PartAnswers(
        name,
        len(units),
        Asked.equally(units).score(right),
        _calibration(name, units, confidence, right),
        _judge_confidence(units, confidence, right),
        *_confusions(part, truth, decided),
        _mistakes(part, units, truth, decided),
    )


def _calibration(name: str, units: Ints, confidence: Floats, right: Mask) -> Chart:
    ranges, dots = (confidence * RANGES).astype(int).clip(max=RANGES - 1), []
    for rows in (ranges == each for each in np.unique(ranges)):
        said, score = float(confidence[rows].mean()), Asked.equally(units[rows]).score(right[rows])
        dots.append(Dot(said, score, f"{counted(int(rows.sum()), 'row')} at {said:.0%}: right in {score}"))
    x, y = (number_axis(title, [0, 1], percent=True) for title in ("confidence", "right"))
    ideal = Series("ideal", [Dot(0, Estimate(0)), Dot(1, Estimate(1))])
    return Chart(name, x, y, [ideal, Series("measured", dots, "bars")])


def _judge_confidence(units: Ints, confidence: Floats, right: Mask) -> str:
    excess = Asked.equally(units).gain(confidence - right)
    reading = "within noise"
    if len(units) < FEWEST_ROWS:
        reading = "too few to judge"
    elif excess.is_clear:
        reading = "too sure"
    elif Gain(-excess.mean, excess.margin).is_clear:
        reading = "too modest"
    return (
        f"{confidence.mean():.1%} confident on average, and right in {right.mean():.1%} of "
        f"{counted(len(units), 'row')}: {reading} ({signed(excess)} points)."
    )


def _confusions(part: Part, truth: Ints, decided: Ints) -> tuple[list[str], list[list[int]]]:
    counts = Counter(truth.tolist())
    counts.update(dict.fromkeys(decided.tolist(), 0))
    shown = sorted((code for code, _ in counts.most_common(limits.VALUES)), key=lambda c: _label(part, c))
    labels = [_label(part, code) for code in shown]
    if len(counts) > len(shown):
        labels.append(f"({counted(len(counts) - len(shown), 'other')})")
    places = {code: place for place, code in enumerate(shown)}
    matrix = np.zeros((len(labels), len(labels)), int)
    for pair in zip(truth.tolist(), decided.tolist(), strict=True):
        matrix[tuple(places.get(code, len(shown)) for code in pair)] += 1
    return labels, matrix.tolist()


def _mistakes(part: Part, units: Ints, truth: Ints, decided: Ints) -> list[Mistake]:
    wrong, mistakes = truth != decided, []
    pairs = Counter(zip(truth[wrong].tolist(), decided[wrong].tolist(), strict=True))
    for (right, given), count in pairs.most_common(SHOWN_MISTAKES):
        rows = truth == right
        share = Asked.equally(units[rows]).score(decided[rows] == given)
        mistakes.append(Mistake(_label(part, right), _label(part, given), count, int(rows.sum()), share))
    return mistakes


def _label(part: Part, code: int) -> str:
    return limits.clipped(part.values[code]) if code >= 0 else "(undecided)"

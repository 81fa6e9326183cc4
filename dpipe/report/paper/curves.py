"""The paper's two figures of score by level: for each k on stored rows, and for each λ on new situations."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np

from dpipe.report import limits
from dpipe.report.charts import Chart, Dot, Rule, Series, level_axis, number_axis, shades
from dpipe.report.estimates import Asked, Estimate
from dpipe.rounds.kinds import VOTE_SIZES
from dpipe.rounds.round import BINDER_COUNTS
from dpipe.selection.evidence import GridScores
from dpipe.space.points import Floats

Scorer = Callable[[Floats], Estimate]


@dataclass(frozen=True)
class Curves:
    charts: list[Chart]
    legend: list[tuple[str, str]]  # style and name
    rules: list[Rule]
    peak: str
    is_thinned: bool


@dataclass(frozen=True)
class _Grid:
    """What both figures share. Row scores have rows on their first axis."""

    epsilons: Sequence[float]
    levels: Sequence[int]
    score: Scorer
    rules: list[Rule]


def draw_curves(grid_scores: GridScores, is_plain: bool, is_share: bool) -> tuple[Curves, Curves]:
    """`is_share` says whether the score is a share of the rows, and so lies between 0 and 1."""
    asked = Asked(grid_scores.units, grid_scores.row_weights)
    score: Scorer = asked.score if is_share else asked.unbounded_score
    rules = [_euclidean(grid_scores.euclidean, score)]
    if not is_plain:
        rules.append(Rule("Weighted vote, in the maps' own distance", "weighted", score(grid_scores.level_o)))
    grid = _Grid(grid_scores.epsilons.tolist(), grid_scores.levels.tolist(), score, rules)
    k = _best(grid_scores.new)[2]
    by_k = _curves(grid, grid_scores.stored, [f"k = {size}" for size in VOTE_SIZES], "")
    by_binders = _curves(
        grid, grid_scores.new[:, :, :, k], [f"λ = {n}" for n in BINDER_COUNTS], f", k = {VOTE_SIZES[k]}"
    )
    return by_k, by_binders


def _euclidean(row_scores: Floats, score: Scorer) -> Rule:
    (best,) = _best(row_scores)
    return Rule(f"Plain vote at its best k ({VOTE_SIZES[best]})", "euclidean", score(row_scores[:, best]))


def _best(row_scores: Floats) -> list[int]:
    totals = row_scores.sum(axis=0, dtype=np.float64).round(4)
    return [int(place) for place in np.unravel_index(totals.argmax(), totals.shape)]


def _extent(lines: Sequence[Series], rules: Sequence[Rule]) -> list[float]:
    banded = [rule.score for rule in rules] + [dot.y for line in lines if line.intervals for dot in line.dots]
    means = [dot.y.mean for line in lines for dot in line.dots]
    return means + [end for score in banded for end in score.interval or [score.mean]]


def _curves(grid: _Grid, row_scores: Floats, names: Sequence[str], fixed: str) -> Curves:
    """`row_scores` is row × ε × level × line."""
    shown = limits.spread(len(grid.levels), limits.LEVELS)
    styles = shades(len(names))
    panels = {}
    for e in limits.spread(len(grid.epsilons), limits.EPSILONS):
        series = []
        best = _best(row_scores[:, e])[1]
        for line, (name, style) in enumerate(zip(names, styles, strict=True)):
            scores = {grid.levels[t]: grid.score(row_scores[:, e, t, line]) for t in shown}
            dots = [Dot(math.log2(t), score, f"{name}, level {t:,}: {score}") for t, score in scores.items()]
            intervals = "band" if len(dots) > 1 else "bars"
            series.append(Series(style, dots, intervals if line == best else ""))
        series.append(series.pop(best))
        panels[f"ε = {grid.epsilons[e]:g}{fixed}"] = series
    x = level_axis([grid.levels[t] for t in shown])
    y = number_axis("score", _extent(list(chain(*panels.values())), grid.rules), percent=True)
    charts = [Chart(title, x, y, series, grid.rules) for title, series in panels.items()]
    e, t, line = _best(row_scores)
    peak = (
        f"The highest point is {grid.score(row_scores[:, e, t, line])}, at ε = {grid.epsilons[e]:g}, "
        f"level {grid.levels[t]:,}{fixed} and {names[line]}. "
        f"On the same rows, the plain vote scores {grid.rules[0].score}"
        + "".join(f", and the weighted one {rule.score}" for rule in grid.rules[1:])
        + "."
    )
    is_thinned = len(shown) < len(grid.levels) or len(charts) < len(grid.epsilons)
    return Curves(charts, list(zip(styles, names, strict=True)), grid.rules, peak, is_thinned)

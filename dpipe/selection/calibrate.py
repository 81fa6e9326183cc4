"""Fitting confidence to held-out rows."""

import math

import numpy as np
from scipy.optimize import isotonic_regression, minimize
from scipy.special import expit, logit

from dpipe.rounds.confidence import COVERAGE, Calibration, Margin
from dpipe.space.points import Floats, Mask

# A curve has about one step for so many rows.
STEP_ROWS = 60
MOST_STEPS = 20
# Each step also counts so many imagined rows, right as often as their share says, and one at even odds.
IMAGINED_ROWS = 6
# Voters may agree by luck, so a range has at least this share of the usual spread.
SPREAD_FLOOR = 0.25
LEAST_FLOOR = 1e-4
# Of a logistic curve's slope, its height, and the further height of the random rows. Those are
# easier than chosen ones, and often too few to say by how much.
PRIOR_MEANS = np.array([1.0, 0.0, 0.5])
PRIOR_DEVIATIONS = np.array([1.0, 2.0, 0.5])
LEAST_SHARE = 0.01


def calibrate(shares: Floats, right: Mask, known: Mask) -> Calibration:
    """From the leading values' shares and whether they were right, each row × part."""
    curves = [_curve(shares[rows, part], right[rows, part]) for part, rows in enumerate(known.T)]
    return Calibration(tuple(shares for shares, _ in curves), tuple(chances for _, chances in curves))


def calibrate_chosen(shares: Floats, right: Mask, known: Mask, is_random: Mask) -> Calibration:
    """The same where most rows were chosen for being hard, and only those that are `is_random` are typical.

    A logistic curve takes its shape from all rows, and its height from the random ones.
    """
    grid = np.linspace(0, 1, MOST_STEPS + 1)
    curves = []
    for part, rows in enumerate(known.T):
        terms = np.column_stack([_log_odds(shares[rows, part]), np.ones(rows.sum()), is_random[rows]])
        slope, *heights = _logistic_fit(terms, right[rows, part])
        curves.append(tuple(expit(max(slope, 0) * _log_odds(grid) + sum(heights)).tolist()))
    return Calibration((tuple(grid.tolist()),) * len(curves), tuple(curves))


def _log_odds(shares: Floats) -> Floats:
    return np.asarray(logit(shares.clip(LEAST_SHARE, 1 - LEAST_SHARE)))


def _logistic_fit(terms: Floats, right: Mask) -> Floats:
    """The likeliest coefficients, under a normal prior on which a share is a chance already."""

    def loss(coefficients: Floats) -> float:
        logits = terms @ coefficients
        prior = np.square((coefficients - PRIOR_MEANS) / PRIOR_DEVIATIONS).sum() / 2
        return float((np.logaddexp(0, logits) - right * logits).sum() + prior)

    return np.asarray(minimize(loss, PRIOR_MEANS).x)


def conformal_margin(errors: Floats, spreads: Floats) -> Margin:
    """Split conformal prediction, from held-out rows' absolute errors and their voters' spreads."""
    floor = max(LEAST_FLOOR, SPREAD_FLOOR * float(spreads.mean()) if len(spreads) else 0)
    rank = math.ceil(COVERAGE * (len(errors) + 1))
    return Margin(
        floor, float(np.sort(errors / (spreads + floor))[rank - 1]) if rank <= len(errors) else None
    )


def _curve(shares: Floats, right: Mask) -> tuple[tuple[float, ...], tuple[float, ...]]:
    if len(shares) < STEP_ROWS:
        # Too few rows to give a shape, so they only set the slope.
        slope = (right.sum() + IMAGINED_ROWS - 1) / (shares.sum() + IMAGINED_ROWS)
        return (0.0, 1.0), (0.0, float(min(slope, 1 - 1 / (len(shares) + IMAGINED_ROWS))))
    shares = shares.round(6)
    # Most rows are often unanimous. Steps of equal width keep the doubtful ones from being lumped together.
    levels = np.linspace(0, 1, min(MOST_STEPS, max(2, len(shares) // STEP_ROWS)) + 1)[1:-1]
    steps = np.unique(
        np.union1d(np.quantile(shares, levels), levels).searchsorted(shares, "right"), return_inverse=True
    )[1]
    rows = np.bincount(steps)
    centres = np.bincount(steps, shares) / rows
    chances = (np.bincount(steps, right) + IMAGINED_ROWS * centres + 0.5) / (rows + IMAGINED_ROWS + 1)
    chances = isotonic_regression(chances, weights=rows + IMAGINED_ROWS).x
    return (0.0, *centres.tolist(), 1.5), (0.0, *chances.tolist(), float(chances[-1]))

"""Fitting confidence to held-out rows of which most were chosen for labelling."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, logit

from dpipe.rounds.confidence import Calibration
from dpipe.selection.calibrate import MOST_STEPS
from dpipe.space.points import Floats, Mask

# Of a logistic curve's slope, its height, and the further height of the random rows. Those are
# easier than chosen ones, and often too few to say by how much.
PRIOR_MEANS = np.array([1.0, 0.0, 0.5])
PRIOR_DEVIATIONS = np.array([1.0, 2.0, 0.5])
LEAST_SHARE = 0.01


def calibrate_chosen(shares: Floats, right: Mask, known: Mask, is_random: Mask) -> Calibration:
    """As `calibrate`, where most rows were chosen for being hard, so that only the random are typical.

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

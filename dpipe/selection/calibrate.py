"""Fitting confidence to held-out rows."""

import numpy as np
from scipy.optimize import isotonic_regression

from dpipe.rounds.confidence import Calibration
from dpipe.space.points import Floats, Mask

# A curve has about one step for so many rows.
STEP_ROWS = 60
MOST_STEPS = 20
# Each step also counts so many imagined rows, right as often as their share says, and one at even odds.
IMAGINED_ROWS = 6


def calibrate(shares: Floats, right: Mask, known: Mask) -> Calibration:
    """From the leading values' shares and whether they were right, each row × part."""
    curves = [_curve(shares[rows, part], right[rows, part]) for part, rows in enumerate(known.T)]
    return Calibration(*zip(*curves, strict=True))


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

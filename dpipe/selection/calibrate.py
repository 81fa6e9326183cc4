"""Fitting confidence to held-out rows."""

import math

import numpy as np

from dpipe.rounds.confidence import COVERAGE, Calibration, Margin
from dpipe.space.points import Floats, Ints, Mask

# A curve has about one step for so many rows.
STEP_ROWS = 60
MOST_STEPS = 20
# Each step also counts so many imagined rows, right as often as their share says, and one at even odds.
IMAGINED_ROWS = 6
# Voters may agree by luck, so a range has at least this share of the usual spread.
SPREAD_FLOOR = 0.25
LEAST_FLOOR = 1e-4


def calibrate(shares: Floats, right: Mask, known: Mask) -> Calibration:
    """From the leading values' shares and whether they were right, each row × part."""
    curves = [_curve(shares[rows, part], right[rows, part]) for part, rows in enumerate(known.T)]
    return Calibration(tuple(shares for shares, _ in curves), tuple(chances for _, chances in curves))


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
    rising = _isotonic(chances, rows + IMAGINED_ROWS).tolist()
    return (0.0, *centres.tolist(), 1.5), (0.0, *rising, rising[-1])


def _isotonic(values: Floats, weights: Ints) -> Floats:
    """Pools adjacent violators. A decision under `where` needs this, and may not wait for SciPy's import."""
    pools: list[tuple[float, int, int]] = []  # the mean, the weight and the length
    for mean, weight in zip(values.tolist(), weights.tolist(), strict=True):
        length = 1
        while pools and pools[-1][0] > mean:
            other, its_weight, its_length = pools.pop()
            mean = (mean * weight + other * its_weight) / (weight + its_weight)
            weight += its_weight
            length += its_length
        pools.append((mean, weight, length))
    return np.repeat([mean for mean, _, _ in pools], [length for _, _, length in pools])

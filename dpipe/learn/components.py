"""Neighbourhood components analysis (Goldberger and others, 2004), with one weight for each feature.

A row picks neighbour j with a chance p_j ∝ exp(−Σ_f u_f g_jf), where g_jf is their squared gap in feature f.
The u maximise Σ log(FLOOR + Σ_j p_j a_j) over the rows, where a_j is how far the two actions agree.
"""

from dataclasses import replace

import numpy as np

from dpipe.learn.sample import Sample
from dpipe.learn.scaling import LEAST_WEIGHT
from dpipe.learn.trials import TILE_ROWS
from dpipe.rounds.objective import Objective
from dpipe.space.cells import sketch
from dpipe.space.distance import Distance
from dpipe.space.parts.scale import positions_of
from dpipe.space.points import Floats, Ints

# With fewer rows or more features, importances give steadier weights.
LEAST_ROWS = 3000
MOST_FEATURES = 100
MOST_ASKED = 2000
CANDIDATES = 40
SEARCHES = 2
STEPS = 15
# It keeps a row with a wrong action from counting for much.
FLOOR = 0.1
# Two amounts agree by 1/e when their positions are so far apart.
AGREEING_GAP = 0.1


def refined(
    objective: Objective, known: Sample, asked: Sample, distance: Distance, counts: tuple[int, ...]
) -> Floats:
    """The logarithms of the factors by which the `distance`'s weights should change."""
    from scipy.optimize import minimize

    asked = asked[:MOST_ASKED]
    stored = distance(known.points)
    points = distance(asked.points)
    logarithms = np.zeros(points.width)
    for _ in range(SEARCHES):
        nearest = _nearest(known, asked, reweighted(distance, logarithms), counts)
        numbers = np.square(points.numbers[:, None] - stored.numbers[nearest])
        words = (points.codes[:, None] != stored.codes[nearest]) * points.word_costs
        gaps = np.concatenate([numbers, words], axis=2)
        # In these units, the tenth neighbour starts with a twentieth of the first one's chance.
        squared = np.sort(gaps.sum(axis=2))[:, :10]
        gaps *= 3 / max(float(np.ptp(squared, axis=1).mean()), 1e-9)
        agreements = _agreements(objective, known.actions[nearest], asked.actions[:, None])
        logarithms = minimize(
            _loss,
            logarithms,
            (gaps, agreements, known.weights[nearest], asked.weights),
            "L-BFGS-B",
            jac=True,
            bounds=[(-5, 5)] * len(logarithms),
            options={"maxiter": STEPS},
        ).x
    return logarithms


def reweighted(distance: Distance, logarithms: Floats) -> Distance:
    """A weight of 0 stays 0."""
    weights = np.array(distance.weights) * np.exp(logarithms)
    weights = np.maximum(weights / weights.max(), LEAST_WEIGHT * (weights > 0))
    return replace(distance, weights=tuple(weights.round(3).tolist()))


def _nearest(known: Sample, asked: Sample, distance: Distance, counts: tuple[int, ...]) -> Ints:
    stored = sketch(distance(known.points), counts)
    vectors = sketch(distance(asked.points), counts)
    norms = np.square(stored).sum(axis=1)
    count = min(CANDIDATES, len(stored))
    tiles = (vectors[start : start + TILE_ROWS] for start in range(0, len(vectors), TILE_ROWS))
    return np.vstack(
        [(norms - 2 * tile @ stored.T).argpartition(count - 1)[:, :count].copy() for tile in tiles]
    )


def _agreements(objective: Objective, theirs: Ints, own: Ints) -> Floats:
    agrees = (theirs == own).astype(np.float64)
    for part in objective.values.amounts:
        gaps = np.abs(positions_of(theirs[..., part]) - positions_of(own[..., part]))
        agrees[..., part] = np.exp(-gaps / AGREEING_GAP)
    agreements: Floats = np.average(agrees * ((theirs >= 0) & (own >= 0)), axis=2, weights=objective.weights)
    return agreements


def _loss(
    logarithms: Floats, gaps: Floats, agreements: Floats, voter_weights: Floats, row_weights: Floats
) -> tuple[float, Floats]:
    """And its gradient. A unit normal prior keeps each u near its start."""
    scales = np.exp(2 * logarithms)
    squared = (gaps @ scales.astype(np.float32)).astype(np.float64)
    chances = np.exp(squared.min(axis=1, keepdims=True) - squared) * voter_weights
    chances /= chances.sum(axis=1, keepdims=True) + 1e-300
    expected = (chances * agreements).sum(axis=1, keepdims=True)
    pulls = row_weights[:, None] * chances * (agreements - expected) / (expected + FLOOR)
    gradient = 2 * scales * (pulls.astype(np.float32).ravel() @ gaps.reshape(-1, len(scales)))
    loss = -row_weights @ np.log(expected[:, 0] + FLOOR) + 2 * logarithms @ logarithms
    return float(loss), gradient + 4 * logarithms

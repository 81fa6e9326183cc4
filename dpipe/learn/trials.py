"""Trying a distance out on the sample: a graded vote of the nearest, marked by its squared error."""

import numpy as np

from dpipe.learn.sample import Sample
from dpipe.rounds.objective import Objective
from dpipe.rounds.votes import FALLOFF, TINY
from dpipe.space.cells import sketch
from dpipe.space.parts.scale import positions_of
from dpipe.space.points import Floats, Points

# How far numbers move towards their ranks, and the power of the importances. The default comes first.
SHAPES = tuple((ranked, power) for ranked in (0.5, 0.0, 1.0) for power in (0.5, 0.0, 1.0))
# A text's or a vector's weight, over that of the heaviest other feature.
BALANCES = (1.0, 0.02, 0.1, 0.3, 3.0, 10.0)
BETAS = (2.0, 0.0, 0.5, 8.0)
VOTERS = 10
GUIDED_VOTERS = 20
# For each third.
MOST_KNOWN = 8000
MOST_ASKED = 700
TILE_ROWS = 128
MOST_DIRECTIONS = 32
KEPT_VARIANCE = 0.995


def losses_of(
    objective: Objective, known: Sample, asked: Sample, points: Points, counts: tuple[int, ...], voters: int
) -> Floats:
    """Asked row × part. `points` are the known rows and then the asked ones, in the distance on trial."""
    vectors = sketch(points, counts)
    values = objective.values
    stored = vectors[: len(known)]
    norms = np.square(vectors[: len(known)]).sum(axis=1)
    all_losses = np.zeros(asked.actions.shape)
    voters = min(voters, len(known))
    for start in range(0, len(asked) if voters else 0, TILE_ROWS):
        rows = slice(start, start + TILE_ROWS)
        scores = norms - 2 * vectors[len(known) :][rows] @ stored.T
        nearest = scores.argpartition(voters - 1)[:, :voters]
        beyond = np.take_along_axis(scores, nearest, axis=1).astype(np.float64)
        beyond -= beyond.min(axis=1, keepdims=True)
        votes = (
            np.exp(-FALLOFF * beyond / (beyond.max(axis=1, keepdims=True) + TINY)) * known.weights[nearest]
        )
        actions = values.of_actions(known.actions[nearest])
        truth = values.of_actions(asked.actions[rows])
        places = np.arange(len(nearest))[:, None]
        totals = np.zeros((len(nearest), values.count))
        np.add.at(
            totals,
            (places[:, :, None], actions.clip(min=0) + values.offsets),
            votes[:, :, None] * (actions >= 0),
        )
        errors = values.shares(totals)
        errors[places, truth.clip(min=0) + values.offsets] -= 1
        losses = np.add.reduceat(np.square(errors), values.offsets, axis=1)
        for part in values.amounts:
            cast = votes * (actions[:, :, part] >= 0)
            means = (cast * positions_of(known.actions[nearest, part])).sum(axis=1) / (
                cast.sum(axis=1) + TINY
            )
            losses[:, part] = 2 * np.abs(means - positions_of(asked.actions[rows, part]))
        all_losses[rows] = losses * (truth >= 0)
    return all_losses


def find_projection(chances: Floats, weights: Floats, features: Floats) -> Floats:
    """From chances to their main directions, at β = 1: as if the features' total variance were 1."""
    scaled = np.sqrt(weights) * (chances - chances.mean(axis=0, dtype=np.float64))
    variances, directions = np.linalg.eigh(scaled.T @ scaled)
    count = min(
        MOST_DIRECTIONS,
        int(variances[::-1].clip(min=0).cumsum().searchsorted(KEPT_VARIANCE * variances.sum())) + 1,
    )
    projection: Floats = np.sqrt(weights)[:, None] * directions[:, ::-1][:, :count]
    return np.asarray(projection * np.sqrt(features.var(axis=0, dtype=np.float64).sum()))

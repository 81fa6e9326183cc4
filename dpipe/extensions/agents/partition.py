"""Compact regions with equal shares of a sample: k-means, with a handicap for each centre."""

import numpy as np

from dpipe.space.points import Floats, Mask

MOVING_ROUNDS = 20
BALANCING_ROUNDS = 10


def balanced_centres(vectors: Floats, count: int, seed: int) -> tuple[Floats, Floats]:
    """Centres c and handicaps h, such that each ‖x − c‖² + h is least for about as many vectors."""
    vectors = vectors.astype(np.float64)
    centres = _spread(vectors, count, np.random.default_rng(seed))
    handicaps = np.zeros(count)
    for round in range(MOVING_ROUNDS + BALANCING_ROUNDS):
        squared = np.square(centres).sum(axis=1)[:, None] - 2 * centres @ vectors.T
        scores = squared + handicaps[:, None]
        for own in range(count):
            # Given the others' handicaps, this one wins exactly its share.
            scores[own] = np.inf
            handicaps[own] = np.quantile(scores.min(axis=0) - squared[own], 1 - 1 / count)
            scores[own] = squared[own] + handicaps[own]
        if round < MOVING_ROUNDS:
            winners = scores.argmin(axis=0)
            for own in np.unique(winners).tolist():
                centres[own] = vectors[winners == own].mean(axis=0)
    return centres, handicaps - handicaps.mean()


def find_reaches(bids: Floats, overlap: float) -> Floats:
    """How far each agent must reach beyond its region to hold 1 + `overlap` times an equal share."""
    share = (1 + overlap) / bids.shape[1]
    if share >= 1:
        return np.full(bids.shape[1], np.inf)
    return np.asarray(-np.quantile(bids, 1 - share, axis=0) * (overlap > 0))


def holders(bids: Floats, reaches: Floats) -> Mask:
    """Situation × agent. The best bidder always holds it."""
    held: Mask = (bids == bids.max(axis=1, keepdims=True)) | (bids > -reaches)
    return held


def _spread(vectors: Floats, count: int, random: np.random.Generator) -> Floats:
    """k-means++. At least `count` of the vectors differ."""
    centres = [vectors[random.integers(len(vectors))]]
    squared = np.full(len(vectors), np.inf)
    while len(centres) < count:
        squared = np.minimum(squared, np.square(vectors - centres[-1]).sum(axis=1))
        centres.append(vectors[random.choice(len(vectors), p=squared / squared.sum())])
    return np.array(centres)

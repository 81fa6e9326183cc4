"""Dividing a sample into compact regions of equal size, by k-means with an offset for each centre."""

import numpy as np

from dpipe.space.points import Floats, Mask

MOVING_ROUNDS = 20
BALANCING_ROUNDS = 10


def balanced_centres(vectors: Floats, count: int, seed: int) -> tuple[Floats, Floats]:
    """Return centres c and handicaps h such that each ‖x − c‖² + h is least for equally many vectors."""
    vectors = vectors.astype(np.float64)
    centres = _first_centres(vectors, count, np.random.default_rng(seed))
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
    """Find how far each agent must reach beyond its region to hold 1 + `overlap` equal shares."""
    share = (1 + overlap) / bids.shape[1]
    if share >= 1:
        return np.full(bids.shape[1], np.inf)
    return np.asarray(-np.quantile(bids, 1 - share, axis=0) * (overlap > 0))


def holders(bids: Floats, reaches: Floats) -> Mask:
    """Return which agents hold each situation, as situation × agent. The highest bidder always does."""
    held: Mask = (bids == bids.max(axis=1, keepdims=True)) | (bids > -reaches)
    return held


def _first_centres(vectors: Floats, count: int, random: np.random.Generator) -> Floats:
    """Choose the first centres by k-means++. At least `count` of the vectors must differ."""
    centres = [vectors[random.integers(len(vectors))]]
    squared = np.full(len(vectors), np.inf)
    while len(centres) < count:
        squared = np.minimum(squared, np.square(vectors - centres[-1]).sum(axis=1))
        centres.append(vectors[random.choice(len(vectors), p=squared / squared.sum())])
    return np.array(centres)

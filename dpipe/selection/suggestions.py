"""Which situations to label next: those nearest to the centres of a weighted k-means.

The labelled situations are centres that stay where they are, so a batch fills the gaps between them, and
holds no near-duplicates. A situation weighs as much as the version is in doubt about it.
"""

import numpy as np

from dpipe.space.cells import Centres
from dpipe.space.points import Floats, Ints

DIMENSIONS = 96
# Each new centre is the best of so many draws, as in greedy k-means++.
DRAWS = 8
LLOYD_ROUNDS = 12


def representatives(vectors: Floats, weights: Floats, labelled: Floats, count: int, seed: int) -> Ints:
    """Up to `count` rows of the distinct `vectors`, those that stand for most weight first."""
    if not len(vectors) or not count:
        return np.empty(0, np.int64)
    vectors, labelled = _reduced(vectors, labelled)
    norms = np.square(vectors).sum(axis=1)
    # With no label yet, every situation starts further from one than from any other situation.
    gaps = (
        Centres(labelled).nearest(vectors)[1][:, 0]
        if len(labelled)
        else np.full(len(vectors), 4 * norms.max() + 1)
    )
    centres = vectors[_starts(vectors, weights, gaps, count, np.random.default_rng(seed))]
    if not len(centres):
        return np.empty(0, np.int64)
    for _ in range(LLOYD_ROUNDS):
        nearest, squared = (each[:, 0] for each in Centres(centres).nearest(vectors))
        pulls = weights * (squared <= gaps)
        masses = np.bincount(nearest, pulls, len(centres))
        sums = np.column_stack([np.bincount(nearest, pulls * column, len(centres)) for column in vectors.T])
        centres[masses > 0] = sums[masses > 0] / masses[masses > 0, None]
    chosen = []
    norms[gaps <= 0] = np.inf
    for centre in centres[(-masses).argsort(kind="stable")]:
        chosen.append((norms - 2 * vectors @ centre).argmin())
        norms[chosen[-1]] = np.inf
    return np.array(chosen)


def _reduced(vectors: Floats, others: Floats) -> tuple[Floats, Floats]:
    """Both along the first principal components of `vectors`."""
    mean = vectors.mean(axis=0)
    vectors = vectors - mean
    others = others - mean
    if vectors.shape[1] <= DIMENSIONS:
        return vectors, others
    directions = np.linalg.eigh((vectors.T @ vectors).astype(np.float64))[1][:, -DIMENSIONS:].astype(
        np.float32
    )
    return vectors @ directions, others @ directions


def _starts(
    vectors: Floats, weights: Floats, gaps: Floats, count: int, random: np.random.Generator
) -> list[int]:
    norms = np.square(vectors).sum(axis=1)
    gaps = gaps.copy()
    starts: list[int] = []
    while len(starts) < count and (chances := weights * gaps).any():
        drawn = random.choice(len(vectors), DRAWS, p=chances / chances.sum())
        squared = (norms[:, None] - 2 * vectors @ vectors[drawn].T + norms[drawn]).clip(min=1e-12)
        left = np.minimum(squared, gaps[:, None])
        best = (weights @ left).argmin()
        starts.append(int(drawn[best]))
        gaps = left[:, best]
        gaps[starts[-1]] = 0
    return starts

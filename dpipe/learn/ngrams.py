"""Fitting the built-in encoder of text on a sample: TF-IDF, and its truncated SVD. No action is read."""

from collections.abc import Sequence

import numpy as np

from dpipe.space.hashing import Hashes
from dpipe.space.text.ngrams import DIMENSIONS, NgramEncoder

MOST_NGRAMS = 1 << 15
POWER_ITERATIONS = 2
# A direction this much weaker than the first is rounding.
LEAST_STRENGTH = 1e-3


def fit_ngrams(texts: Sequence[Hashes]) -> NgramEncoder:
    """From the n-grams of each text."""
    from scipy import sparse
    from sklearn.preprocessing import normalize
    from sklearn.utils.extmath import randomized_svd

    ngrams, columns, counts = np.unique(np.concatenate(texts), return_inverse=True, return_counts=True)
    kept = np.sort((-counts).argsort(kind="stable")[:MOST_NGRAMS])
    rarities = (1 + np.log((1 + len(texts)) / (1 + counts))).astype(np.float32)
    starts = np.cumsum([0, *map(len, texts)])
    matrix = normalize(sparse.csr_array((rarities[columns], columns, starts))[:, kept])
    del columns
    size = min(DIMENSIONS, *matrix.shape)
    _, strengths, rows = randomized_svd(matrix, size, n_iter=POWER_ITERATIONS, random_state=0)
    rows = rows[strengths > LEAST_STRENGTH * strengths[0]]
    rows *= rarities[kept]
    rows *= np.iinfo(np.int16).max / max(rows.max(), -rows.min())
    return NgramEncoder(ngrams[kept], np.ascontiguousarray(rows.round(out=rows).T, np.int16))

"""Fitting the built-in encoder of text on a sample: TF-IDF, and its truncated SVD. No action is read."""

from collections.abc import Sequence

import numpy as np

from dpipe.space.hashing import Hashes
from dpipe.space.points import Ints
from dpipe.space.text.ngrams import DIMENSIONS, NgramEncoder, find_ngrams, hash_ngrams

MOST_NGRAMS = 1 << 15
POWER_ITERATIONS = 2
# A direction this much weaker than the first is rounding.
LEAST_STRENGTH = 1e-3


def fit_ngrams(texts: Sequence[str]) -> NgramEncoder:
    from scipy import sparse
    from sklearn.preprocessing import normalize
    from sklearn.utils.extmath import randomized_svd

    ngrams, counts = _commonest(texts)
    rarities = (1 + np.log((1 + len(texts)) / (1 + counts))).astype(np.float32)
    found = [find_ngrams(ngrams, text).astype(np.int32) for text in texts]
    starts = np.cumsum([0, *map(len, found)], dtype=np.int32)
    columns = np.concatenate(found)
    del found
    matrix = normalize(sparse.csr_array((rarities[columns], columns, starts)), copy=False)
    size = min(DIMENSIONS, *matrix.shape)
    _, strengths, rows = randomized_svd(matrix, size, n_iter=POWER_ITERATIONS, random_state=0)
    rows = rows[: np.count_nonzero(strengths > LEAST_STRENGTH * strengths[0])]
    rows *= rarities
    rows *= np.iinfo(np.int16).max / max(rows.max(), -rows.min())
    return NgramEncoder(ngrams, np.ascontiguousarray(rows.round(out=rows).T, np.int16))


def _commonest(texts: Sequence[str]) -> tuple[Hashes, Ints]:
    """The n-grams that most texts have, in ascending order, and how many have each."""
    ngrams, counts = np.unique(np.concatenate([hash_ngrams(text) for text in texts]), return_counts=True)
    kept = np.sort((-counts).argsort(kind="stable")[:MOST_NGRAMS])
    return ngrams[kept], counts[kept]

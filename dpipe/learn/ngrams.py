"""Fitting the built-in encoder of text on a sample: TF-IDF, and its truncated SVD. No action is read."""

from collections.abc import Sequence

import numpy as np

from dpipe.space.hashing import Hashes
from dpipe.space.points import Floats, Ints
from dpipe.space.text.ngrams import (
    SKETCH_DIMENSIONS,
    SVD_DIMENSIONS,
    NgramEncoder,
    find_ngrams,
    hash_ngrams,
    sketch_entries,
)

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
    found = [find_ngrams(ngrams, hash_ngrams(text))[0].astype(np.int32) for text in texts]
    starts = np.cumsum([0, *map(len, found)], dtype=np.int32)
    columns = np.concatenate(found)
    del found
    matrix = normalize(sparse.csr_array((rarities[columns], columns, starts)), copy=False)
    size = min(SVD_DIMENSIONS, *matrix.shape)
    _, strengths, rows = randomized_svd(matrix, size, n_iter=POWER_ITERATIONS, random_state=0)
    rows = rows[: np.count_nonzero(strengths > LEAST_STRENGTH * strengths[0])]
    # While the SVD keeps all of the sample, the sketch counts in full, and a new text is then as far from
    # the stored ones as a held-out one is. The more the SVD drops as noise, the less the sketch counts.
    sketch_weight = float(np.square(strengths).sum() / len(texts)) ** 2
    rows = np.vstack([rows, sketch_weight * _sketch_of_rest(ngrams, rows)])
    rows *= rarities
    # An unknown n-gram weighs as it would if its text had been in the sample.
    unknown = sketch_weight * (1 + np.log((1 + len(texts)) / 2))
    scale = np.iinfo(np.int16).max / max(rows.max(), -rows.min())
    rows *= scale
    directions = np.ascontiguousarray(rows.round(out=rows).T, np.int16)
    return NgramEncoder(ngrams, directions, np.array([round(unknown * scale)], np.int32))


def _sketch_of_rest(ngrams: Hashes, rows: Floats) -> Floats:
    """Sketch dimension × n-gram: the count sketch of what is at right angles to the orthonormal `rows`."""
    sketch = np.zeros((SKETCH_DIMENSIONS, len(ngrams)), np.float32)
    columns, signs = sketch_entries(ngrams)
    sketch[columns, np.arange(len(ngrams))] = signs
    sketch -= sketch @ rows.T @ rows
    return sketch


def _commonest(texts: Sequence[str]) -> tuple[Hashes, Ints]:
    """The n-grams that most texts have, in ascending order, and how many have each."""
    ngrams, counts = np.unique(np.concatenate([hash_ngrams(text) for text in texts]), return_counts=True)
    kept = np.sort((-counts).argsort(kind="stable")[:MOST_NGRAMS])
    return ngrams[kept], counts[kept]

"""The guide's logistic regression, which does much with the many columns of a text or a vector."""

import math

import numpy as np

from dpipe.learn import export
from dpipe.space.guide import Guide, Inputs
from dpipe.space.points import Floats, Ints

LOGISTIC_ROWS = 4000
# It sees a vector with this total variance, and whitened, with the covariance shrunk by this much.
VECTOR_VARIANCE = 4.0
SHRINKAGE = 2.0


def fit_logistic(
    layout: Inputs, inputs: Floats, classes: Ints, weights: Floats | None, values: Ints
) -> Guide:
    from sklearn.linear_model import LogisticRegression

    most = len(inputs) if layout.vectors else min(len(inputs), LOGISTIC_ROWS)
    rows = np.union1d(np.arange(most), np.unique(classes, return_index=True)[1])
    # A word's code is no quantity.
    seen = inputs[rows, : inputs.shape[1] - len(layout.coded)].astype(np.float64)
    spans = [slice(start, stop - 1) for start, stop in layout.vectors]
    whitenings = [_whiten(seen[:, span], classes[rows]) for span in spans]
    logistic = LogisticRegression(C=3.0, max_iter=60).fit(
        seen, classes[rows], None if weights is None else weights[rows]
    )
    for span, (mean, matrix) in zip(spans, whitenings, strict=True):
        logistic.coef_[:, span] = logistic.coef_[:, span] @ matrix.T
        logistic.intercept_ -= logistic.coef_[:, span] @ mean
    return export.of_logistic(logistic, values, inputs.shape[1])


def _whiten(vectors: Floats, classes: Ints) -> tuple[Floats, Floats]:
    """In place, so that the penalty falls most on the directions in which one class's rows differ.

    Gives the mean that it took off, and the matrix that it then multiplied by.
    """
    mean = vectors.mean(axis=0)
    vectors -= mean
    sums = np.zeros((classes.max() + 1, vectors.shape[1]))
    np.add.at(sums, classes, vectors)
    scatter = vectors.T @ vectors
    within, directions = np.linalg.eigh(scatter - sums.T @ (sums / np.bincount(classes)[:, None]))
    matrix = directions / np.sqrt(within.clip(min=0) + SHRINKAGE * abs(within.mean()) + 1e-9)
    variance = float((matrix * (scatter @ matrix)).sum()) / len(vectors)
    matrix *= math.sqrt(VECTOR_VARIANCE / variance) if variance > 1e-12 else 0
    vectors[:] = vectors @ matrix
    return mean, matrix

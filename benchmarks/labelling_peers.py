"""What a user would try in place of `dpipe suggest`. Each answers the asked vectors at each total."""

from collections.abc import Iterator, Sequence

import numpy as np


def margin_sampling(
    pool: np.ndarray, asked: np.ndarray, labels: np.ndarray, totals: Sequence[int], seed: int
) -> Iterator[np.ndarray]:
    """Logistic regression, which asks for the smallest margins after a random first batch."""
    from sklearn.linear_model import LogisticRegression

    known = np.random.default_rng(seed).permutation(len(pool))[: totals[0]]
    margins = np.zeros(len(pool))
    for total in totals:
        margins[known] = np.inf
        known = np.append(known, margins.argsort()[: total - len(known)])
        model = LogisticRegression(C=100, max_iter=200).fit(pool[known], labels[known])
        margins = np.diff(np.sort(model.predict_proba(pool), axis=1)[:, -2:])[:, 0]
        yield model.predict(asked)


def label_spreading(
    pool: np.ndarray, asked: np.ndarray, labels: np.ndarray, totals: Sequence[int], seed: int
) -> Iterator[np.ndarray]:
    """On random labels, over a symmetric graph of 15 neighbours that also holds the asked vectors."""
    from sklearn.neighbors import kneighbors_graph
    from sklearn.semi_supervised import LabelSpreading

    vectors = np.vstack([pool, asked])
    graph = kneighbors_graph(vectors, 15)
    order = np.random.default_rng(seed).permutation(len(pool))
    for total in totals:
        given = np.full(len(vectors), -1)
        given[order[:total]] = labels[order[:total]]
        model = LabelSpreading(kernel=lambda *_: graph.maximum(graph.T), alpha=0.9).fit(vectors, given)
        yield model.transduction_[len(pool) :]


def graph_learning(
    pool: np.ndarray, asked: np.ndarray, labels: np.ndarray, totals: Sequence[int], seed: int
) -> Iterator[np.ndarray]:
    """graphlearning's Poisson learning with its uncertainty sampling, in proportion to the uncertainty."""
    import graphlearning
    from sklearn.neighbors import NearestNeighbors

    vectors = np.vstack([pool, asked])
    distances, nearest = NearestNeighbors(n_neighbors=16).fit(vectors).kneighbors(vectors)
    weights = graphlearning.weightmatrix.knn(None, 15, knn_data=(nearest, distances))
    model = graphlearning.ssl.poisson(weights, solver="gradient_descent", max_iter=100)
    random = np.random.default_rng(seed)
    # It needs every class from the start, so it is given one example of each.
    order = random.permutation(len(pool))
    firsts = order[np.unique(labels[order], return_index=True)[1]]
    known = np.append(firsts, order[~np.isin(order, firsts)])[: totals[0]]
    sampling = graphlearning.active_learning.unc_sampling()
    for total in totals:
        if total > len(known):
            left = np.setdiff1d(np.arange(len(pool)), known)
            doubts = sampling.compute(model.prob, left)
            chances = np.exp(10 * (doubts - doubts.max()) / np.ptp(doubts))
            known = np.append(
                known, random.choice(left, total - len(known), replace=False, p=chances / chances.sum())
            )
        yield model.fit_predict(known, labels[known])[len(pool) :]


PEERS = {
    "margin sampling": margin_sampling,
    "LabelSpreading": label_spreading,
    "graphlearning": graph_learning,
}

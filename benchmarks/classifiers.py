"""Classifiers as peers: one for each part, tuned by cross-validation on the base's labels."""

import warnings
from functools import partial

import lightgbm
import numpy as np
import pandas as pd
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import GroupKFold
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import MinMaxScaler, OneHotEncoder
from sklearn.semi_supervised import LabelSpreading

from benchmarks.trials import Split, score

NEIGHBOR_GRID = [(k, power) for k in (1, 3, 5, 10, 20, 30, 40) for power in (0, 1)]
FOREST_GRID = [{}, {"min_samples_leaf": 5}, {"min_samples_leaf": 3, "max_features": 0.4}]
# Each is also tuned in its number of trees.
BOOSTING_GRID = [{"min_data_in_leaf": 20}, {"min_data_in_leaf": 3, "max_depth": 4, "min_data_in_bin": 1}]
BOOSTING_ROUNDS, PATIENCE = 300, 20
SPREADING_GRID = [(k, alpha) for k in (7, 15) for alpha in (0.2, 0.9, 0.99)]
# For trees, a feature with more words than this is one column, which ranks them by how common they are.
# Boosting also tries that column as categories.
TREE_WORDS = 8


def vectors(data: Split, most_words: float = np.inf) -> tuple[np.ndarray, list[int]]:
    """The base's rows and then the test's: numbers in [0, 1], and different words 1 apart.

    Beside them, the columns that hold words as codes.
    """
    columns, coded, fitted = [], [], slice(len(data.base))
    for _, cells in pd.concat([data.base, data.test])[data.features].items():
        numbers = pd.to_numeric(cells, errors="coerce")
        if (numbers.notna() == (cells != "")).all() and numbers[fitted].notna().any():
            filled = numbers.fillna(numbers[fitted].mean()).to_numpy()[:, None]
            columns.append(MinMaxScaler().fit(filled[fitted]).transform(filled))
        elif len(counts := cells[fitted].value_counts()) > most_words:
            coded.append(sum(column.shape[1] for column in columns))
            columns.append(counts.index.get_indexer(cells)[:, None] % (len(counts) + 1))
        else:
            words = cells.to_numpy()[:, None]
            encoder = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
            columns.append(encoder.fit(words[fitted]).transform(words) / np.sqrt(2))
    return np.hstack(columns, dtype=np.float32), coded


def peer_scores(data: Split, seed: int) -> dict[str, list[float]]:
    """Each peer's score on each test row."""
    warnings.simplefilter("ignore")
    action, size = data.roles["action"], len(data.base)
    (plain, _), (narrow, coded) = vectors(data), vectors(data, TREE_WORDS)
    groups = data.base[data.roles["group"]].to_numpy() if data.roles["group"] else np.arange(size)
    peers = {
        "neighbors": (partial(_neighbors, {}), plain),
        "forest": (partial(_forest, seed), narrow),
        "boosting": (partial(_boosting, seed, coded), narrow),
    }
    if (data.base[action] == "").to_numpy().mean() > 0.3:
        peers["spreading"] = (partial(_spreading, {}), plain)
    scores = {}
    for name, (peer, x) in peers.items():
        decided = {}
        for part in action:
            rows = np.flatnonzero(data.base[part] != "")
            values, y = np.unique(data.base[part].to_numpy()[rows], return_inverse=True)
            cutter = GroupKFold(3 if len(rows) > 2000 else 5, shuffle=True, random_state=seed)
            folds = list(cutter.split(rows, groups=groups[rows]))
            codes = peer(x[:size], rows, y, folds, x[size:]) if len(values) > 1 else [0] * len(data.test)
            decided[part] = values[codes]
        scores[name] = score(pd.DataFrame(decided), data.test[action]).tolist()
    return scores


def _best(grid, predict, y, folds):
    return max(
        grid, key=lambda setting: sum((predict(setting, fit, ask) == y[ask]).sum() for fit, ask in folds)
    )


def _neighbors(searches, x, rows, y, folds, test):
    def predict(setting, fit, ask):
        # One search serves every k, and every part that is known in the same rows.
        if (key := rows[fit].tobytes()) not in searches:
            search = NearestNeighbors(n_neighbors=min(40, len(fit))).fit(x[rows[fit]])
            searches[key] = search.kneighbors(test if ask is None else x[rows[ask]])
        (k, power), (distances, nearest) = setting, searches[key]
        votes = np.zeros((len(nearest), y.max() + 1))
        weights = (distances[:, :k] + 1e-9) ** -power
        np.add.at(votes, (np.arange(len(nearest))[:, None], y[fit][nearest[:, :k]]), weights)
        return votes.argmax(axis=1)

    return predict(_best(NEIGHBOR_GRID, predict, y, folds), np.arange(len(y)), None)


def _forest(seed, x, rows, y, folds, test):
    def fitted(setting, trees, fit):
        return RandomForestClassifier(trees, random_state=seed, **setting).fit(x[rows[fit]], y[fit])

    best = _best(FOREST_GRID, lambda s, fit, ask: fitted(s, 30, fit).predict(x[rows[ask]]), y, folds)
    return fitted(best, 200, slice(None)).predict(test)


def _boosting(seed, coded, x, rows, y, folds, test):
    classes = int(y.max()) + 1
    loss = {"objective": "multiclass", "num_class": classes} if classes > 2 else {"objective": "binary"}
    shared = {**loss, "lambda_l2": 1, "seed": seed, "verbose": -1, "num_threads": 1, "force_col_wise": True}
    runs = []
    categorical = [BOOSTING_GRID[0] | {"categorical_column": coded}] if coded else []
    for setting in BOOSTING_GRID + categorical:
        options = (
            shared
            | setting
            | {
                "metric": ["multi_error", "multi_logloss"]
                if classes > 2
                else ["binary_error", "binary_logloss"]
            }
        )
        errors, losses = [], []

        def watch(state, errors=errors, losses=losses):
            error, loss = (result[2] for result in state.evaluation_result_list)
            errors.append(error)
            losses.append(loss)
            # It stops once neither has fallen for a while.
            if len(errors) > max(np.argmin(errors), np.argmin(losses)) + PATIENCE:
                raise lightgbm.EarlyStopException(len(errors) - 1, state.evaluation_result_list)

        lightgbm.cv(options, lightgbm.Dataset(x[rows], y), BOOSTING_ROUNDS, folds, callbacks=[watch])
        runs += [
            (round(error, 9), loss, i + 1, setting)
            for i, (error, loss) in enumerate(zip(errors, losses, strict=True))
        ]
    *_, rounds, setting = min(runs, key=lambda run: run[:2])
    chances = lightgbm.train(shared | setting, lightgbm.Dataset(x[rows], y), rounds).predict(test)
    return chances.argmax(axis=1) if classes > 2 else (chances > 0.5).astype(int)


def _spreading(graphs, x, rows, y, folds, test):
    def kernel(k, left, right):
        if (key := (k, len(left), len(right))) not in graphs:
            graphs[key] = NearestNeighbors(n_neighbors=k).fit(left).kneighbors_graph(right)
        return graphs[key]

    def predict(setting, fit, ask):
        k, alpha = setting
        labels = np.full(len(x), -1)
        labels[rows[fit]] = y[fit]
        model = LabelSpreading(kernel=lambda a, b: kernel(k, a, b).copy(), alpha=alpha, max_iter=100)
        model.fit(x, labels)
        asked, spread = test if ask is None else x[rows[ask]], model.label_distributions_
        chances = kernel(k, x, test) @ spread if ask is None else spread[rows[ask]]
        # Where no label has spread to, the nearest one decides.
        nearest = NearestNeighbors(n_neighbors=1).fit(x[rows[fit]]).kneighbors(asked)[1][:, 0]
        return np.where(chances.sum(axis=1) > 0, model.classes_[chances.argmax(axis=1)], y[fit][nearest])

    return predict(_best(SPREADING_GRID, predict, y, folds), np.arange(len(y)), None)

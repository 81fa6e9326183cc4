"""Fitted scikit-learn models as a guide's plain arrays. `values` has each class's value."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dpipe.learn.binning import Bins
from dpipe.space.guide import Guide
from dpipe.space.points import Floats, Ints, Mask


@dataclass(frozen=True)
class _Tree:
    inputs: Ints
    thresholds: Floats
    children: Ints
    is_leaf: Mask
    # Entries: the leaf of each, rising, its slot and its amount.
    leaves: Ints
    slots: Ints
    amounts: Floats


def of_forest(forest: Any, values: Ints) -> Guide:
    trees = []
    for tree in (estimator.tree_ for estimator in forest.estimators_):
        is_leaf = tree.children_left < 0
        shares = tree.value[:, 0]
        leaves, slots = np.nonzero(shares * is_leaf[:, None])
        children = np.column_stack([tree.children_left, tree.children_right])
        amounts = shares[leaves, slots] / len(forest.estimators_)
        trees.append(_Tree(tree.feature, tree.threshold, children, is_leaf, leaves, slots, amounts))
    return _guide(trees, np.zeros((forest.n_features_in_ + 1, len(values))), values, logits=False)


def of_boosting(boosting: Any, bins: Bins, values: Ints, rounds: int) -> Guide:
    """The first so many rounds of a model that was fitted on the bins' codes, as a guide for the inputs.

    The trees are private to scikit-learn, so a test compares the results.
    """
    # With two classes there is one logit, which is the second's.
    first = int(len(values) == 2)
    trees = []
    for predictors in boosting._predictors[:rounds]:
        for slot, nodes in enumerate((predictor.nodes for predictor in predictors), first):
            is_leaf = nodes["is_leaf"] != 0
            leaves = np.flatnonzero(is_leaf)
            children = np.column_stack([nodes["left"], nodes["right"]])
            entries = (leaves, np.full(len(leaves), slot), nodes["value"][leaves])
            thresholds = bins.thresholds(nodes["feature_idx"], nodes["num_threshold"])
            trees.append(_Tree(nodes["feature_idx"], thresholds, children, is_leaf, *entries))
    linear = np.zeros((boosting.n_features_in_ + 1, len(values)))
    linear[-1, first:] = boosting._baseline_prediction.ravel()
    return _guide(trees, linear, values, logits=True)


def of_logistic(logistic: Any, values: Ints, inputs: int) -> Guide:
    """It may have seen only the first of the guide's `inputs`."""
    first = int(len(values) == 2)
    linear = np.zeros((inputs + 1, len(values)))
    linear[: logistic.n_features_in_, first:], linear[-1, first:] = logistic.coef_.T, logistic.intercept_
    return _guide([], linear, values, logits=True)


def widened(guide: Guide, columns: Ints, inputs: int) -> Guide:
    """A guide that was fitted on these columns alone, as one for all the inputs."""
    linear = np.zeros((inputs + 1, len(guide.values)))
    linear[np.append(columns, inputs)] = guide.linear
    return replace(guide, inputs=columns[guide.inputs].astype(np.int32), linear=linear)


def constant(value: int, inputs: int) -> Guide:
    return _guide([], np.append(np.zeros(inputs), 1.0)[:, None], np.array([value]), logits=False)


def _guide(trees: Sequence[_Tree], linear: Floats, values: Ints, *, logits: bool) -> Guide:
    def joined(name: str, dtype: type) -> Any:
        return np.concatenate([getattr(tree, name) for tree in trees] or [[]]).astype(dtype)

    sizes = [len(tree.inputs) for tree in trees]
    roots = np.cumsum([0, *sizes])[:-1]
    is_leaf = joined("is_leaf", bool)
    branches = np.arange(len(is_leaf))
    children = joined("children", np.int64).reshape(-1, 2) + roots.repeat(sizes)[:, None]
    leaves = joined("leaves", np.int64) + roots.repeat([len(tree.leaves) for tree in trees])
    # Inputs are float32, so a threshold that is rounded down sends each of them the same way.
    exact = joined("thresholds", np.float64)
    rounded = joined("thresholds", np.float32)
    return Guide(
        roots=roots.astype(np.int32),
        inputs=np.where(is_leaf, 0, joined("inputs", np.int32)),
        thresholds=np.where(rounded > exact, np.nextafter(rounded, np.float32(-np.inf)), rounded),
        children=np.where(is_leaf[:, None], branches[:, None], children).astype(np.int32),
        entry_starts=leaves.searchsorted(np.arange(len(branches) + 1)).astype(np.int32),
        slots=joined("slots", np.int32),
        amounts=joined("amounts", np.float32),
        linear=linear,
        models=np.zeros(len(values), np.int32),
        logits=np.full(len(values), logits),
        values=values.astype(np.int32),
        says=np.ones(len(values)),
        subsets=np.full(len(branches), -1, np.int32),
        in_subset=np.zeros((0, 1), np.uint8),
    )

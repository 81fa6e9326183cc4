"""Fitted models as a guide's plain arrays. `values` has each class's value."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice, pairwise
from typing import Any

import numpy as np

from dpipe.space.guide import Guide
from dpipe.space.points import Floats, Ints, Mask


@dataclass(frozen=True)
class _Trees:
    """Their branches, end to end. A child is numbered within its tree."""

    sizes: Ints
    inputs: Ints
    thresholds: Floats
    children: Ints
    is_leaf: Mask
    # Entries: the leaf of each, rising, its slot and its amount.
    leaves: Ints
    slots: Ints
    amounts: Floats


_NO_TREES = _Trees(*(np.empty(0, kind) for kind in (int, int, float, int, bool, int, int, float)))


def of_forest(grown: Sequence[Any], values: Ints) -> Guide:
    """The mean of scikit-learn's trees, each given as its estimator's `tree_`."""
    pieces = []
    root = 0
    for tree in grown:
        is_leaf = tree.children_left < 0
        shares = tree.value[:, 0]
        # Every leaf needs an entry, even if its amount is 0.
        is_largest = np.arange(len(values)) == shares.argmax(axis=1)[:, None]
        leaves, slots = np.nonzero(((shares != 0) | is_largest) & is_leaf[:, None])
        children = np.column_stack([tree.children_left, tree.children_right])
        entries = (root + leaves, slots, shares[leaves, slots] / len(grown))
        pieces.append(([len(is_leaf)], tree.feature, tree.threshold, children, is_leaf, *entries))
        root += len(is_leaf)
    trees = _Trees(*(np.concatenate(each) for each in zip(*pieces, strict=True)))
    return _guide(trees, np.zeros((grown[0].n_features + 1, len(values))), values, logits=False)


def of_boosting(dump: str, values: Ints, inputs: int, rounds: int, *, logits: bool) -> Guide:
    """The first so many rounds of a LightGBM model, from the text that its `model_to_string` gives."""
    # With two classes there is one logit, which is the second's.
    slots = np.arange(int(len(values) == 2), len(values))

    def numbers(name: str, dtype: type = np.int64) -> Any:
        """Those of all the trees, end to end."""
        return np.array(" ".join(re.findall(f"\n{name}=(.*)", dump)[: rounds * len(slots)]).split(), dtype)

    # LightGBM lists a tree's splits and its leaves apart, and calls leaf i the child ~i.
    leaf_counts = numbers("num_leaves")
    split_counts = leaf_counts - 1
    is_leaf = np.tile([False, True], len(leaf_counts)).repeat(np.c_[split_counts, leaf_counts].ravel())
    pairs = np.column_stack([numbers("left_child"), numbers("right_child")])
    pairs = np.where(pairs < 0, split_counts.repeat(split_counts)[:, None] + ~pairs, pairs)
    # It sends the codes of a categorical split's bit set to the first child.
    is_categorical = numbers("decision_type") & 1 > 0
    pairs[is_categorical] = pairs[is_categorical, ::-1]

    def by_branch(of_splits: Any) -> Any:
        spread = np.zeros((len(is_leaf), *of_splits.shape[1:]), of_splits.dtype)
        spread[~is_leaf] = of_splits
        return spread

    trees = _Trees(
        split_counts + leaf_counts,
        by_branch(numbers("split_feature")),
        by_branch(numbers("threshold", np.float64)),
        by_branch(pairs),
        is_leaf,
        np.flatnonzero(is_leaf),
        np.resize(slots, len(leaf_counts)).repeat(leaf_counts),
        numbers("leaf_value", np.float64),
    )
    guide = _guide(trees, np.zeros((inputs + 1, len(values))), values, logits=logits)
    # A tree's bit sets are in the order of its splits. Splits that are alike share a subset.
    distinct: dict[bytes, int] = {}
    bit_sets = islice(_bit_sets(dump), int(is_categorical.sum()))
    guide.subsets[by_branch(is_categorical)] = [distinct.setdefault(bits, len(distinct)) for bits in bit_sets]
    width = max(map(len, distinct), default=1)
    packed = np.frombuffer(b"".join(bits.ljust(width, b"\0") for bits in distinct), np.uint8)
    return replace(guide, in_subset=np.unpackbits(packed.reshape(-1, width), axis=1, bitorder="little"))


def _bit_sets(dump: str) -> Iterator[bytes]:
    for tree in re.finditer("\ncat_boundaries=(.*)\ncat_threshold=(.*)", dump):
        words = np.array(tree[2].split(), "<u4")
        yield from (words[start:stop].tobytes() for start, stop in pairwise(map(int, tree[1].split())))


def of_logistic(logistic: Any, values: Ints, inputs: int) -> Guide:
    """It may have seen only the first of the guide's `inputs`."""
    first = int(len(values) == 2)
    linear = np.zeros((inputs + 1, len(values)))
    linear[: logistic.n_features_in_, first:], linear[-1, first:] = logistic.coef_.T, logistic.intercept_
    return _guide(_NO_TREES, linear, values, logits=True)


def widened(guide: Guide, columns: Ints, inputs: int) -> Guide:
    """A guide that was fitted on these columns alone, as one for all the inputs."""
    linear = np.zeros((inputs + 1, len(guide.values)))
    linear[np.append(columns, inputs)] = guide.linear
    return replace(guide, inputs=columns[guide.inputs].astype(np.int32), linear=linear)


def constant(value: int, inputs: int) -> Guide:
    return _guide(_NO_TREES, np.append(np.zeros(inputs), 1.0)[:, None], np.array([value]), logits=False)


def _guide(trees: _Trees, linear: Floats, values: Ints, *, logits: bool) -> Guide:
    roots = trees.sizes.cumsum() - trees.sizes
    branches = np.arange(len(trees.is_leaf))
    children = trees.children.reshape(-1, 2) + roots.repeat(trees.sizes)[:, None]
    # Inputs are float32, so a threshold that is rounded down sends each of them the same way.
    rounded = trees.thresholds.astype(np.float32)
    return Guide(
        roots=roots.astype(np.int32),
        inputs=np.where(trees.is_leaf, 0, trees.inputs).astype(np.int32),
        thresholds=np.where(rounded > trees.thresholds, np.nextafter(rounded, np.float32(-np.inf)), rounded),
        children=np.where(trees.is_leaf[:, None], branches[:, None], children).astype(np.int32),
        entry_starts=trees.leaves.searchsorted(np.arange(len(branches) + 1)).astype(np.int32),
        slots=trees.slots.astype(np.int32),
        amounts=trees.amounts.astype(np.float32),
        linear=linear,
        models=np.zeros(len(values), np.int32),
        logits=np.full(len(values), logits),
        values=values.astype(np.int32),
        says=np.ones(len(values)),
        subsets=np.full(len(branches), -1, np.int32),
        in_subset=np.zeros((0, 1), np.uint8),
    )

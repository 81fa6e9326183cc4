"""Fitted models as a guide's plain arrays. `values` has each class's value."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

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
    # For each branch that splits a word: a bit for each code, from the lowest, that goes to its second child.
    subsets: dict[int, bytes] = field(default_factory=dict)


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


def of_boosting(dump: str, values: Ints, inputs: int, rounds: int, *, logits: bool) -> Guide:
    """The first so many rounds of a LightGBM model, from the text that its `model_to_string` gives."""
    # With two classes there is one logit, which is the second's.
    slots = np.arange(int(len(values) == 2), len(values))
    pairs = zip(_dumped_trees(dump), np.tile(slots, rounds), strict=False)
    trees = [_boosted_tree(lines, slot) for lines, slot in pairs]
    return _guide(trees, np.zeros((inputs + 1, len(values))), values, logits=logits)


def _dumped_trees(dump: str) -> Iterator[dict[str, str]]:
    for tree in re.finditer(r"\nTree=\d+\n((?:.+\n)+)", dump):
        yield dict(line.split("=") for line in tree[1].splitlines())


def _boosted_tree(lines: dict[str, str], slot: int) -> _Tree:
    def numbers(name: str, dtype: type = np.int64) -> Any:
        return np.array(lines.get(name, "").split(), dtype)

    amounts = numbers("leaf_value", np.float64)
    splits = len(amounts) - 1
    thresholds = numbers("threshold", np.float64)
    # LightGBM calls leaf i the child ~i. Here the leaves follow the splits.
    children = np.column_stack([numbers("left_child"), numbers("right_child")])
    children = np.where(children < 0, splits + ~children, children)
    # A categorical split's threshold numbers its bit set, whose codes LightGBM sends to the first child.
    categorical = np.flatnonzero(numbers("decision_type") & 1)
    children[categorical] = children[categorical, ::-1]
    bit_sets = np.split(numbers("cat_threshold").astype("<u4"), numbers("cat_boundaries")[1:-1])
    return _Tree(
        np.append(numbers("split_feature"), np.zeros(len(amounts), np.int64)),
        np.append(thresholds, np.zeros(len(amounts))),
        np.vstack([children, np.zeros((len(amounts), 2), np.int64)]),
        np.arange(splits + len(amounts)) >= splits,
        splits + np.arange(len(amounts)),
        np.full(len(amounts), slot),
        amounts,
        {int(branch): bit_sets[int(thresholds[branch])].tobytes() for branch in categorical},
    )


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
    subsets, in_subset = _subsets(trees, roots, len(branches))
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
        subsets=subsets,
        in_subset=in_subset,
    )


def _subsets(trees: Sequence[_Tree], roots: Ints, branches: int) -> tuple[Ints, Ints]:
    """Each branch's subset, and the subsets' codes. Branches that split alike share one."""
    subsets = np.full(branches, -1, np.int32)
    distinct: dict[bytes, int] = {}
    for tree, root in zip(trees, roots, strict=True):
        for branch, bits in tree.subsets.items():
            subsets[root + branch] = distinct.setdefault(bits, len(distinct))
    width = max(map(len, distinct), default=1)
    packed = np.frombuffer(b"".join(bits.ljust(width, b"\0") for bits in distinct), np.uint8)
    return subsets, np.unpackbits(packed.reshape(-1, width), axis=1, bitorder="little")

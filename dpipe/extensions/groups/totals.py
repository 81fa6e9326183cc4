"""Sums over each group, which add up over shards and from children to parents."""

from dataclasses import dataclass, fields
from typing import Self

import numpy as np
from scipy import sparse

from dpipe.space.points import Floats, Ints, Points


@dataclass(frozen=True)
class Totals:
    """Each array has a row for each group. The counts of all words, or of all values, are concatenated."""

    sizes: Floats
    sums: Floats
    squares: Floats
    words: sparse.csr_array
    actions: sparse.csr_array

    def __add__(self, other: Self) -> Self:
        return type(self)(*(getattr(self, each.name) + getattr(other, each.name) for each in fields(self)))

    def mixed(self, matrix: sparse.csr_array) -> Self:
        return type(self)(*(matrix @ getattr(self, each.name) for each in fields(self)))


def add_up(
    count: int, groups: Ints, nodes: Ints, points: Points, words: list[int], actions: Ints, values: list[int]
) -> Totals:
    """Sum the experiences by group. Experience i is in `groups[i]`, and lies at `points[nodes[i]]`."""
    copies = sparse.csr_array((np.ones(len(groups)), (groups, nodes)), (count, len(points)))
    numbers = points.numbers.astype(np.float64)
    return Totals(
        copies.sum(axis=1),
        copies @ numbers,
        copies @ np.square(numbers),
        _count_codes(count, groups, points.codes[nodes], words),
        _count_codes(count, groups, actions, values),
    )


def _count_codes(count: int, groups: Ints, codes: Ints, sizes: list[int]) -> sparse.csr_array:
    rows, columns = np.nonzero(codes >= 0)
    places = np.cumsum([0, *sizes])[columns] + codes[rows, columns]
    return sparse.csr_array((np.ones(len(rows)), (groups[rows], places)), (count, sum(sizes)))


def ancestor_matrix(count: int) -> sparse.csr_array:
    """Return a group × group matrix that is 1 where the row's group is the column's or an ancestor of it."""
    pairs = np.array([(group >> up, group) for group in range(1, count) for up in range(group.bit_length())])
    return sparse.csr_array((np.ones(len(pairs)), tuple(pairs.T)), (count, count))


def dimension_sums(count: int, groups: Ints, starts: Ints, squared: Floats, radii: Floats) -> Floats:
    """For each group, count the neighbours within its nodes' radii R, and sum log(R / r) over them.

    In d dimensions the number of neighbours within a distance r grows as rᵈ. The count divided by the sum is
    Levina and Bickel's maximum likelihood estimate of d, pooled over the nodes.
    """
    nodes = np.arange(len(radii)).repeat(np.diff(starts))
    inside = (squared > 0) & (squared <= radii[nodes])
    nodes = nodes[inside]
    squared = squared[inside]
    # The last neighbour only sets the radius.
    others = (np.bincount(nodes, minlength=len(radii)) - 1).clip(min=0)
    logs = np.log(radii[nodes] / squared.astype(np.float64)) / 2
    return np.column_stack([np.bincount(groups, others, count), np.bincount(groups[nodes], logs, count)])

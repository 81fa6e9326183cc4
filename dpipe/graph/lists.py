"""Neighbour lists, kept sorted by distance and then by the order of the experiences."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
from numba import njit
from numpy.typing import NDArray

from dpipe.space.points import NO_NODE, Floats, Ints, Points


@dataclass(frozen=True)
class Nearest:
    """The neighbours of each query, in a row. A short row is padded with NO_NODE at an infinite distance."""

    nodes: Ints
    squared: Floats
    firsts: Ints  # the order key of each node's first experience, which settles ties

    @classmethod
    def empty(cls, rows: int, count: int) -> Self:
        shape = (rows, count)
        return cls(
            np.full(shape, NO_NODE, np.int32), np.full(shape, np.inf, np.float32), np.zeros(shape, np.int32)
        )

    def __getitem__(self, rows: slice | Ints) -> "Nearest":
        return Nearest(self.nodes[rows], self.squared[rows], self.firsts[rows])

    @classmethod
    def join(cls, pieces: Sequence[Self]) -> Self:
        return cls(*(np.concatenate([getattr(each, field.name) for each in pieces]) for field in fields(cls)))

    def absorb(self, rows: Ints, other: "Nearest") -> None:
        """Merge each row of `other` into the one that `rows` names. No node enters a row twice."""
        offered = map(read_only, (other.nodes, other.squared, other.firsts))
        _absorb(self.nodes, self.squared, self.firsts, rows.astype(np.int64), *offered)


def read_only(array: NDArray[Any]) -> NDArray[Any]:
    """Numba compiles a kernel again for read-only arrays, so those that may be mapped all go in as such."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view


def columns(points: Points) -> tuple[Floats, Floats]:
    """Return one matrix and a cap for each column, such that d² = Σ min(gap², cap).

    Two different codes are at least 1 apart and a word's cost is at most 1, so that cost serves as the cap.
    """
    caps = np.append(np.full(points.numbers.shape[1], np.inf, np.float32), points.word_costs)
    if points.codes.shape[1]:
        return np.hstack([points.numbers, points.codes], dtype=np.float32), caps
    # Numba would compile again for a read-only array.
    return np.require(points.numbers, np.float32, ["C", "W"]), caps


def squared_as_listed(left: Points, right: Points) -> Floats:
    """From each point of `left` to the same row of `right`, to within rounding."""
    matrix, caps = columns(left)
    squared: Floats = np.minimum(np.square(matrix - columns(right)[0]), caps).sum(axis=1)
    return squared


def measure(points: Points, nodes: Ints, firsts: Ints, proposed: Ints, count: int) -> Nearest:
    """Choose each point's nearest neighbours by exact distance, among the rows that are proposed for it."""
    nearest = Nearest.empty(len(points), count)
    _measure(
        *columns(points),
        *(np.array(array, np.int32) for array in (nodes, firsts, proposed)),
        nearest.nodes,
        nearest.squared,
        nearest.firsts,
    )
    return nearest


@njit(cache=True, nogil=True)  # type: ignore[untyped-decorator]
def insert(
    nodes: Ints, squared: Floats, firsts: Ints, row: int, node: int, distance: float, first: int
) -> None:
    count = nodes.shape[1]
    place = count
    while place and (
        distance < squared[row, place - 1]
        or (distance == squared[row, place - 1] and first < firsts[row, place - 1])
    ):
        place -= 1
    # A pair's distance is always the same, so a repeated node lands right behind itself.
    if place == count or (place and nodes[row, place - 1] == node):
        return
    for slot in range(count - 1, place, -1):
        nodes[row, slot] = nodes[row, slot - 1]
        squared[row, slot] = squared[row, slot - 1]
        firsts[row, slot] = firsts[row, slot - 1]
    nodes[row, place] = node
    squared[row, place] = distance
    firsts[row, place] = first


@njit(inline="always")  # type: ignore[untyped-decorator]
def enter(listed: Ints, ranks: Ints, size: int, node: int, distance_bits: int, first: int) -> int:
    """A quicker `insert`, for a list that is being made and lacks the node. Return the list's new size.

    A rank is a distance's bits followed by the order key's. Both arrays have room for one entry too many.
    """
    rank = (np.int64(distance_bits) << 32) + first
    # Unsigned indices spare Numba the test for negative ones.
    one = np.uint64(1)
    place = np.uint64(size)
    while place and rank < ranks[place - one]:
        listed[place] = listed[place - one]
        ranks[place] = ranks[place - one]
        place -= one
    listed[place] = node
    ranks[place] = rank
    return min(size + 1, len(listed) - 1)


@njit(inline="always")  # type: ignore[untyped-decorator]
def write_row(
    listed: Ints, ranks: Ints, size: int, nodes: Ints, distance_bits: Ints, firsts: Ints, row: int
) -> None:
    for place in range(size):
        nodes[row, place] = listed[place]
        distance_bits[row, place] = ranks[place] >> 32
        firsts[row, place] = ranks[place] & 0xFFFFFFFF


@njit(cache=True, nogil=True)  # type: ignore[untyped-decorator]
def _absorb(
    nodes: Ints, squared: Floats, firsts: Ints, rows: Ints, new: Ints, new_squared: Floats, new_firsts: Ints
) -> None:
    count = nodes.shape[1]
    for i, row in enumerate(rows):
        is_empty = nodes[row, 0] == NO_NODE
        for j in range(min(count, new.shape[1])):
            if new[i, j] == NO_NODE or new_squared[i, j] > squared[row, count - 1]:
                break
            if is_empty:
                nodes[row, j] = new[i, j]
                squared[row, j] = new_squared[i, j]
                firsts[row, j] = new_firsts[i, j]
            else:
                insert(nodes, squared, firsts, row, new[i, j], new_squared[i, j], new_firsts[i, j])


@njit(cache=True, nogil=True)  # type: ignore[untyped-decorator]
def _measure(
    matrix: Floats,
    caps: Floats,
    ids: Ints,
    keys: Ints,
    proposed: Ints,
    nodes: Ints,
    squared: Floats,
    firsts: Ints,
) -> None:
    for row in range(len(proposed)):
        for other in proposed[row]:
            if other >= 0 and other != row:
                total = np.float32(0)
                for column in range(len(caps)):
                    gap = matrix[row, column] - matrix[other, column]
                    total += min(gap * gap, caps[column])
                insert(nodes, squared, firsts, row, ids[other], total, keys[other])

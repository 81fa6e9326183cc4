"""A k-d tree for exact search, in the original space or in a map.

Leaves are stored column by column, so that SIMD instructions compare a query with LEAF points at once. Each
distance is summed in column order, and so does not depend on the tree, the shard or the direction.
"""

import numpy as np
from numba import njit

from dpipe.graph.lists import Nearest, columns, insert
from dpipe.space.points import Floats, Ints, Points

LEAF = 64
SPREAD_PAIRS = 24
# A box's bound is summed in another order than a distance, so it may round above it.
BOUND_MARGIN = np.float32(1 - 1e-4)
ITSELF = np.float32(-1)


class BoxTree:
    """A k-d tree in which branch b has the children 2b and 2b + 1. The later half are the leaves."""

    def __init__(self, points: Points, nodes: Ints, firsts: Ints, tags: Ints) -> None:
        matrix, self._caps = columns(points)
        filled = -(-len(points) // LEAF)
        leaves = 1 << (filled - 1).bit_length()
        order = np.arange(len(points), dtype=np.int32)
        _arrange(matrix, self._caps, order, leaves)
        # The last leaf is filled up with a copy, which a tag of 0 hides from every query.
        order = np.append(order, np.full(-len(order) % LEAF, order[-1]))
        self._tags = tags[order].astype(np.int32)
        self._tags[len(points) :] = 0
        self._nodes = nodes[order].astype(np.int32)
        self._firsts = firsts[order].astype(np.int32)
        self._leaves = np.empty((filled, len(self._caps), LEAF), np.float32)
        low, high = np.empty((2, filled, len(self._caps)), np.float32)
        _fill_leaves(matrix, order, self._leaves, low, high)
        self._low = _fold_up(low, leaves, np.minimum, np.inf)
        self._high = _fold_up(high, leaves, np.maximum, -np.inf)
        self._sizes = _fold_up(np.ones((filled, 1), np.float32), leaves, np.add, 0)[:, 0].copy()

    def search(self, queries: Floats, own: Ints, tags: Ints, rows: Ints, nearest: Nearest) -> None:
        """Improve these rows of `nearest` with points that share a tag bit with the query.

        A query's own node gets the distance ITSELF, so it comes first even among ties at 0.
        """
        _search(
            (self._leaves, self._caps, self._low, self._high, self._sizes),
            (self._nodes, self._firsts, self._tags),
            (queries, own, tags),
            rows,
            (nearest.nodes, nearest.squared, nearest.firsts),
        )


def _fold_up(values: Floats, leaves: int, combine: np.ufunc, neutral: float) -> Floats:
    branches = np.full((2 * leaves, values.shape[1]), neutral, np.float32)
    branches[leaves : leaves + len(values)] = values
    while leaves > 1:
        children = branches[leaves : 2 * leaves]
        branches[leaves // 2 : leaves] = combine(children[::2], children[1::2])
        leaves //= 2
    return branches


@njit(cache=True, nogil=True)  # type: ignore[untyped-decorator]
def _arrange(matrix: Floats, caps: Floats, order: Ints, leaves: int) -> None:
    values = np.empty(len(order), np.float32)
    spread = np.empty(len(caps), np.float32)
    span = leaves * LEAF
    while span > LEAF:
        for start in range(0, len(order) - span // 2, span):
            size = min(span, len(order) - start)
            spread[:] = 0
            for pair in range(SPREAD_PAIRS):
                step = pair * size // (2 * SPREAD_PAIRS)
                left = order[start + step]
                right = order[start + size // 2 + step]
                for column in range(len(caps)):
                    gap = matrix[left, column] - matrix[right, column]
                    spread[column] += min(gap * gap, caps[column])
            widest = 0
            for column in range(len(caps)):
                if spread[column] > spread[widest]:
                    widest = column
            for i in range(start, start + size):
                values[i] = matrix[order[i], widest]
            _select(values, order, start, start + size - 1, start + span // 2)
        span //= 2


@njit(cache=True, nogil=True)  # type: ignore[untyped-decorator]
def _select(values: Floats, order: Ints, low: int, high: int, middle: int) -> None:
    """Reorder by quickselect, so that no value before `middle` exceeds any from `middle` on."""
    while low < high:
        a = values[low]
        b = values[middle]
        c = values[high]
        pivot = max(min(a, b), min(max(a, b), c))
        edge = _partition(values, order, low, high, pivot)
        if middle < edge:
            high = edge - 1
        elif edge > low:
            low = edge
        else:  # the pivot is the least value, so set its copies aside
            low = _partition(values, order, low, high, np.nextafter(pivot, np.float32(np.inf)))
            if middle < low:
                return


@njit(cache=True, nogil=True)  # type: ignore[untyped-decorator]
def _partition(values: Floats, order: Ints, low: int, high: int, pivot: float) -> int:
    """Move the values below the pivot to the front, with no branch for the processor to guess."""
    edge = np.uint64(low)
    for i in range(np.uint64(low), np.uint64(high + 1)):
        value = values[i]
        index = order[i]
        values[i] = values[edge]
        order[i] = order[edge]
        values[edge] = value
        order[edge] = index
        edge += np.uint64(value < pivot)
    return np.int64(edge)  # type: ignore[return-value]


@njit(cache=True, nogil=True)  # type: ignore[untyped-decorator]
def _fill_leaves(matrix: Floats, order: Ints, leaves: Floats, low: Floats, high: Floats) -> None:
    for leaf in range(len(leaves)):
        least = low[leaf]
        most = high[leaf]
        least[:] = np.inf
        most[:] = -np.inf
        for lane in range(LEAF):
            point = matrix[order[leaf * LEAF + lane]]
            for column in range(len(point)):
                least[column] = min(least[column], point[column])
                most[column] = max(most[column], point[column])
            for column in range(len(point)):
                leaves[leaf, column, lane] = point[column]


@njit(cache=True, nogil=True, fastmath={"reassoc", "nsz", "nnan"})  # type: ignore[untyped-decorator]
def _bound(queries: Floats, row: int, low: Floats, high: Floats, branch: int, caps: Floats) -> np.float32:
    total = np.float32(0)
    for column in range(len(caps)):
        value = queries[row, column]
        gap = max(max(low[branch, column] - value, value - high[branch, column]), np.float32(0))
        total += min(gap * gap, caps[column])
    return total * BOUND_MARGIN


@njit(cache=True, nogil=True)  # type: ignore[untyped-decorator]
def _search(
    tree: tuple[Floats, Floats, Floats, Floats, Floats],
    members: tuple[Ints, Ints, Ints],
    asked: tuple[Floats, Ints, Ints],
    rows: Ints,
    nearest: tuple[Ints, Floats, Ints],
) -> None:
    leaves, caps, low, high, sizes = tree
    ids, keys, tags = members
    queries, own, wanted = asked
    nodes, squared, firsts = nearest
    first_leaf = len(low) // 2
    last = nodes.shape[1] - 1
    branches = np.empty(64, np.int64)
    bounds = np.empty(64, np.float32)
    totals = np.empty(leaves.shape[2], np.float32)
    for row in rows:
        branches[0] = 1
        bounds[0] = _bound(queries, row, low, high, 1, caps)
        depth = 1
        while depth:
            depth -= 1
            branch = branches[depth]
            if bounds[depth] > max(squared[row, last], 0) or not sizes[branch]:
                continue
            if branch < first_leaf:
                left = _bound(queries, row, low, high, 2 * branch, caps)
                right = _bound(queries, row, low, high, 2 * branch + 1, caps)
                nearer = 2 * branch + (right < left)
                branches[depth] = nearer ^ 1
                bounds[depth] = max(left, right)
                branches[depth + 1] = nearer
                bounds[depth + 1] = min(left, right)
                depth += 2
                continue
            leaf = branch - first_leaf
            totals[:] = 0
            for column in range(len(caps)):
                value = queries[row, column]
                cap = caps[column]
                for lane in range(len(totals)):
                    gap = leaves[leaf, column, lane] - value
                    totals[lane] += min(gap * gap, cap)
            worst = max(squared[row, last], np.float32(0))
            for lane in range(len(totals)):
                member = leaf * LEAF + lane
                if totals[lane] <= worst and tags[member] & wanted[row]:
                    distance = ITSELF if ids[member] == own[row] else totals[lane]
                    insert(nodes, squared, firsts, row, ids[member], distance, keys[member])

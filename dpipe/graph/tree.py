"""A k-d tree for exact search, in the original space or in a map.

A leaf holds 16 points and a branch the boxes of 16 children, column by column, so that SIMD instructions
compare a query with all of them at once. Each distance is summed in column order, and so does not depend on
the tree, the shard or the direction. A box's bound is summed in the same way, so it never rounds above one.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numba import njit

from dpipe.graph.lists import Nearest, columns, enter, insert, write_row
from dpipe.lanes import WIDTH, at_most, least, load, lowest_bit, minus, most, plus, store, times, zeros
from dpipe.space.points import NO_NODE, Floats, Ints, Points

SPREAD_PAIRS = 24
ITSELF = np.float32(-1)
# Room for the waiting children of eight levels, which hold 2³² leaves.
STACK = 8 * WIDTH


@dataclass(frozen=True)
class Queries:
    """Each finds only points that share a tag bit with it, and its own node at the distance ITSELF."""

    matrix: Floats
    own: Ints
    tags: Ints

    @classmethod
    def of(cls, points: Points, own: Ints, tags: Ints | None = None) -> Self:
        tags = np.ones_like(own) if tags is None else tags
        return cls(columns(points)[0], np.array(own, np.int32), np.array(tags, np.int32))


class BoxTree:
    """Boxes are numbered level by level, from the leaves up to the root."""

    def __init__(
        self, points: Points, nodes: Ints, firsts: Ints, tags: Ints, scale: Floats | None = None
    ) -> None:
        """It is quickest to search with the columns multiplied by about this `scale`."""
        matrix, self._caps = columns(points)
        self._ones = np.ones_like(self._caps)
        order = np.arange(len(points), dtype=np.int32)
        span = 1 << (len(points) - 1).bit_length()
        _arrange(matrix, self._caps, self._ones if scale is None else scale, order, span)
        # The last leaf is filled up with a copy, which a tag of 0 hides from every query.
        self._order = np.append(order, np.full(-len(order) % WIDTH, order[-1]))
        self._members = tuple(array[self._order].astype(np.int32) for array in (nodes, firsts, tags))
        self._members[2][len(points) :] = 0
        self._levels = [range(len(self._order) // WIDTH)]
        # For each branch, the range of its children.
        children = []
        while len(below := self._levels[-1]) > 1:
            children += [(first, min(first + WIDTH, below.stop)) for first in below[::WIDTH]]
            self._levels.append(range(below.stop, below.stop + len(below[::WIDTH])))
        self._children = np.array(children, np.int64).reshape(-1, 2)
        self._leaves = np.empty((len(self._levels[0]), len(self._caps), WIDTH), np.float32)
        self._low, self._high = np.empty((2, len(children), len(self._caps), WIDTH), np.float32)
        _fill(matrix, self._order, self._children, self._leaves, self._low, self._high)
        self._no_radii = self._radii(np.full(len(points), -1))

    def search(
        self, queries: Queries, rows: Ints, nearest: Nearest, scale: Floats | None = None, reach: float = 1.0
    ) -> int:
        """Improve these rows of `nearest`, which hold none of the tree's nodes. Return the boxes visited.

        Each column is multiplied by its `scale`. A box is skipped beyond `reach` times the squared distance
        of the last neighbour so far, so the search is exact only at 1.
        """
        metric = (self._caps, self._ones if scale is None else scale, np.float32(reach))
        return self._search(queries, rows, nearest, metric, self._no_radii, Nearest.empty(0, 1), queries.own)

    def search_both_ways(
        self, queries: Queries, keys: Ints, nearest: Nearest, radii: Floats, reach: float
    ) -> Nearest:
        """Improve `nearest`, and return each point's nearest queries within its squared radius."""
        reached = Nearest.empty(len(radii), nearest.nodes.shape[1])
        metric = (self._caps, self._ones, np.float32(reach))
        rows = np.arange(len(keys))
        self._search(queries, rows, nearest, metric, self._radii(radii), reached, np.array(keys, np.int32))
        return reached

    def _search(
        self,
        queries: Queries,
        rows: Ints,
        nearest: Nearest,
        metric: tuple[Floats, Floats, np.float32],
        radii: tuple[Floats, Floats],
        reached: Nearest,
        keys: Ints,
    ) -> int:
        visits: int = _search(
            (self._leaves, self._low, self._high, self._children, *radii),
            metric,
            (*self._members, self._order),
            (queries.matrix, queries.own, queries.tags),
            rows,
            (nearest.nodes, nearest.squared, nearest.firsts),
            (reached.nodes, reached.squared, reached.firsts, keys),
        )
        return visits

    def _radii(self, of_points: Floats) -> tuple[Floats, Floats]:
        """For each box: the widest radius in each of its lanes, and in the whole box."""
        radii = np.full((self._levels[-1].stop, WIDTH), -1, np.float32)
        below = of_points[self._order]
        for level in self._levels:
            own = radii[level.start : level.stop]
            own.ravel()[: len(below)] = below
            below = own.max(axis=1)
        return radii, radii.max(axis=1)


def arrange_runs(vectors: Floats, order: Ints, sizes: Ints) -> Ints:
    """Reorder each run of `order` as a tree would, so that near vectors follow one another."""
    arranged = order.astype(np.int32)
    ones = np.ones(vectors.shape[1], np.float32)
    for run in np.split(arranged, sizes.cumsum()[:-1]):
        _arrange(vectors, np.inf * ones, ones, run, 1 << (len(run) - 1).bit_length())
    return arranged


@njit(cache=True, nogil=True)  # type: ignore[untyped-decorator]
def _arrange(matrix: Floats, caps: Floats, scale: Floats, order: Ints, span: int) -> None:
    values = np.empty(len(order), np.float32)
    spread = np.empty(len(caps), np.float32)
    while span > WIDTH:
        for start in range(0, len(order) - span // 2, span):
            size = min(span, len(order) - start)
            spread[:] = 0
            pairs = min(SPREAD_PAIRS, size // 4)
            for pair in range(pairs):
                step = pair * size // (2 * pairs)
                left = order[start + step]
                right = order[start + size // 2 + step]
                for column in range(len(caps)):
                    gap = (matrix[left, column] - matrix[right, column]) * scale[column]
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
def _fill(matrix: Floats, order: Ints, children: Ints, leaves: Floats, low: Floats, high: Floats) -> None:
    width = matrix.shape[1]
    lows = np.full((len(leaves) + len(children), width), np.inf, np.float32)
    highs = np.full_like(lows, -np.inf)
    for leaf in range(len(leaves)):
        for lane in range(WIDTH):
            point = order[leaf * WIDTH + lane]
            for column in range(width):
                lows[leaf, column] = min(lows[leaf, column], matrix[point, column])
                highs[leaf, column] = max(highs[leaf, column], matrix[point, column])
            for column in range(width):
                leaves[leaf, column, lane] = matrix[point, column]
    for branch in range(len(children)):
        own = len(leaves) + branch
        for lane in range(WIDTH):
            child = min(children[branch, 0] + lane, children[branch, 1] - 1)
            for column in range(width):
                low[branch, column, lane] = lows[child, column]
                high[branch, column, lane] = highs[child, column]
                lows[own, column] = min(lows[own, column], lows[child, column])
                highs[own, column] = max(highs[own, column], highs[child, column])


@njit(cache=True, nogil=True)  # type: ignore[untyped-decorator]
def _search(
    tree: tuple[Floats, Floats, Floats, Ints, Floats, Floats],
    metric: tuple[Floats, Floats, float],
    members: tuple[Ints, Ints, Ints, Ints],
    asked: tuple[Floats, Ints, Ints],
    rows: Ints,
    nearest: tuple[Ints, Floats, Ints],
    reached: tuple[Ints, Floats, Ints, Ints],
) -> int:
    leaves, low, high, children, radii, widest = tree
    caps, scale, reach = metric
    ids, keys, tags, order = members
    queries, own, wanted = asked
    nodes, squared, firsts = nearest
    width = len(caps)
    count = nodes.shape[1]
    waiting = np.empty(STACK, np.int64)
    bounds = np.empty(STACK, np.float32)
    query = np.empty(width, np.float32)
    totals = np.empty(WIDTH, np.float32)
    listed = np.empty(count + 1, np.int32)
    ranks = np.empty(count + 1, np.int64)
    total_bits = totals.view(np.int32)
    squared_bits = squared.view(np.int32)
    visits = 0
    for row in rows:
        for column in range(width):
            query[column] = queries[row, column] * scale[column]
        # Most shards have nothing for a query, so its list is read only when a point enters it.
        size = 0
        worst = max(squared[row, count - 1], np.float32(0))
        waiting[0] = len(widest) - 1
        bounds[0] = 0
        depth = 1
        while depth:
            depth -= 1
            box = waiting[depth]
            if bounds[depth] > max(worst, widest[box]) * reach:
                continue
            visits += 1
            total = zeros()
            if box >= len(leaves):
                branch = box - len(leaves)
                for column in range(width):
                    below = times(load(low, branch * width + column), scale[column])
                    above = times(load(high, branch * width + column), scale[column])
                    gap = minus(least(most(below, query[column]), above), query[column])
                    total = plus(total, least(times(gap, gap), caps[column]))
                store(totals, 0, total)
                bits = at_most(total, times(most(load(radii, box), worst), reach))
                bits &= (1 << (children[branch, 1] - children[branch, 0])) - 1
                depth = _push(waiting, bounds, depth, bits, children[branch, 0], totals)
                continue
            for column in range(width):
                gap = minus(times(load(leaves, box * width + column), scale[column]), query[column])
                total = plus(total, least(times(gap, gap), caps[column]))
            store(totals, 0, total)
            bits = at_most(total, most(load(radii, box), worst))
            while bits:
                lane = lowest_bit(bits)
                bits &= bits - 1
                member = box * WIDTH + lane
                if not tags[member] & wanted[row]:
                    continue
                if ids[member] == own[row]:
                    totals[lane] = ITSELF
                elif totals[lane] <= radii[box, lane]:
                    insert(*reached[:3], order[member], own[row], totals[lane], reached[3][row])
                if totals[lane] <= worst:
                    for place in range(0 if size else count):
                        if nodes[row, place] == NO_NODE:
                            break
                        size = enter(
                            listed,
                            ranks,
                            size,
                            nodes[row, place],
                            squared_bits[row, place],
                            firsts[row, place],
                        )
                    size = enter(listed, ranks, size, ids[member], total_bits[lane], keys[member])
                    if size == count:
                        worst = np.int32(max(ranks[count - 1] >> 32, 0)).view(np.float32)
        write_row(listed, ranks, size, nodes, squared_bits, firsts, row)
    return visits


@njit(inline="always")  # type: ignore[untyped-decorator]
def _push(waiting: Ints, bounds: Floats, floor: int, bits: int, first: int, totals: Floats) -> int:
    """Stack the children that have a bit, with the nearest on top, and return the stack's depth."""
    depth = floor
    while bits:
        lane = lowest_bit(bits)
        bits &= bits - 1
        place = depth
        while place > floor and bounds[place - 1] < totals[lane]:
            bounds[place] = bounds[place - 1]
            waiting[place] = waiting[place - 1]
            place -= 1
        bounds[place] = totals[lane]
        waiting[place] = first + lane
        depth += 1
    return depth

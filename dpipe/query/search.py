"""The nearest nodes of new situations, with NumPy alone.

A matrix product over the nearest cells makes a shortlist, wide enough to cover its rounding. The shortlist
is measured pair by pair, so a situation gets the same neighbours alone as in any batch.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise

import numpy as np

from dpipe.query.electorate import Electorate
from dpipe.query.situations import Situations
from dpipe.rounds.prior import ALL_FOLDS
from dpipe.space.cells import Centres
from dpipe.space.points import NO_NODE, Floats, Ints, Points, squared_distances

TILE_ELEMENTS = 1 << 20
# Bounds a float32 product's error, relative to the squared norms.
ROUNDING = 4e-6
# Where fewer nodes than this share may be found, they are copied out, so that the rest aren't scanned.
SPARSE_SHARE = 0.25
KEPT_SHARDS = 200
KEPT_SHARDS_ON_A_WORKER = 12


@dataclass(frozen=True)
class _Scanned:
    """One shard, ready to scan. A node that may not be found has an infinite norm."""

    points: Points
    norms: Floats
    nodes: Ints
    cell_starts: list[int]


class Search:
    """Finds an electorate's nodes, or with None any node. About `scan` of them are compared with."""

    def __init__(
        self, situations: Situations, electorate: Electorate | None, scan: int, visible: int = ALL_FOLDS
    ) -> None:
        self._situations, self._electorate, self._visible = situations, electorate, visible
        starts = situations.cell_starts
        sizes = (
            np.diff(starts) if electorate is None else situations.index("cell_voters")[:, electorate.index]
        )
        self._cells = np.flatnonzero(sizes)
        self._centres = Centres(situations.cell_centres[self._cells])
        self._probes = math.ceil(scan * len(self._cells) / sizes.sum())
        self._cell_size = situations.nodes.count / len(sizes)
        self._first_cells = starts.searchsorted(situations.offsets).tolist()
        self._shards = situations.offsets.searchsorted(starts[:-1], "right") - 1
        self._scanned = lru_cache(KEPT_SHARDS if situations.keep else KEPT_SHARDS_ON_A_WORKER)(self._load)

    def nearest(self, queries: Points, count: int) -> tuple[Ints, Floats]:
        """Nodes and squared distances, nearest first; ties go to the earlier experience."""
        nodes = np.full((len(queries), count), NO_NODE, np.int32)
        squared = np.full((len(queries), count), np.inf, np.float32)
        rows, probes = np.arange(len(queries)), self._probes
        while len(rows):
            for tile, probed in self._tiles(queries, rows, probes):
                places, ranks, found, distances = self._search_tile(queries[tile], probed, count)
                nodes[tile[places], ranks], squared[tile[places], ranks] = found, distances
            if probes >= len(self._cells):
                break
            rows, probes = rows[nodes[rows, -1] == NO_NODE], 4 * probes
        return nodes, squared

    def _tiles(self, queries: Points, rows: Ints, probes: int) -> Iterator[tuple[Ints, Ints | None]]:
        """Rows that share their nearest cell, and the cells that each probes; None is all cells."""
        step = max(1, int(TILE_ELEMENTS / (min(probes, len(self._cells)) * self._cell_size)))
        if probes >= len(self._cells):
            for start in range(0, len(rows), step):
                yield rows[start : start + step], None
            return
        probed = self._cells[self._centres.nearest(self._situations.sketch(queries[rows]), probes)[0]]
        if len(rows) == 1:
            yield rows, probed
            return
        order = probed[:, 0].argsort(kind="stable")
        for group in np.split(order, np.flatnonzero(np.diff(probed[order, 0])) + 1):
            for start in range(0, len(group), step):
                yield rows[group[start : start + step]], probed[group[start : start + step]]

    def _search_tile(
        self, queries: Points, probed: Ints | None, count: int
    ) -> tuple[Ints, Ints, Ints, Floats]:
        cells = self._cells if probed is None else np.unique(probed)
        scores, nodes, sizes = self._score(queries, cells)
        if probed is not None and len(queries) > 1:
            skipped = np.ones((len(queries), len(cells)), bool)
            skipped[np.arange(len(queries))[:, None], cells.searchsorted(probed)] = False
            np.putmask(scores, skipped.repeat(sizes, axis=1), np.inf)

        limit = np.full(len(queries), np.finfo(np.float32).max)
        if len(nodes) > count:
            own = np.einsum("ij,ij->i", queries.numbers, queries.numbers)
            last = np.partition(scores, count - 1, axis=1)[:, count - 1]
            # A node within the limit is no further from the origin than the query is, plus their distance.
            np.minimum(limit, last + ROUNDING * (3 * own + 2 * np.abs(last + own) + 1), out=limit)
        places, columns = np.divmod(np.flatnonzero(scores <= limit[:, None]), max(1, len(nodes)))
        shortlist = nodes[columns]
        squared = squared_distances(queries[places], self._situations.take(shortlist))
        order = np.lexsort((self._situations.firsts.take(shortlist), squared, places))
        ranks = np.arange(len(places)) - places.searchsorted(places)
        kept = ranks < count
        return places[kept], ranks[kept], shortlist[order[kept]], squared[order[kept]]

    def _score(self, queries: Points, cells: Ints) -> tuple[Floats, Ints, list[int]]:
        """d² − ‖query‖² for the cells' nodes; those nodes; and how many each cell has."""
        shards = self._shards[cells]
        breaks = np.flatnonzero((np.diff(cells) != 1) | (np.diff(shards) != 0)) + 1
        runs, sizes, listed = [], [], cells.tolist()
        for start, stop in pairwise([0, *breaks.tolist(), len(cells)]):
            scanned = self._scanned(shard := int(shards[start]))
            first = listed[start] - self._first_cells[shard]
            edges = scanned.cell_starts[first : first + stop - start + 1]
            runs.append((scanned, slice(edges[0], edges[-1])))
            sizes += [right - left for left, right in pairwise(edges)]

        scores = np.empty((len(queries), sum(sizes)), np.float32)
        doubled, start = -2 * queries.numbers, 0
        for scanned, rows in runs:
            stop = start + rows.stop - rows.start
            np.matmul(doubled, scanned.points.numbers[rows].T, out=scores[:, start:stop])
            start = stop
        scores += np.concatenate([scanned.norms[rows] for scanned, rows in runs])
        if queries.codes.shape[1]:
            codes = np.concatenate([scanned.points.codes[rows] for scanned, rows in runs])
            differing = np.zeros(scores.shape, np.min_scalar_type(codes.shape[1]))
            for asked, stored in zip(queries.codes.T, np.ascontiguousarray(codes.T), strict=True):
                differing += (asked[:, None] != stored).view(np.uint8)
            scores += differing
        return scores, np.concatenate([scanned.nodes[rows] for scanned, rows in runs]), sizes

    def _load(self, shard: int) -> _Scanned:
        points, nodes = self._situations.shard(shard), self._situations.nodes_of(shard).astype(np.int32)
        norms = np.einsum("ij,ij->i", points.numbers, points.numbers)
        if self._electorate is not None:
            voting = self._electorate.folds(shard) & self._visible != 0
            norms[~voting] = np.inf
            if voting.mean() < SPARSE_SHARE:
                points, nodes, norms = points[voting], nodes[voting], norms[voting]
        edges = self._situations.cell_starts[self._first_cells[shard] : self._first_cells[shard + 1] + 1]
        return _Scanned(points, norms, nodes, nodes.searchsorted(edges).tolist())

"""The nearest nodes of new situations.

In NumPy, a matrix product over the nearest cells makes a shortlist, wide enough to cover its rounding. The
shortlist is measured pair by pair, so a situation gets the same neighbours alone, in any batch, and from the
compiled search.
"""

import math
from bisect import bisect_right
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from itertools import pairwise

import numpy as np

from dpipe.compiled.loading import LOADER
from dpipe.compiled.pinned import Pinned
from dpipe.compiled.records import SearchRecord
from dpipe.compiled.shards import LEAST_THREAD_ROWS, PinnedShards, in_threads
from dpipe.compiled.space import centres_record, marked
from dpipe.rounds.prior import ALL_FOLDS
from dpipe.space.cells import CELL_NODES, Centres, given_in_sketch
from dpipe.space.points import NO_NODE, Floats, Ints, Mask, Points, squared_distances
from dpipe.version.part_group import PartGroup
from dpipe.version.pinning import cell_sizes, findable, shard_reader
from dpipe.version.situations import KEPT_SHARDS, Situations

TILE_ELEMENTS = 1 << 20
# Bounds a float32 product's error, relative to the squared norms.
ROUNDING = 4e-6
# Where fewer nodes than this share may be found, they are copied out, so that the rest aren't scanned.
SPARSE_SHARE = 0.25
KEPT_SHARDS_ON_A_WORKER = 12
LARGEST_FLOAT = np.finfo(np.float32).max
# About what NumPy takes to scan one node for one situation.
NODE_SECONDS = 5e-9
# From so many columns on, a matrix product scans a batch faster than the kernel does.
WIDE_COLUMNS = 160
LEAST_BATCH = 16
# A batch is sorted by the nearest of about so many cells.
SORTING_CELLS = 256

# The node behind each (row, column) of a tile's scores.
NodesAt = Callable[[Ints, Ints], Ints]


@dataclass(frozen=True)
class _ScanRange:
    """A shard or a cell, ready to scan. A node that may not be found has an infinite norm."""

    numbers: Floats
    codes: Ints
    norms: Floats
    nodes: Ints

    def __getitem__(self, rows: slice | Mask) -> "_ScanRange":
        return _ScanRange(self.numbers[rows], self.codes[rows], self.norms[rows], self.nodes[rows])

    def score(self, queries: Points) -> Floats:
        """d² − ‖query‖², for queries as `_doubled` gives them."""
        scores: Floats = queries.numbers @ self.numbers.T
        codes = queries.codes
        costs = queries.costs
        if queries.left_out is not None:
            numbers, words = queries.left_out_of_each
            scores += ~numbers @ np.square(self.numbers).T
            scores[:, np.isinf(self.norms)] = np.inf
            for asked, stored, cost in zip(
                codes.T, self.codes.T, (~words * queries.word_costs).T, strict=True
            ):
                scores += (asked[:, None] != stored) * cost[:, None]
            return scores
        scores += self.norms
        if costs:
            for asked, stored, cost in zip(codes.T, np.ascontiguousarray(self.codes.T), costs, strict=True):
                scores += (asked[:, None] != stored) * np.float32(cost)
        elif codes.shape[1]:
            differing = np.zeros(scores.shape, np.min_scalar_type(codes.shape[1]))
            for asked, stored in zip(codes.T, np.ascontiguousarray(self.codes.T), strict=True):
                differing += (asked[:, None] != stored).view(np.uint8)
            scores += differing
        return scores


class Search:
    """Finds a part group's nodes, or with None any, in the `visible` folds, among about `scan`."""

    def __init__(
        self,
        situations: Situations,
        part_group: PartGroup | None,
        scan: int,
        visible: int = ALL_FOLDS,
        shards: PinnedShards | None = None,
        sizes: Ints | None = None,
    ) -> None:
        self._situations = situations
        self._shards = shards or pinned_shards(situations.keep)
        self._read_shard = shard_reader(situations, part_group, visible)
        self._scan = scan
        starts = situations.cell_starts
        sizes = cell_sizes(situations, part_group) if sizes is None else sizes
        self._cells = np.flatnonzero(sizes)
        self._centres = Centres(situations.cell_centres[self._cells])
        self._probes = math.ceil(scan * len(self._cells) / sizes.sum())
        self._first_cells = starts.searchsorted(situations.offsets).tolist()
        # Not a bound method: that cycle would keep the shards mapped until the garbage collector came by.
        load = partial(
            _load, situations, lru_cache(KEPT_SHARDS)(partial(_norms, situations, part_group, visible))
        )
        # Few voters are copied out, so more shards of them fit, and more queries fit in a tile.
        self._scanned = min(situations.nodes.count, math.ceil(sizes.sum() / SPARSE_SHARE))
        kept = KEPT_SHARDS if situations.keep else KEPT_SHARDS_ON_A_WORKER
        self._shard = lru_cache(kept * situations.nodes.count // self._scanned)(load)

    def nearest(self, queries: Points, count: int) -> tuple[Ints, Floats]:
        """Nodes and squared distances, nearest first; ties go to the lower order key."""
        nodes = np.full((len(queries), count), NO_NODE, np.int32)
        squared = np.full((len(queries), count), np.inf, np.float32)
        rows = self._search_compiled(queries, nodes, squared)
        probes = self._probes
        while len(rows):
            for tile, scores, nodes_at in self._tiles(queries, rows, probes):
                places, ranks, found, distances = _settle(
                    self._situations, queries[tile], scores, nodes_at, count
                )
                nodes[tile[places], ranks] = found
                squared[tile[places], ranks] = distances
            if probes >= len(self._cells):
                break
            rows = rows[nodes[rows, -1] == NO_NODE]
            probes = 4 * probes
        return nodes, squared

    def is_quicker_in_numpy(self, queries: Points) -> bool:
        return len(queries) >= LEAST_BATCH and queries.numbers.shape[1] >= WIDE_COLUMNS

    def seconds_in_numpy(self, count: int) -> float:
        return count * self._scan * NODE_SECONDS

    def by_nearness(self, queries: Points) -> Ints:
        """The queries' rows, in an order in which each reads much the same cells as the one before."""
        if len(queries) < LEAST_THREAD_ROWS:
            return np.arange(len(queries))
        cells = self._cells[:: -(-len(self._cells) // SORTING_CELLS)]
        nearest, _ = Centres(self._situations.cell_centres[cells]).nearest(self._situations.sketch(queries))
        return nearest[:, 0].argsort(kind="stable")

    @cached_property
    def pinned(self) -> Pinned:
        situations = self._situations
        overlay = situations.overlay_shards
        offsets = situations.node_keys.offsets
        shards = np.searchsorted(self._first_cells, self._cells, "right") - 1
        record = SearchRecord(
            first_slot=self._shards.reserve(len(offsets) - 1, self._read_shard),
            offsets=offsets,
            centres=centres_record(
                situations.cell_centres[self._cells], situations.encoder, situations.nodes.word_costs
            ),
            cell_shards=shards,
            cell_places=self._cells - np.take(self._first_cells, shards),
            probes=self._probes,
            word_costs=np.array(situations.nodes.word_costs or [1] * len(situations.encoder.coded)),
            late_homes=overlay.homes if overlay else np.empty(0),
        )
        return Pinned(record)

    def _search_compiled(self, queries: Points, nodes: Ints, squared: Floats) -> Ints:
        """Gives the rows that it leaves to NumPy."""
        if self.is_quicker_in_numpy(queries):
            return np.arange(len(queries))
        if (kernels := LOADER.kernels_for(self.seconds_in_numpy(len(queries)))) is None:
            return np.arange(len(queries))
        pinned = self.pinned
        arguments = (pinned.address, *marked(queries), nodes, squared)
        left = np.concatenate(
            in_threads(
                lambda rows: self._shards.run(kernels.search_rows, rows, *arguments),
                self.by_nearness(queries),
            )
        )
        nodes[left] = NO_NODE
        squared[left] = np.inf
        return left

    def _tiles(self, queries: Points, rows: Ints, probes: int) -> Iterator[tuple[Ints, Floats, NodesAt]]:
        """Some of the rows at a time, with their scores."""
        if probes >= len(self._cells):
            step = max(1, TILE_ELEMENTS // self._scanned)
            for start in range(0, len(rows), step):
                tile = rows[start : start + step]
                yield tile, *self._score_all(queries[tile])
            return
        given = given_in_sketch(queries[rows], self._situations.encoder.word_counts)
        probed = self._cells[self._centres.nearest(self._situations.sketch(queries[rows]), probes, given)[0]]
        # Queries with the same nearest cell probe much the same others.
        order = probed[:, 0].argsort(kind="stable")
        step = max(1, TILE_ELEMENTS // (probes * CELL_NODES))
        for start in range(0, len(rows), step):
            places = order[start : start + step]
            yield rows[places], *self._score_cells(queries[rows[places]], probed[places])

    def _score_all(self, queries: Points) -> tuple[Floats, NodesAt]:
        doubled = _doubled(queries)
        scores = []
        nodes = []
        for shard in range(len(self._first_cells) - 1):
            stretch, _ = self._shard(shard)
            scores.append(stretch.score(doubled))
            nodes.append(stretch.nodes)
        return np.hstack(scores), lambda rows, columns: np.concatenate(nodes)[columns]

    def _score_cells(self, queries: Points, probed: Ints) -> tuple[Floats, NodesAt]:
        """One product for each cell, with the queries that probe it."""
        slots = probed.ravel().argsort(kind="stable")
        cells = probed.ravel()[slots]
        askers = slots // probed.shape[1]
        edges = [0, *(np.flatnonzero(cells[1:] != cells[:-1]) + 1).tolist(), len(cells)]
        cells = cells[edges[:-1]]
        sizes = self._situations.cell_starts[cells + 1] - self._situations.cell_starts[cells]
        width = int(sizes.max())
        scores = np.full((probed.size, width), np.inf, np.float32)
        nodes = np.empty((len(cells), width), np.int32)
        doubled = _doubled(queries[askers])
        for index, (cell, (start, stop)) in enumerate(zip(cells.tolist(), pairwise(edges), strict=True)):
            stretch = self._cell(cell)
            scores[slots[start:stop], : len(stretch.nodes)] = stretch.score(doubled[start:stop])
            nodes[index, : len(stretch.nodes)] = stretch.nodes

        def nodes_at(rows: Ints, columns: Ints) -> Ints:
            found: Ints = nodes[cells.searchsorted(probed[rows, columns // width]), columns % width]
            return found

        return scores.reshape(len(probed), -1), nodes_at

    def _cell(self, cell: int) -> _ScanRange:
        shard = bisect_right(self._first_cells, cell) - 1
        stretch, edges = self._shard(shard)
        index = cell - self._first_cells[shard]
        return stretch[edges[index] : edges[index + 1]]


def pinned_shards(keep: bool) -> PinnedShards:
    """A decision may read each shard in up to three distances."""
    return PinnedShards(3 * KEPT_SHARDS if keep else KEPT_SHARDS_ON_A_WORKER)


class LateSearch:
    """Finds a part group's late nodes, or with None any, exactly."""

    def __init__(self, situations: Situations, part_group: PartGroup | None) -> None:
        self._situations = situations
        assert situations.overlay_shards is not None
        self._overlay_shards = situations.overlay_shards
        points = situations.overlay_shards.points
        norms = np.einsum("ij,ij->i", points.numbers, points.numbers)
        stretch = _ScanRange(
            points.numbers, points.codes, norms, situations.nodes.count + np.arange(len(points))
        )
        late_shard = len(situations.nodes.shards)
        self._stretch = stretch if part_group is None else stretch[part_group.folds(late_shard) != 0]

    def merge(self, queries: Points, stored: Ints, stored_squared: Floats) -> tuple[Ints, Floats]:
        """As many of the nearest as were found among the stored nodes, from those and the late ones."""
        stretch = self._stretch
        situations = self._situations
        count = stored.shape[1]
        if not len(stretch.nodes):
            return stored, stored_squared
        nodes = np.full_like(stored, NO_NODE)
        squared = np.full_like(stored_squared, np.inf)
        step = max(1, TILE_ELEMENTS // len(stretch.nodes))
        for start in range(0, len(queries), step):
            tile = queries[start : start + step]
            scores = stretch.score(_doubled(tile))
            rows, ranks, *found = _settle(situations, tile, scores, lambda _, at: stretch.nodes[at], count)
            nodes[start + rows, ranks], squared[start + rows, ranks] = found
        nodes = np.hstack([stored, self._overlay_shards.settled(nodes)])
        squared = np.hstack([stored_squared, squared])
        keys = situations.node_keys.take(nodes.ravel().clip(min=0)).reshape(nodes.shape)
        rows = np.arange(len(nodes))[:, None]
        order = np.lexsort((keys, squared))
        # Both searches may have found a twin.
        again = np.diff(nodes[rows, order], axis=1, prepend=NO_NODE) == 0
        nodes[rows, order], squared[rows, order] = (
            np.where(again, NO_NODE, nodes[rows, order]),
            np.where(again, np.inf, squared[rows, order]),
        )
        order = np.lexsort((keys, squared))[:, :count]
        return nodes[rows, order], squared[rows, order]


def _given_numbers(queries: Points) -> Floats:
    return queries.numbers if queries.left_out is None else queries.numbers * ~queries.left_out_of_each[0]


def _doubled(queries: Points) -> Points:
    """With −2 × their numbers, and 0 for those that are left out."""
    return Points(-2 * _given_numbers(queries), queries.codes, queries.costs, queries.left_out)


def _settle(
    situations: Situations, queries: Points, scores: Floats, nodes_at: NodesAt, count: int
) -> tuple[Ints, Ints, Ints, Floats]:
    """The nearest nodes, each with its query's row, its rank and its exact squared distance."""
    limit = np.full(len(queries), LARGEST_FLOAT)
    if scores.shape[1] > count:
        given = _given_numbers(queries)
        own = np.einsum("ij,ij->i", given, given)
        last = np.partition(scores, count - 1, axis=1)[:, count - 1]
        # A node within the limit is no further from the origin than the query is, plus their distance.
        np.minimum(limit, last + ROUNDING * (3 * own + 2 * np.abs(last + own) + 1), out=limit)
    rows, columns = np.divmod(np.flatnonzero(scores <= limit[:, None]), max(1, scores.shape[1]))
    shortlist = nodes_at(rows, columns)
    squared = np.empty(len(rows), np.float32)
    step = max(1, TILE_ELEMENTS // queries.width)
    for start in range(0, len(rows), step):
        pairs = slice(start, start + step)
        squared[pairs] = squared_distances(queries[rows[pairs]], situations.take(shortlist[pairs]))
    order = np.lexsort((situations.node_keys.take(shortlist), rows << 32 | squared.view(np.int32)))
    ranks = np.arange(len(rows)) - rows.searchsorted(rows)
    kept = ranks < count
    return rows[kept], ranks[kept], shortlist[order[kept]], squared[order[kept]]


def _norms(situations: Situations, part_group: PartGroup | None, visible: int, shard: int) -> Floats:
    """They are most of the cost of loading a shard, which a batch may do many times."""
    numbers = situations.shard(shard).numbers
    norms: Floats = np.einsum("ij,ij->i", numbers, numbers)
    if (voting := findable(situations, part_group, visible, shard)) is not None:
        norms[~voting] = np.inf
    return norms


def _load(situations: Situations, norms: Callable[[int], Floats], shard: int) -> tuple[_ScanRange, list[int]]:
    """A shard, and the rows at which its cells begin."""
    points = situations.shard(shard)
    stretch = _ScanRange(
        points.numbers, points.codes, norms(shard), situations.nodes_of(shard).astype(np.int32)
    )
    if (voting := np.isfinite(stretch.norms)).mean() < SPARSE_SHARE:
        stretch = stretch[voting]
    return stretch, stretch.nodes.searchsorted(
        situations.offsets[shard] + situations.cell_edges(shard)
    ).tolist()

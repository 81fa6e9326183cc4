"""Partitions of space by nearest centre. Shards are the coarse one, and cells the fine one."""

import math
from collections.abc import Sequence

import numpy as np

from dpipe.space.hashing import mix
from dpipe.space.points import UNSEEN, Floats, Ints, Mask, Points

CELL_NODES = 256
# A piece above this many times its target size is split.
OVERSIZE = 1.5
WORD_WIDTH = 32
LLOYD_ROUNDS = 8
TRAINING_ROWS_PER_CENTRE = 32
# Finding centres at once takes memory in the square of their number, so more are found in steps.
MOST_BRANCHES = 512
TILE_ELEMENTS = 1 << 20


def sketch_width(numbers: int, word_counts: Sequence[int]) -> int:
    return numbers + sum(min(count, WORD_WIDTH) for count in word_counts)


def sketch(points: Points, word_counts: Sequence[int]) -> Floats:
    """Vectors whose Euclidean distances are the points', for methods that need a vector space.

    Up to WORD_WIDTH words are one-hot, which is exact. More get pseudo-random signs, which puts two of them
    at a squared distance of 1 ± 0.18, so whatever is found in a sketch is measured again exactly.
    """
    words = zip(points.codes.T, word_counts, strict=True)
    columns = [
        sketch_words(codes, column, count, points.costs) for column, (codes, count) in enumerate(words)
    ]
    return np.hstack([points.numbers, *columns], dtype=np.float32)


def sketch_words(codes: Ints, column: int, count: int, costs: Sequence[float] | None) -> Floats:
    """The sketch's columns for one column of words, which has `count` of them."""
    if count <= WORD_WIDTH:
        vectors: Floats = (codes[:, None] == np.arange(count)) * np.float32(math.sqrt(0.5))
    else:
        bits = mix(codes, column)[:, None] >> np.arange(WORD_WIDTH, dtype=np.uint64) & np.uint64(1)
        signs = (2 * bits.astype(np.float32) - 1) * (codes != UNSEEN)[:, None]
        vectors = signs / np.float32(math.sqrt(2 * WORD_WIDTH))
    return vectors * np.float32(math.sqrt(costs[column])) if costs else vectors


def given_in_sketch(points: Points, word_counts: Sequence[int]) -> Mask | None:
    """The columns of each point's sketch that it does not leave out, or None for all."""
    if points.left_out is None:
        return None
    widths = [1] * points.numbers.shape[1] + [min(count, WORD_WIDTH) for count in word_counts]
    return ~points.left_out.repeat(widths, axis=1)


class Centres:
    """Ranks centres by their distance from vectors. Equal vectors get equal ranks, in any batch."""

    def __init__(self, centres: Floats) -> None:
        self._doubled = np.ascontiguousarray(-2 * centres.T, np.float64)
        self._tilt = self.tilt(len(centres))
        self._norms = np.square(centres, dtype=np.float64).sum(axis=1) + self._tilt

    @staticmethod
    def tilt(count: int) -> Floats:
        """Settles exact ties, which a matrix product's rounding would settle differently by row."""
        return np.linspace(0, 1e-7, count)

    def __len__(self) -> int:
        return len(self._norms)

    def nearest(self, vectors: Floats, count: int = 1, given: Mask | None = None) -> tuple[Ints, Floats]:
        """Each vector's `count` nearest centres in its `given` columns, and their squared distances."""
        count = min(count, len(self))
        indices = np.empty((len(vectors), count), np.int32)
        squared = np.empty((len(vectors), count))
        step = max(1, TILE_ELEMENTS // max(self._doubled.shape))
        for start in range(0, len(vectors), step):
            tile = vectors[start : start + step].astype(np.float64)
            norms = self._norms
            if given is not None:
                tile *= given[start : start + step]
                norms = given[start : start + step] @ np.square(self._doubled / 2) + self._tilt
            scores = tile @ self._doubled
            scores += norms
            best = scores.argmin(axis=1)[:, None] if count == 1 else scores.argpartition(count - 1)[:, :count]
            rows = np.arange(len(tile))[:, None]
            best = best[rows, scores[rows, best].argsort(axis=1)]
            indices[start : start + step] = best
            squared[start : start + step] = scores[rows, best] + np.square(tile).sum(axis=1)[:, None]
        return indices, np.maximum(squared, 0, out=squared)


def find_centres(vectors: Floats, target: float, seed: int) -> Floats:
    """Centres that each draw about `target` of the vectors, ordered so that near ones are adjacent."""
    centres = np.array(_split(vectors, max(target, 1), np.random.default_rng(seed)), np.float32)
    return centres[_spatial_order(centres)]


def halved(vectors: Floats, most: int) -> tuple[Ints, Ints]:
    """Cells with small bounding boxes, from halving along the column that varies most.

    Gives the rows cell by cell, and the places among those at which each cell begins and the last one ends.
    """
    order = np.arange(len(vectors))
    edges = [0]
    pending = [len(vectors)] if len(vectors) else []
    while pending:
        rows = order[edges[-1] : pending[-1]]
        if len(rows) <= most:
            edges.append(pending.pop())
            continue
        column = vectors[rows[:: len(rows) // most]].var(axis=0).argmax()
        rows[:] = rows[vectors[rows, column].argpartition(len(rows) // 2)]
        pending.append(edges[-1] + len(rows) // 2)
    return order, np.array(edges)


def _split(vectors: Floats, target: float, random: "np.random.Generator") -> list[Floats]:
    finished = []
    pending = [(vectors, target)]
    while pending:
        piece, largest = pending.pop()
        if len(piece) <= largest or (piece == piece[0]).all():
            finished.append(piece.mean(axis=0))
            continue
        count = math.ceil(len(piece) / target)
        labels = _k_means(piece, count if count <= MOST_BRANCHES else math.isqrt(count), random)
        if (labels == labels[0]).all():
            # Copies of one situation took every start, or the vectors differ only by rounding.
            labels = (piece != piece[0]).any(axis=1).astype(np.int32)
            if labels.mean() > 0.5:
                finished.append(piece.mean(axis=0))
                continue
        order = labels.argsort(kind="stable")
        cuts = np.flatnonzero(np.diff(labels[order])) + 1
        pending += [(part, OVERSIZE * target) for part in np.split(piece[order], cuts)]
    return finished


def _k_means(vectors: Floats, count: int, random: "np.random.Generator") -> Ints:
    size = min(len(vectors), max(4096, TRAINING_ROWS_PER_CENTRE * count))
    training = vectors[random.choice(len(vectors), size, replace=False)]
    centres = training[:count].copy()
    for _ in range(LLOYD_ROUNDS):
        labels = (np.square(centres).sum(axis=1) - 2 * training @ centres.T).argmin(axis=1)
        order = labels.argsort(kind="stable")
        used, starts, sizes = np.unique(labels[order], return_index=True, return_counts=True)
        centres[used] = np.add.reduceat(training[order], starts) / sizes[:, None]
    return Centres(centres).nearest(vectors)[0][:, 0]


def _spatial_order(centres: Floats) -> Ints:
    """Halve along the principal axis, again and again."""
    if len(centres) <= 2:
        return np.arange(len(centres))
    spread = centres - centres.mean(axis=0)
    axis = spread[np.square(spread).sum(axis=1).argmax()].astype(np.float64)
    for _ in range(4):
        axis = spread.T @ (spread @ axis)
        axis /= np.linalg.norm(axis) or 1
    halves = np.array_split((spread @ axis).argsort(kind="stable"), 2)
    return np.concatenate([half[_spatial_order(centres[half])] for half in halves])

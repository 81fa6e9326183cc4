"""Coarsening a graph that is too large or too dense for a tree, by merging its nodes into cells."""

from itertools import pairwise

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from dpipe.extensions.wavelets.blocks import Indices
from dpipe.extensions.wavelets.rotation import Dense
from dpipe.space.points import Floats

AXIS_STEPS = 8
PROBES = 16
HOPS = 8


def split_into_cells(points: Floats, components: Indices, count: int) -> Indices:
    """Assign the points to `count` cells of similar size, by repeated cuts across the widest direction.

    A cell that spanned two components would connect them, so each large component is cut separately. If there
    are more components than half the cells, the smallest are treated as one.
    """
    _, pieces, sizes = np.unique(components, return_inverse=True, return_counts=True)
    pieces = (-sizes).argsort(kind="stable").argsort()[pieces].clip(max=count // 2)
    sizes = np.bincount(pieces)
    cells = np.empty(len(points), np.intp)
    # Each piece has one cell, and its share of the others.
    spare = np.append(0, (sizes - 1).cumsum()) * (count - len(sizes)) // max(1, len(points) - len(sizes))
    firsts = spare + np.arange(len(spare))

    def split(rows: Indices, first: int, number: int) -> None:
        if number == 1:
            cells[rows] = first
            return
        rows = rows[_along_widest(points[rows]).argsort(kind="stable")]
        half = number // 2
        cut = len(rows) * half // number
        split(rows[:cut], first, half)
        split(rows[cut:], first + half, number - half)

    for piece, (first, stop) in enumerate(pairwise(firsts.tolist())):
        split(np.flatnonzero(pieces == piece), first, stop - first)
    return cells


def _along_widest(points: Floats) -> Floats:
    centered = points - points.mean(axis=0)
    along: Floats = centered[:, centered.var(axis=0).argmax()]
    for _ in range(AXIS_STEPS):
        axis = along @ centered
        along = centered @ (axis / (np.linalg.norm(axis) or 1))
    return along


def normalized(weights: sparse.csr_array) -> tuple[sparse.csr_array, Dense]:
    """Return T = D^(-1/2) W D^(-1/2) and the degrees. W is made symmetric first, so ‖T‖ is exactly 1."""
    weights = (weights + weights.T) / 2
    degrees = weights.sum(axis=1)
    scale = sparse.diags_array(degrees**-0.5)
    return sparse.csr_array(scale @ weights @ scale), degrees


def reach_of(weights: sparse.csr_array) -> float:
    """Estimate how many nodes lie within `HOPS` edges of a node. A row of T^HOPS has that many entries."""
    probes = np.linspace(0, weights.shape[0] - 1, PROBES).astype(int)
    hops = csgraph.dijkstra(weights, indices=probes, unweighted=True, limit=HOPS)
    return float(np.isfinite(hops).sum(axis=1).mean())

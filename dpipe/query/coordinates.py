"""Diffusion coordinates: of the stored experiences, and by Nyström's extension of new situations."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from dpipe.query.decider import Decider
from dpipe.space.points import NO_NODE, Floats, Points, squared_distances
from storage.layout import Eigenpairs
from storage.mapped import Rows

TILE_ELEMENTS = 1 << 22
# Features are float32 in [0, 1], so a squared distance below this is rounding.
SAME_SITUATION = 1e-12


class LazyMap:
    """Ψ_t, with a row for each experience in the order they were added. Indexing reads only those rows."""

    ndim = 2
    dtype = np.dtype(np.float64)

    def __init__(self, nodes: Rows, psi: Rows, scale: Floats) -> None:
        self._nodes, self._psi, self._scale = nodes, psi, scale
        self.shape = (len(nodes), len(scale))

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        return f"<lazy map of {self.shape[0]:,} experiences × {self.shape[1]} coordinates>"

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Floats:
        return np.asarray(self[:], dtype)

    def __getitem__(self, key: Any) -> Any:
        rows, *columns = key if isinstance(key, tuple) else (key,)
        if rows is Ellipsis or isinstance(rows, slice):
            wanted = np.arange(*(slice(None) if rows is Ellipsis else rows).indices(len(self)))
            return self._read(wanted)[:, *columns]
        wanted = np.asarray(rows)
        if wanted.dtype == bool and wanted.shape == (len(self),):
            wanted = np.flatnonzero(wanted)
        if wanted.size and (
            wanted.dtype.kind not in "iu" or wanted.min() < -len(self) or wanted.max() >= len(self)
        ):
            raise IndexError(f"rows must be whole numbers below {len(self)}, a slice or a mask")
        values = self._read(wanted.ravel().astype(np.int64) % len(self))
        return values[np.arange(wanted.size).reshape(wanted.shape), *columns]

    def _read(self, experiences: Any) -> Floats:
        rows: Floats = self._psi.take(self._nodes.take(experiences)) * self._scale
        return rows


def embed(decider: Decider, spectrum: Eigenpairs, level: int, points: Points) -> Floats:
    """Ψ_t(x) = γ^(t−1) Σ_j p(x, j) ψ(j): one step of the walk, over the edges that x would have."""
    count = decider.version.graph.neighbors + 1
    psi = Rows.of_array(decider.situations.store, f"{spectrum.folder}/psi", keep=True)
    reachable = min(decider.version.nodes.count, 4 * count)
    step = max(1, TILE_ELEMENTS // (reachable * max(points.width, len(spectrum.eigenvalues))))
    tiles = [
        _step(decider, spectrum, psi, points[start : start + step], count)
        for start in range(0, max(1, len(points)), step)
    ]
    coordinates: Floats = np.concatenate(tiles) * np.array(spectrum.eigenvalues) ** (level - 1)
    return coordinates


def _step(decider: Decider, spectrum: Eigenpairs, psi: Rows, points: Points, count: int) -> Floats:
    situations, graph = decider.situations, decider.version.graph.shards
    nearest, closest = decider.any_node.nearest(points, count)
    listed = nearest != NO_NODE
    own = np.nonzero(listed)[0] << 32 | nearest[listed]
    # The nodes that would choose x are sought among those joined to its nearest.
    lengths, joined = graph.lists(situations.store, "starts", "neighbors", keep=True).take(nearest[:, 0])
    pairs = np.union1d(own, np.arange(len(points)).repeat(lengths) << 32 | joined)
    rows, nodes = pairs >> 32, pairs & 0xFFFFFFFF
    squared = squared_distances(points[rows], situations.take(nodes))
    edge = np.isin(pairs, own) | (squared <= graph.rows(situations.store, "radius", keep=True).take(nodes))
    # Measured from the nearest node, so that a far situation's weights don't all underflow.
    weights = edge * np.exp((closest[rows, 0].astype(np.float64) - squared).clip(max=0) / spectrum.epsilon**2)
    weights *= situations.rows("multiplicity").take(nodes)
    starts = rows.searchsorted(np.arange(len(points)))
    stepped: Floats = (
        np.add.reduceat(weights[:, None] * psi.take(nodes), starts)
        / np.add.reduceat(weights, starts)[:, None]
    )
    # A stored situation has its own edges, which ties at its radius would blur.
    stored = closest[:, 0] <= SAME_SITUATION
    stepped[stored] = psi.take(nearest[stored, 0]) * np.array(spectrum.eigenvalues)
    return stepped

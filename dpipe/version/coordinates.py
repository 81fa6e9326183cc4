"""Diffusion coordinates: of the stored experiences, and by Nyström's extension of new situations."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from dpipe.errors import InputError
from dpipe.rounds.new_edges import NewEdges, mean_over
from dpipe.settings import Settings
from dpipe.space.kernels import KERNELS
from dpipe.space.points import NO_NODE, Floats, Ints, Mask, Points, squared_distances
from dpipe.version.map_layout import MapLayout
from dpipe.version.node_index import NodeIndex
from dpipe_storage.experiences.retired import Retired
from dpipe_storage.layout import Eigenpairs, Maps
from dpipe_storage.mapped import Rows

TILE_ELEMENTS = 1 << 22
# Features are float32 in [0, 1], so a squared distance below this is rounding.
SAME_SITUATION = 1e-12


class LazyMap:
    """Ψ_t, with a row for each experience in the order they were added. Indexing reads only those rows."""

    ndim = 2
    dtype = np.dtype(np.float64)

    def __init__(
        self, nodes: Rows, retired: Retired, psi: Rows, scale: Floats, layout: MapLayout | None
    ) -> None:
        self._nodes = nodes
        self._retired = retired
        self._psi = psi
        self._scale = scale
        self._layout = layout
        self.shape = (len(nodes) - len(retired), len(scale))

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

    def _read(self, places: Any) -> Floats:
        nodes = self._nodes.take(self._retired.at_place(places))
        rows: Floats = self._psi.take(nodes) * self._scale
        return rows if self._layout is None else self._layout.place(rows, nodes)


def spectrum_at(maps: Maps, epsilon: float | None) -> Eigenpairs:
    """For an ε that the user typed. None is the widest."""
    for spectrum in maps.spectra:
        if epsilon is None or (isinstance(epsilon, Real) and math.isclose(spectrum.epsilon, epsilon)):
            return spectrum
    stored = ", ".join(str(spectrum.epsilon) for spectrum in maps.spectra)
    raise InputError(f"This version has no map for epsilon {epsilon!r}. Use one of {stored}.")


def checked_level(level: int) -> int:
    if not isinstance(level, int | np.integer) or level < 1:
        raise InputError(f"level is {level!r}. Give a whole number of 1 or more, such as one of `levels`.")
    return int(level)


def level_scale(eigenvalues: Floats, leading: int, level: int) -> Floats:
    """|γ_k / γ_max|^t from the `leading` coordinate on: the order of γ_k^t, without its underflow."""
    sizes = np.abs(eigenvalues)
    sizes[:leading] = 0
    scale: Floats = (sizes / (sizes.max() or 1)) ** level
    return scale


@dataclass(frozen=True)
class WalkStep:
    """One step of the walk from each of some new situations. Their edges are end to end."""

    starts: Ints
    nodes: Ints
    weights: Floats
    nearest: Ints
    squared: Floats  # the distance to the nearest

    @property
    def is_stored(self) -> Mask:
        return self.squared <= SAME_SITUATION

    def mean(self, function: Rows) -> Floats:
        mean: Floats = (
            np.add.reduceat(self.weights[:, None] * function.take(self.nodes), self.starts)
            / np.add.reduceat(self.weights, self.starts)[:, None]
        )
        return mean


@dataclass(frozen=True)
class Nystrom:
    """Ψ_t(x) = γ^(t−1) Σ_j p(x, j) ψ(j): one step of the walk, over the edges that x would have."""

    node_index: NodeIndex
    settings: Settings
    spectrum: Eigenpairs

    def embed(self, level: int, points: Points, layout: MapLayout | None) -> Floats:
        """Of plain points. In a layout, each joins the piece of its nearest node."""
        tiles = []
        for step in self.steps(points, len(self._eigenvalues)):
            coordinates = self.stepped(step) * self._eigenvalues ** (level - 1)
            tiles.append(coordinates if layout is None else layout.place(coordinates, step.nearest))
        return np.concatenate(tiles)

    def steps(self, points: Points, columns: int) -> Iterator[WalkStep]:
        """From plain points, as many at a time as suits a function of so many columns."""
        points = self.node_index.geometry.learned.distance(points)
        count = self.node_index.graph.neighbors + 1
        reachable = min(self.node_index.situations["weighted"].nodes.count, 4 * count)
        tile = max(1, TILE_ELEMENTS // (reachable * max(points.width, columns)))
        for start in range(0, max(1, len(points)), tile):
            yield self._step(points[start : start + tile], count)

    def rank(self, level: int, new_edges: NewEdges, candidates: Ints) -> Ints:
        """Each situation's candidates without repeats, nearest first, after a step over its own edges."""
        nodes = new_edges.nodes.ravel()
        masses = self._masses.take(nodes).reshape(new_edges.nodes.shape) * (new_edges.copies > 0)
        step = new_edges.map_step(KERNELS[self.settings.kernel], self.spectrum.epsilon, masses)
        stepped = mean_over(step, self._psi.take(nodes))
        candidates = np.sort(candidates, axis=1)
        candidates[:, 1:][np.diff(candidates, axis=1) == 0] = NO_NODE
        scale = level_scale(self._eigenvalues, 0, level - 1) if level > 1 else 1.0
        squared = np.empty(candidates.shape)
        flat = candidates.clip(min=0)
        tile = max(1, TILE_ELEMENTS // (flat.shape[1] * len(self._eigenvalues)))
        for rows in (slice(start, start + tile) for start in range(0, len(flat), tile)):
            psi = self._psi.take(flat[rows].ravel()).reshape(*flat[rows].shape, -1)
            squared[rows] = np.square((psi * self._eigenvalues - stepped[rows, None]) * scale).sum(axis=2)
        squared[candidates == NO_NODE] = np.inf
        keys = self.node_index.situations["weighted"].node_keys.take(flat.ravel()).reshape(flat.shape)
        return np.take_along_axis(candidates, np.lexsort((keys, squared)), axis=1)

    def _step(self, points: Points, count: int) -> WalkStep:
        node_index = self.node_index
        kernel = KERNELS[self.settings.kernel]
        nearest, closest = node_index.nearest("weighted", None, points, count)
        listed = nearest != NO_NODE
        own = np.nonzero(listed)[0] << 32 | nearest[listed]
        # The nodes that would choose x are sought among those joined to its nearest.
        lengths, joined = node_index.graph.shards.lists(
            node_index.store, "starts", "neighbors", keep=True
        ).take(nearest[:, 0])
        pairs = np.union1d(own, np.arange(len(points)).repeat(lengths) << 32 | joined)
        rows = pairs >> 32
        nodes = pairs & 0xFFFFFFFF
        squared = squared_distances(points[rows], node_index.situations["weighted"].take(nodes))
        radii = node_index.graph.shards.rows(node_index.store, "radius", keep=True).take(nodes)
        exponents = kernel.exponent(squared, np.where(listed, closest, 0).max(axis=1)[rows], radii)
        exponents = np.where(np.isin(pairs, own) | (squared <= radii), exponents.astype(np.float64), np.inf)
        starts = rows.searchsorted(np.arange(len(points)))
        # Measured from the strongest edge, so that a far situation's weights don't all underflow.
        exponents -= np.minimum.reduceat(exponents, starts)[rows]
        weights = np.exp(-exponents * kernel.rate(self.spectrum.epsilon)) * self._masses.take(nodes)
        return WalkStep(starts, nodes, weights, nearest[:, 0], closest[:, 0])

    def stepped(self, step: WalkStep) -> Floats:
        """The coordinates at level 1."""
        stepped = step.mean(self._psi)
        # A stored situation has its own edges, which ties at its radius would blur.
        stepped[step.is_stored] = self._psi.take(step.nearest[step.is_stored]) * self._eigenvalues
        return stepped

    @cached_property
    def _eigenvalues(self) -> Floats:
        return np.array(self.spectrum.eigenvalues)

    @cached_property
    def _psi(self) -> Rows:
        return Rows.of_array(self.node_index.store, f"{self.spectrum.folder}/psi", keep=self.node_index.keep)

    @cached_property
    def _masses(self) -> Rows:
        if self.settings.alpha:
            return Rows.of_array(self.node_index.store, f"{self.spectrum.folder}/mass", keep=True)
        return self.node_index.situations["weighted"].rows("multiplicity")

"""The paper's picture of the data in eigenvectors 3 to 5, with one row's neighbours at three levels."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np

from dpipe.report.maps.atlas import Atlas
from dpipe.space.points import Floats, Ints

MOST_POINTS = 1500
NEIGHBORS = 40
SIZE = 260
MARGIN = 12
# A close-up is this much wider than the neighbours' extent, and at least this share of the whole.
ROOM = 1.3
SMALLEST_WINDOW = 1e-3
# Where each of three coordinates points on the page, whose y runs down.
DIRECTIONS = np.array([[1, 0], [0, -1], [-0.5, 0.4]])
# An eigenvector may be huge on a few rows. This share at either end is drawn at the edge.
OUTLYING = 0.005


@dataclass(frozen=True)
class Neighborhood:
    coordinates: list[int]  # counted from 1
    rows: Ints  # of the atlas; the first is the one whose neighbours are marked
    places: list[list[float]]
    window: list[float]  # the close-up's x, y, width and height
    close_up: dict[int, list[float]]  # the places of the rows within it
    nearest: dict[int, list[int]]  # by level, as indices of `rows`

    @property
    def lasting(self) -> int:
        """How many are among the nearest at both the lowest and the highest level."""
        return len(set(self.nearest[min(self.nearest)]) & set(self.nearest[max(self.nearest)]))


def find_neighborhood(atlas: Atlas, component: int, levels: Sequence[int]) -> Neighborhood | None:
    """Among distinct situations of the sample. The marked one is the first that was drawn."""
    rows = np.flatnonzero(atlas.drawn.components == component)
    rows = rows[np.sort(np.unique(atlas.drawn.nodes[rows], return_index=True)[1])][:MOST_POINTS]
    shown = atlas.coordinates_of(component)[:5][-3:]
    if len(rows) < 2 or not len(shown):
        return None
    psi = atlas.psi[rows].astype(np.float64)
    count = min(NEIGHBORS, max(1, len(rows) // 5))
    nearest = {}
    for level in (levels[0], levels[len(levels) // 2], levels[-1]):
        squared = np.square((psi[1:] - psi[0]) * atlas.scale(component, level)).sum(axis=1)
        nearest[level] = (1 + squared.argsort(kind="stable")[:count]).tolist()
    flat = _to_unit(_to_unit(psi[:, shown], OUTLYING) @ DIRECTIONS[: len(shown)], 0)
    around = flat[[0, *chain(*nearest.values())]]
    extent = np.maximum(ROOM * np.ptp(around, axis=0), SMALLEST_WINDOW).clip(max=1)
    corner = ((around.min(axis=0) + around.max(axis=0) - extent) / 2).clip(0, 1 - extent)
    zoomed = (flat - corner) / extent
    inside = np.flatnonzero((np.abs(zoomed - 0.5) <= 0.5 + 1e-9).all(axis=1))
    window = np.append(_on_page(corner), (extent * (SIZE - 2 * MARGIN)).round(1)).tolist()
    close_up = dict(zip(inside.tolist(), _on_page(zoomed[inside]).tolist(), strict=True))
    return Neighborhood((shown + 1).tolist(), rows, _on_page(flat).tolist(), window, close_up, nearest)


def _on_page(shares: Floats) -> Floats:
    return np.asarray((MARGIN + shares * (SIZE - 2 * MARGIN)).round(1))


def _to_unit(values: Floats, outlying: float) -> Floats:
    low, high = np.quantile(values, [outlying, 1 - outlying], axis=0)
    spread = np.where(high > low, high - low, 1)
    return np.asarray((0.5 + (values - (low + high) / 2) / spread).clip(0, 1))

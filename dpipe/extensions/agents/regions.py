"""The agents' regions, and their bids.

Agent a has a centre c_a and a handicap h_a, and its region is where s_a(x) = ‖x − c_a‖² + h_a is least. Its
border with agent b is then a plane, and its bid is the signed distance to the nearest of its borders:

    bid_a(x) = min over b ≠ a of (s_b(x) − s_a(x)) / (2 ‖c_a − c_b‖)

So a bid is positive inside the region, and falls with the distance outside it.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dpipe.space.points import Floats

TILE_ELEMENTS = 1 << 18
# A matrix product rounds a row differently in different batches, and rounding the bids hides that.
DECIMALS = 9
LEAST_SPACING = 1e-12


@dataclass(frozen=True)
class Regions:
    centres: Floats  # agent × sketch
    handicaps: Floats

    def bids(self, vectors: Floats) -> Floats:
        """Return the bids, as situation × agent."""
        agents = len(self.centres)
        bids = np.empty((len(vectors), agents))
        step = max(1, TILE_ELEMENTS // agents**2)
        constants, spacings, own = self._terms
        for start in range(0, len(vectors), step):
            scores = constants - 2 * vectors[start : start + step] @ self.centres.T
            bids[start : start + step] = ((scores[:, None] - scores[:, :, None]) / spacings + own).min(axis=2)
        return bids.round(DECIMALS)

    @cached_property
    def _terms(self) -> tuple[Floats, Floats, Floats]:
        spacings = np.array([np.linalg.norm(self.centres - centre, axis=1) for centre in self.centres])
        return (
            np.square(self.centres).sum(axis=1) + self.handicaps,
            2 * spacings.clip(min=LEAST_SPACING),
            np.diag(np.full(len(spacings), np.inf)),
        )

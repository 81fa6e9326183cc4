"""A distance other than the plain one, as a change of the points: ranks, then weights, then length."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dpipe.space.points import Floats, Points
from dpipe.space.tails import Tails


@dataclass(frozen=True)
class Distance:
    """Weights, from 0 to 1, are for the columns of `Points.numbers` and then of `Points.codes`."""

    weights: tuple[float, ...]
    # For each number: rising values from 0 to 1, and the share of the base below each. Empty for min-max.
    # The columns of vectors, which come after those numbers, have none.
    knots: tuple[tuple[float, ...], ...] = ()
    ranks: tuple[tuple[float, ...], ...] = ()
    # For the cosine distance, each number's `Feature.bounds`: angles are those of the unscaled numbers.
    cosine: tuple[tuple[float, ...], ...] = ()

    @property
    def is_plain(self) -> bool:
        return set(self.weights) == {1} and not self.knots and not self.cosine

    def __call__(self, points: Points) -> Points:
        if self.is_plain:
            return points
        numbers = points.numbers
        width = points.numbers.shape[1]
        if self.knots:
            # Beyond the stored range a number goes on linearly, so that it stays unfamiliar.
            own = numbers[:, : len(self.knots)]
            inside = own.clip(0, 1)
            ranked = np.interp(inside + 2.0 * np.arange(len(self.knots)), *self.curves) + (own - inside)
            numbers = (
                ranked if len(self.knots) == width else np.hstack([ranked, numbers[:, len(self.knots) :]])
            )
        if self.cosine:
            low, high = self._ranges
            numbers = (low + self._tails.expanded(numbers) * (high - low)) * self._weights[:width]
            numbers /= np.sqrt(np.square(numbers).sum(axis=1, keepdims=True)).clip(min=1e-300)
        else:
            numbers = numbers * self._weights[:width]
        numbers = numbers.astype(np.float32)
        numbers += 0  # −0 becomes 0
        # Situations that differ only in a word of no weight must be equal points.
        codes = np.where(self._weights[width:] > 0, points.codes, 0)
        return Points(numbers, codes, tuple(weight**2 for weight in self.weights[width:]), points.left_out)

    @cached_property
    def _weights(self) -> Floats:
        return np.array(self.weights, np.float32)

    @cached_property
    def _ranges(self) -> Floats:
        return np.array([bounds[:2] for bounds in self.cosine]).T

    @cached_property
    def _tails(self) -> Tails:
        return Tails(self.cosine)

    @cached_property
    def curves(self) -> tuple[Floats, Floats]:
        """All the columns' curves end to end, 2 apart, so that one call serves them all."""
        shifted = [2.0 * column + np.array(knots) for column, knots in enumerate(self.knots)]
        return np.concatenate(shifted), np.concatenate(self.ranks)

"""The guide: trees and linear models that give each value's chance, as plain arrays.

Every model has a slot for each of its classes. A slot's sum is its bias, its linear terms, and what the
leaves that a situation reaches add to it. A model's sums are its chances already, or else their logits.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np

from dpipe.space.distance import Distance
from dpipe.space.points import Floats, Ints, Mask, Points
from dpipe_storage.mapped import spans

# Situations × trees that descend together: few enough to stay in the processor's cache.
TILE_PATHS = 1 << 15
STEPS_BETWEEN_CHECKS = 4
# A matrix product rounds a row differently in different batches, and this hides it.
DECIMALS = 6
# Added first, so that a chance which lies halfway, such as 0.301 / 16, is rounded up however it was summed.
TIE_BREAK = 1e-11


@dataclass(frozen=True)
class Inputs:
    """What a guide sees of a point: its numbers, whether it has each common word, and some words' codes."""

    scaling: Distance
    words: tuple[tuple[int, int], ...]  # column and code
    coded: tuple[int, ...]
    vectors: tuple[tuple[int, int], ...] = ()  # where each text's or vector's numbers start and stop

    def __call__(self, points: Points) -> Floats:
        columns, codes = self._words
        numbers = self.scaling(points).numbers.clip(-1, 2)
        pieces = [numbers, points.codes[:, columns] == codes, points.codes[:, list(self.coded)]]
        return np.concatenate(pieces, axis=1, dtype=np.float32, casting="unsafe")

    def owners(self, numbers: int) -> Ints:
        """For each input, its column among a point's numbers and then its codes."""
        return np.concatenate(
            [np.arange(numbers), numbers + self._words[0], numbers + np.array(self.coded, int)]
        )

    @cached_property
    def _words(self) -> Ints:
        return np.array(self.words, np.int64).reshape(-1, 2).T


@dataclass(frozen=True)
class Guide:
    # The trees' branches, end to end. A leaf is both its own children.
    roots: Ints
    inputs: Ints
    thresholds: Floats
    children: Ints  # branch × (at most the threshold, above it)
    # Branch b adds amounts[e] to slots[e], for e from entry_starts[b] up to entry_starts[b + 1].
    entry_starts: Ints
    slots: Ints
    amounts: Floats
    linear: Floats  # (inputs, then the bias) × slot
    # For each slot: its model, whether it is a logit, the value that it speaks for, and its model's say.
    models: Ints
    logits: Mask
    values: Ints
    says: Floats
    # A branch with a subset (the others have -1) splits a word's codes: those in it go to the second child.
    subsets: Ints
    in_subset: Ints  # subset × code, 0 or 1. A code that has no column is in no subset.

    @staticmethod
    def join(guides: Sequence["Guide"]) -> "Guide":
        def joined(name: str, sizes: Sequence[int] | None = None, stop: int | None = None) -> Ints:
            shifts = np.cumsum([0, *(sizes or [0] * len(guides))]).tolist()
            pieces = [getattr(guide, name)[:stop] for guide in guides]
            return np.concatenate([p + s if s else p for p, s in zip(pieces, shifts, strict=False)])

        branches = [len(g.inputs) for g in guides]
        entries = [len(g.slots) for g in guides]
        width = max(guide.in_subset.shape[1] for guide in guides)
        is_subset = joined("subsets") >= 0
        arrays = {
            "roots": joined("roots", branches),
            "children": joined("children", branches),
            "entry_starts": np.append(joined("entry_starts", entries, -1), np.int32(sum(entries))),
            "slots": joined("slots", [len(guide.values) for guide in guides]),
            "models": joined("models", [int(guide.models[-1]) + 1 for guide in guides]),
            "linear": np.hstack([guide.linear for guide in guides]),
            "subsets": np.where(is_subset, joined("subsets", [len(g.in_subset) for g in guides]), -1),
            "in_subset": np.vstack(
                [np.pad(g.in_subset, ((0, 0), (0, width - g.in_subset.shape[1]))) for g in guides]
            ),
        }
        return Guide(*(arrays[f.name] if f.name in arrays else joined(f.name) for f in fields(Guide)))  # type: ignore[arg-type]

    def chances(self, inputs: Floats, values: Ints) -> Floats:
        """Situation × each of these values, which are numbered end to end over the parts."""
        if (mixing := self._mixings.get(key := values.tobytes())) is None:
            mixing = self._mixings[key] = (self.values[:, None] == values) * self.says[:, None]
        step = max(1, TILE_PATHS // max(1, len(self.roots)))
        chances = np.empty((len(inputs), len(values)), np.float32)
        for start in range(0, len(inputs), step):
            mixed = self._by_slot(inputs[start : start + step]) @ mixing
            chances[start : start + step] = (mixed + TIE_BREAK).round(DECIMALS)
        return chances

    def _by_slot(self, inputs: Floats) -> Floats:
        width = len(self.values)
        sums = inputs @ self.linear[:-1] + self.linear[-1]
        if len(self.roots):
            leaves = self._leaves(inputs)
            first = self.entry_starts.take(leaves)
            lengths = self.entry_starts.take(leaves + 1) - first
            rows = (np.arange(len(inputs)) * width).repeat(len(self.roots))
            if lengths.max() > 1:
                first = spans(first, lengths)
                rows = rows.repeat(lengths)
            sums += np.bincount(rows + self.slots.take(first), self.amounts.take(first), sums.size).reshape(
                sums.shape
            )
        powers = np.exp(sums - np.maximum.reduceat(sums, self._model_starts, axis=1)[:, self.models])
        powers /= np.add.reduceat(powers, self._model_starts, axis=1)[:, self.models]
        chances: Floats = np.where(self.logits, powers, sums)
        return chances

    def _leaves(self, inputs: Floats) -> Ints:
        """The leaf that each situation reaches in each tree, situation by situation."""
        flat = inputs.ravel()
        children = self.children.ravel()
        leaves = np.tile(self.roots.astype(np.intp), len(inputs))
        rows = (np.arange(len(inputs)) * inputs.shape[1]).repeat(len(self.roots))
        paths = np.arange(len(leaves))
        branches = leaves
        while len(paths):
            for _ in range(STEPS_BETWEEN_CHECKS):
                seen = flat.take(rows + self.inputs.take(branches))
                above = seen > self.thresholds.take(branches)
                if self.in_subset.size:
                    subsets = self.subsets.take(branches)
                    split = np.flatnonzero(subsets >= 0)
                    above[split] = self._is_in(subsets.take(split), seen.take(split))
                branches = children.take(2 * branches + above).astype(np.intp)
            leaves[paths] = branches
            going = np.flatnonzero(children.take(2 * branches) != branches)
            paths = paths.take(going)
            branches = branches.take(going)
            rows = rows.take(going)
        return leaves

    def _is_in(self, subsets: Ints, codes: Floats) -> Mask:
        is_known = (codes >= 0) & (codes < self.in_subset.shape[1])
        is_in: Mask = is_known & (self.in_subset[subsets, np.where(is_known, codes, 0).astype(np.intp)] > 0)
        return is_in

    @cached_property
    def _mixings(self) -> dict[bytes, Floats]:
        """Slot × value, for each list of values that was asked for."""
        return {}

    @cached_property
    def _model_starts(self) -> Ints:
        return np.flatnonzero(np.diff(self.models, prepend=-1))


def with_chances(points: Points, chances: Floats, projection: Floats) -> Points:
    """The guided distance: a point, with the guide's chances as further numbers."""
    further = (chances.astype(np.float64) @ projection).round(DECIMALS - 1) + 0.0
    left_out = None
    if points.left_out is not None:
        numbers, words = points.left_out_of_each
        left_out = np.hstack([numbers, np.zeros(further.shape, bool), words])
    return Points(
        np.hstack([points.numbers, further], dtype=np.float32), points.codes, points.costs, left_out
    )

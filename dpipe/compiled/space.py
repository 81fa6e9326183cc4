"""The encoder, the distance, the guide and the cells' centres, as the kernels take them."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from dpipe.compiled.loading import LOADER
from dpipe.compiled.pinned import Pinned
from dpipe.compiled.records import (
    LEFT_OUT,
    LOWEST_CODE,
    CentresRecord,
    DistanceRecord,
    GuideRecord,
    ScaleRecord,
)
from dpipe.compiled.shards import in_threads
from dpipe.space.cells import WORD_WIDTH, Centres, sketch_words
from dpipe.space.distance import Distance
from dpipe.space.encoder import REACH, Encoder
from dpipe.space.guide import Guide, Inputs
from dpipe.space.points import Floats, Ints, Points
from dpipe_storage.mapped import spans

# About what NumPy takes to follow one situation down one tree.
TREE_SECONDS = 1e-7


def marked(points: Points) -> tuple[Floats, Ints]:
    """The numbers and the codes, in which a kernel can tell those that are left out."""
    numbers, codes = points.contiguous
    if points.left_out is None:
        return numbers, codes
    numbers = np.where(points.left_out_of_each[0], np.float32(np.nan), numbers)
    return Points(numbers, np.where(points.left_out_of_each[1], np.int32(LEFT_OUT), codes)).contiguous


def scale_record(encoder: Encoder) -> ScaleRecord:
    return ScaleRecord(encoder.low, encoder.span, np.array(encoder.tails.tails).reshape(-1, 4), REACH)


def distance_record(distance: Distance) -> DistanceRecord:
    starts = np.cumsum([0, *map(len, distance.knots)])
    knots, ranks = distance.curves if distance.knots else np.empty((2, 0))
    return DistanceRecord(np.array(distance.weights), starts, knots, ranks)


def centres_record(centres: Floats, encoder: Encoder, costs: Sequence[float] | None) -> CentresRecord:
    sketches = []
    for column, feature in enumerate(encoder.coded):
        codes = np.arange(LOWEST_CODE, len(feature.words) + len(feature.later_words) + 1)
        sketches.append(sketch_words(codes, column, len(feature.words), costs))
    widths = np.array([each.shape[1] for each in sketches])
    padded = [np.pad(each, ((0, 0), (0, WORD_WIDTH - each.shape[1]))) for each in sketches]
    words = np.concatenate([np.empty((0, WORD_WIDTH)), *padded])
    return CentresRecord(
        centres.T, Centres.tilt(len(centres)), words, np.cumsum([0, *map(len, sketches)]), widths
    )


def in_level_order(guide: Guide) -> Guide:
    """The same trees, stored as all their roots, then all the roots' children, and so on.

    The kernel descends many trees a level at a time, so it then reads forwards, which a processor foresees.
    """
    levels = [guide.roots]
    while len(levels[-1]):
        children = guide.children[levels[-1]]
        levels.append(children[children[:, 0] != levels[-1]].ravel())
    order = np.concatenate(levels)
    places = np.empty(len(guide.inputs), np.int32)
    places[order] = np.arange(len(order))
    lengths = np.diff(guide.entry_starts)[order]
    entries = spans(guide.entry_starts[order], lengths)
    return replace(
        guide,
        roots=places[guide.roots],
        inputs=guide.inputs[order],
        thresholds=guide.thresholds[order],
        children=places[guide.children[order]],
        subsets=guide.subsets[order],
        entry_starts=np.append(0, lengths.cumsum()),
        slots=guide.slots[entries],
        amounts=guide.amounts[entries],
    )


class CompiledGuide:
    """A guide's chances of some values, from plain points."""

    def __init__(self, guide: Guide, inputs: Inputs, values: Ints, *, is_reused: bool = False) -> None:
        """Putting the trees in level order pays only if the guide `is_reused`."""
        self._is_reused = is_reused
        self._guide = guide
        self._inputs = inputs
        self._values = values

    def chances(self, points: Points) -> Floats:
        trees = len(self._guide.roots)
        kernels = LOADER.kernels_for(len(points) * trees * TREE_SECONDS)
        # Without trees, it is one matrix product.
        if kernels is None or not trees:
            return self._guide.chances(self._inputs(points), self._values)
        chances = np.empty((len(points), len(self._values)), np.float32)
        pinned = self.pinned  # held here, since a thread that raced to make it may replace it
        arguments = (pinned.address, *points.contiguous, chances)
        in_threads(lambda rows: kernels.chances_of_rows(rows, *arguments), np.arange(len(points)))
        return chances

    @cached_property
    def pinned(self) -> Pinned:
        guide = in_level_order(self._guide) if self._is_reused else self._guide
        inputs = self._inputs
        assert not inputs.scaling.cosine
        is_subset = guide.subsets >= 0
        width = guide.in_subset.shape[1] if is_subset.any() else 0
        # A branch on a threshold gets an empty subset, and one on a subset an infinite threshold.
        in_subset = np.pad(guide.in_subset[:, :width], ((1, 0), (0, 1)))
        thresholds = np.where(is_subset, np.inf, guide.thresholds).astype(np.float32)
        fields = [guide.inputs, thresholds.view(np.int32), (guide.subsets + 1) * (width + 1), guide.children]
        places = {value: place for place, value in enumerate(self._values.tolist())}
        record = GuideRecord(
            scaling=distance_record(inputs.scaling),
            words=np.array(inputs.words).reshape(-1, 2),
            coded=np.array(inputs.coded),
            roots=guide.roots,
            branches=np.column_stack(fields),
            in_subset=in_subset.ravel(),
            subset_width=width,
            entry_starts=guide.entry_starts,
            slots=guide.slots,
            amounts=guide.amounts,
            linear_inputs=np.flatnonzero(guide.linear[:-1].any(axis=1)),
            linear=guide.linear,
            model_starts=np.flatnonzero(np.diff(guide.models, prepend=-1, append=-1)),
            logits=guide.logits,
            columns=np.array([places.get(value, -1) for value in guide.values.tolist()]),
            says=guide.says,
        )
        return Pinned(record)

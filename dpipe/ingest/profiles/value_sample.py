"""A few of a column's distinct values, and the range of those that do not lie far from the rest.

Values are sampled by their hashes, so the sample does not depend on the rows' order or on how they are split.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dpipe.space.hashing import mix
from dpipe.space.points import Floats, Ints, Mask

# So many distinct values are drawn. So many more are kept from each end, where far values lie.
DRAWN = 128
ENDS = 16
# Values are far if the gap before them is this many times the range of the rest,
GAP = 4.0
# and they are at most this share of the distinct values, or of the cells.
FEW = 0.1


@dataclass(frozen=True)
class Bulk:
    """The values that are not far."""

    low: float
    high: float
    mean: float


@dataclass(frozen=True)
class ValueSample:
    """Rising values, and how many cells hold each."""

    values: tuple[float, ...] = ()
    counts: tuple[int, ...] = ()

    def plus(self, numbers: Floats) -> "ValueSample":
        numbers = np.asarray(numbers, np.float64) + 0.0  # −0 becomes 0
        return ValueSample.join([self, _thinned(*np.unique(numbers, return_counts=True))])

    @staticmethod
    def join(samples: Sequence["ValueSample"]) -> "ValueSample":
        values, places = np.unique(np.concatenate([(), *(s.values for s in samples)]), return_inverse=True)
        counts = np.bincount(places, np.concatenate([(), *(s.counts for s in samples)]))
        return _thinned(values, counts.astype(np.int64))

    def weighted(self, cells: int) -> tuple[Floats, Floats]:
        """The values, and how many of the `cells` each stands for. Those at the ends stand for their own."""
        counts = np.array(self.counts, float)
        if len(between := counts[ENDS:-ENDS]):
            between *= (cells - counts.sum() + between.sum()) / between.sum()
        return np.array(self.values), counts

    def bulk(self, cells: int) -> Bulk | None:
        """The narrowest range that leaves out only a few far values, if there are any among the `cells`."""
        values = np.array(self.values)
        counts = np.array(self.counts)
        if len(values) < 3:
            return None
        gaps = np.diff(values, prepend=-np.inf, append=np.inf)
        widths = values - values[:, None]
        is_apart = (widths > 0) & (np.minimum(gaps[:-1, None], gaps[1:]) > GAP * widths)
        is_apart[0, -1] = False
        drawn = _is_drawn(values)
        for first, last in np.argwhere(is_apart)[widths[is_apart].argsort(kind="stable")]:
            inside = (values >= values[first]) & (values <= values[last])
            is_whole = counts.sum() == cells
            if (~inside)[drawn].mean() <= FEW or (is_whole and _are_few_cells(counts, inside)):
                averaged = inside if is_whole else inside & drawn
                mean = np.average(values[averaged], weights=counts[averaged])
                return Bulk(float(values[first]), float(values[last]), float(mean))
        return None


def _are_few_cells(counts: Ints, inside: Mask) -> bool:
    """For a column of few distinct values, such as a rating or a flag with a code for unknown."""
    far = counts[~inside]
    # Where nearly all cells are 0, the far ones are what the column has to say.
    varying = counts[inside].sum() - counts[inside].max()
    return bool(far.sum() < varying and (len(far) == 1 or far.sum() <= FEW * counts.sum()))


def _is_drawn(values: Floats) -> Mask:
    hashes = mix(np.asarray(values, np.float64).view(np.int64))
    if len(values) <= DRAWN:
        return np.ones(len(values), bool)
    return np.asarray(hashes < np.partition(hashes, DRAWN)[DRAWN])


def _thinned(values: Floats, counts: Ints) -> ValueSample:
    kept = _is_drawn(values)
    kept[:ENDS] = True
    kept[-ENDS:] = True
    return ValueSample(tuple(values[kept].tolist()), tuple(counts[kept].tolist()))

"""What the precedents of a decision lead one to expect of each feature."""

from dataclasses import dataclass, field

import numpy as np

from dpipe.query.following.neighbours import Neighbours
from dpipe.space.features.feature import Feature
from dpipe.space.features.registry import kind_of
from dpipe.space.points import Floats
from dpipe.space.values import spell
from dpipe_storage.experiences.rows import Experiences

# One more such experience lies within the range of 39 in 95% of cases.
EXPECTING = 39
QUOTED = 5


@dataclass(frozen=True)
class Expectancy:
    """What one feature was in the nearest experiences that took the decided action. Print it to read it.

    Attributes:
        feature: The feature's name.
        low: The least of their numbers, or the earliest of their dates. It is `None` for other features.
        high: The greatest, or the latest.
        values: Their words, commonest first. For a text or a vector these are the first few, and another is
            expected to be as near to one of theirs as they are to each other.

    Examples:
        >>> watch = dpipe.open("store").follow({"Level": "High", "DistanceKm": 6.5})
        >>> watch.expectancies["Level"].values[0]
        'High'
    """

    feature: str
    low: object
    high: object
    values: tuple[object, ...]
    _cells: Floats = field(repr=False, compare=False)  # of their plain points, each once

    def __str__(self) -> str:
        if not self.values:
            return f"{self.feature} is from {spell(self.low)} to {spell(self.high)}"
        verb = "is like" if self._cells.shape[1] > 1 else "is"
        return f"{self.feature} {verb} {' or '.join(repr(spell(value)) for value in self.values)}"


def expectancy_of(feature: Feature, precedents: Neighbours, stored: Experiences) -> Expectancy | None:
    """Return None if the feature is empty in all the precedents."""
    cells = precedents.cells[feature.name]
    if not len(given := np.flatnonzero(~np.isnan(cells[:, 0]))):
        return None
    distinct, firsts, inverse = np.unique(cells[given], axis=0, return_index=True, return_inverse=True)
    kind = kind_of(feature)
    if kind.has_range:
        ends = precedents.experiences[given[firsts[[0, -1]]]]
        pairs = zip(stored.take(ends), stored.notations(ends), strict=True)
        low, high = (kind.range_end(feature, row[feature.column], notations) for row, notations in pairs)
        return Expectancy(feature.name, low, high, (), distinct)
    order = np.lexsort((firsts, -np.bincount(inverse.ravel(), precedents.copies[given])))
    rows = stored.take(precedents.experiences[given[firsts[order]]][: QUOTED if feature.embedding else None])
    return Expectancy(feature.name, None, None, tuple(row[feature.column] for row in rows), distinct)


def holds(expectancy: Expectancy, feature: Feature, cell: Floats) -> bool:
    """Tell whether a feature's columns of one plain point meet the expectancy."""
    theirs = expectancy._cells
    if kind_of(feature).has_range:
        return bool(theirs.min() <= cell[0] <= theirs.max())
    reach = 0.0
    if feature.embedding and len(theirs) > 1:
        apart = np.linalg.norm(theirs[:, None] - theirs, axis=2)
        reach = np.sort(apart, axis=1)[:, 1].max()
    return bool(np.linalg.norm(theirs - cell, axis=1).min() <= reach)

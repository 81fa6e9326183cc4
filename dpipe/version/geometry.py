"""A version's distances, and the experiences as they are laid out in each."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np

from dpipe.compiled.space import CompiledGuide
from dpipe.rounds.kinds import Space
from dpipe.space.distance import Distance
from dpipe.space.guide import Guide, Inputs, with_chances
from dpipe.space.points import Floats, Ints, Points
from dpipe_storage.layout import Nodes
from dpipe_storage.mapped import map_chunk
from dpipe_storage.names import DESCRIPTION
from dpipe_storage.store import Store

TILE_CHANCES = 1 << 22


@dataclass(frozen=True)
class Guides:
    """The folders of a guide for each fold, which never saw that fold's actions or fold 0's, and of one that
    saw every fold, for new situations."""

    inputs: Inputs
    values: tuple[int, ...]  # those that the guides speak for, numbered end to end over the parts
    by_fold: tuple[str, ...]
    served: str
    # For each part, the say of each kind of model.
    recipes: dict[str, dict[str, float]]
    rows: int | None = None  # the most that any model learned from


@dataclass(frozen=True)
class Learned:
    """With a `beta`, the folder's `projection` turns the guide's chances into further numbers."""

    folder: str
    distance: Distance
    ranked: float = 0.0  # how far numbers are moved from their min-max scale to their ranks
    power: float = 0.0  # of the features' importances, which gives their weights
    guides: Guides | None = None
    beta: float = 0.0


@dataclass(frozen=True)
class Layout:
    nodes: Nodes
    scan: int  # how many voters a query compares with, nearest cells first


@dataclass(frozen=True)
class Geometry:
    """The graph is built on the weighted layout, which is the Euclidean one if the distance is plain."""

    learned: Learned
    layouts: dict[Space, Layout]


@dataclass(frozen=True)
class Placer:
    """Takes plain points into each space."""

    store: Store
    learned: Learned

    def __reduce__(self) -> tuple[type["Placer"], tuple[Store, Learned]]:
        return Placer, (self.store, self.learned)

    def chances(self, points: Points, fold: int | None) -> Floats:
        """From the guide of stored experiences in this fold, or with None of new situations."""
        return (self.served if fold is None else self._guide(fold)).chances(points)

    def guided(self, points: Points, chances: Floats) -> Points:
        return self.with_chances(self.learned.distance(points), chances)

    def with_chances(self, weighted: Points, chances: Floats) -> Points:
        return with_chances(weighted, chances, self.projection)

    def stored(self, space: Space, points: Points, folds: Ints | None) -> Points:
        """Without `folds`, as late experiences, which the served guide has not seen."""
        if space != "guided":
            return points if space == "euclidean" else self.learned.distance(points)
        if len(points) > (step := max(1, TILE_CHANCES // len(self.values))):
            tiles = (slice(start, start + step) for start in range(0, len(points), step))
            return Points.join(
                [self.stored(space, points[t], None if folds is None else folds[t]) for t in tiles]
            )
        if folds is None:
            return self.guided(points, self.chances(points, None))
        chances = np.empty((len(points), len(self.values)), np.float32)
        for fold in np.unique(folds).tolist():
            chances[folds == fold] = self.chances(points[folds == fold], fold)
        return self.guided(points, chances)

    @cached_property
    def values(self) -> Ints:
        return np.array(self.learned.guides.values if self.learned.guides else (), np.int64)

    @cached_property
    def served(self) -> CompiledGuide:
        return self._guide(None)

    def _guide(self, fold: int | None) -> CompiledGuide:
        guides = self.learned.guides
        assert guides is not None
        folder = guides.served if fold is None else guides.by_fold[fold]
        return CompiledGuide(
            read_guide(self.store, folder), guides.inputs, self.values, is_reused=fold is None
        )

    @cached_property
    def projection(self) -> Floats:
        return map_chunk(self.store, f"{self.learned.folder}/projection")


def read_guide(store: Store, folder: str) -> Guide:
    """A guide that was stored before there were categorical splits has neither of their arrays."""
    arrays: dict[str, Any] = {}
    if not any(store.has(f"{folder}/{name}/{DESCRIPTION}") for name in ("subsets", "in_subset")):
        branches = len(map_chunk(store, f"{folder}/inputs"))
        arrays = {"subsets": np.full(branches, -1, np.int32), "in_subset": np.zeros((0, 1), np.uint8)}
    names = [field.name for field in fields(Guide) if field.name not in arrays]
    return Guide(**arrays, **{name: map_chunk(store, f"{folder}/{name}") for name in names})

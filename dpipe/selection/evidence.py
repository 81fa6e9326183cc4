"""What the evaluate stage keeps row by row, so that a report can give intervals and paired differences."""

from dataclasses import dataclass, fields
from typing import Self

from dpipe.space.points import Floats, Ints
from dpipe_storage.arrays import read_array, write_array
from dpipe_storage.store import Store

GRID_DIMENSIONS = {
    "epsilons": ["epsilon"],
    "levels": ["level"],
    "units": ["question"],
    "row_weights": ["question"],
    "new": ["question", "epsilon", "level", "k", "binders"],
    "stored": ["question", "epsilon", "level", "k"],
    "euclidean": ["question", "k"],
    "level_o": ["question"],
}
STORED_NAMES = {"row_weights": "stakes"}


@dataclass(frozen=True)
class GridScores:
    """The scores of the rows on which every map was scored. A score is their sum over that of the weights."""

    epsilons: Floats
    levels: Ints
    units: Ints
    row_weights: Floats
    new: Floats  # asked through binders
    stored: Floats  # asked from the row's own place in the map
    euclidean: Floats
    level_o: Floats  # of the chosen vote in the graph's own distance

    def write(self, store: Store, folder: str) -> None:
        for name, dimensions in GRID_DIMENSIONS.items():
            write_array(store, _grid_key(folder, name), getattr(self, name), dimensions, compress=True)

    @classmethod
    def read(cls, store: Store, folder: str) -> Self:
        return cls(**{name: read_array(store, _grid_key(folder, name)) for name in GRID_DIMENSIONS})


def _grid_key(folder: str, name: str) -> str:
    return f"{folder}/heat/{STORED_NAMES.get(name, name)}"


@dataclass(frozen=True)
class Answers:
    """The rows that no choice saw, and what the served round said of each part."""

    experiences: Ints
    units: Ints
    truth: Ints
    predictions: Ints
    confidence: Floats

    def write(self, store: Store, folder: str) -> None:
        for name, values in vars(self).items():
            write_array(store, f"{folder}/{name}", values, ["question", "part"][: values.ndim])

    @classmethod
    def read(cls, store: Store, folder: str) -> Self:
        return cls(*(read_array(store, f"{folder}/{field.name}") for field in fields(cls)))

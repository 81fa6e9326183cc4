"""Experiences that were replaced, withdrawn or held back. They keep their numbers, but do not count."""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from numpy.typing import NDArray

from dpipe_storage.experiences.contents import Batch, Contents, Retirement
from dpipe_storage.mapped import Ids, map_chunk
from dpipe_storage.store import Store


@dataclass(frozen=True, eq=False)
class Retired:
    """A set of retired experiences. The others stand, and a place is an index among those alone."""

    numbers: Ids  # ascending

    def __len__(self) -> int:
        return len(self.numbers)

    def holds(self, experiences: Ids) -> NDArray[np.bool_]:
        held: NDArray[np.bool_] = self.before(experiences + 1) > self.before(experiences)
        return held

    def before(self, experiences: Ids) -> Ids:
        return self.numbers.searchsorted(experiences)

    def standing(self, start: int, stop: int) -> Ids:
        experiences = np.arange(start, stop)
        return experiences[~self.holds(experiences)]

    def place_of(self, experiences: Ids) -> Ids:
        return experiences - self.before(experiences)

    def at_place(self, places: Ids) -> Ids:
        return places + self._standing_before.searchsorted(places, "right")

    @cached_property
    def _standing_before(self) -> Ids:
        return self.numbers - np.arange(len(self))


NOBODY = Retired(np.empty(0, np.int64))


@lru_cache(maxsize=4)
def read_retired(store: Store, retirements: tuple[Retirement, ...]) -> Retired:
    lists = [map_chunk(store, retirement.folder) for retirement in retirements]
    return Retired(np.sort(np.concatenate([NOBODY.numbers, *lists])))


def withdrawn_batches(store: Store, contents: Contents) -> set[Batch]:
    """Return the batches that were withdrawn whole or, in format 1, that a withdrawal emptied."""
    named = {folder for each in contents.retirements for folder in each.tables or ()}
    edges = np.cumsum([0, *(batch.rows for batch in contents.batches)])
    unnamed = tuple(each for each in contents.retirements if each.withdrawn and each.tables is None)
    retired = np.diff(read_retired(store, contents.retirements).before(edges))
    withdrawn = np.diff(read_retired(store, unnamed).before(edges))
    is_emptied = (retired == np.diff(edges)) & (withdrawn > 0)
    return {
        batch
        for batch, emptied in zip(contents.batches, is_emptied, strict=True)
        if emptied or batch.folder in named
    }


def write_retirement(store: Store, numbers: Ids) -> Retirement:
    # Zarr is slow to import, and a helper that only reads does without it.
    from dpipe_storage.arrays import write_array

    folder = store.new_draft("retired")
    write_array(store, folder, np.sort(numbers).astype(np.int64), ["experience"])
    store.files.make_durable(folder)
    return Retirement(folder, len(numbers))

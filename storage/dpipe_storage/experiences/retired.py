"""Experiences that were replaced, withdrawn or held back. They keep their numbers, but do not count."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from dpipe_storage.experiences.contents import Contents, Retirement
from dpipe_storage.experiences.table_list import table_edges, tables_of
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
    return Retired(np.sort(_in_order(store, retirements)))


def _in_order(store: Store, retirements: Sequence[Retirement]) -> Ids:
    lists = [map_chunk(store, each.folder)[each.skipped :][: each.count] for each in retirements]
    return np.concatenate([NOBODY.numbers, *lists])


def withdrawn_tables(store: Store, contents: Contents) -> set[str]:
    """Return the folders of the tables that were withdrawn whole or, in format 1, emptied by a withdrawal."""
    named = {folder for each in contents.retirements for folder in each.tables or ()}
    if not (
        unnamed := tuple(each for each in contents.retirements if each.withdrawn and each.tables is None)
    ):
        return named
    edges = table_edges(store, contents.batches)
    retired = np.diff(read_retired(store, contents.retirements).before(edges))
    withdrawn = np.diff(read_retired(store, unnamed).before(edges))
    is_emptied = (retired == np.diff(edges)) & (withdrawn > 0)
    return named | {table.folder for table in compress(tables_of(store, contents.batches), is_emptied)}


def write_retirement(store: Store, numbers: Ids) -> Retirement:
    return Retirement(_write(store, np.sort(numbers)), len(numbers))


def merge_retirements(store: Store, retirements: Sequence[Retirement]) -> Retirement:
    """They must be of one kind. Their order is kept, so the start of the array is what came first."""
    numbers = _in_order(store, retirements)
    return replace(retirements[0], folder=_write(store, numbers), count=len(numbers))


def _write(store: Store, numbers: Ids) -> str:
    # Zarr is slow to import, and a process that only decides does without it.
    from dpipe_storage.arrays import write_array

    folder = store.new_draft("retired")
    write_array(store, folder, numbers.astype(np.int64), ["experience"])
    store.files.make_durable(folder)
    return folder

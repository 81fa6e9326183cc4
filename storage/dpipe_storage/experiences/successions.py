"""Links from experiences to their earlier forms, for edited rows without ids and copies of retired rows."""

from collections.abc import Sequence

import numpy as np

from dpipe_storage.experiences.contents import Successions
from dpipe_storage.mapped import Ids, map_chunk
from dpipe_storage.store import Store

DIMENSIONS = ("succession", "form")


def read_successions(store: Store, records: Sequence[Successions]) -> Ids:
    """Return pairs of a later experience and its earlier form, sorted by the later one."""
    return np.concatenate([np.empty((0, 2), np.int64), *(map_chunk(store, each.folder) for each in records)])


def write_successions(store: Store, pairs: Ids) -> Successions | None:
    if not len(pairs):
        return None
    # Zarr is slow to import, and a process that only decides does without it.
    from dpipe_storage.arrays import write_array

    folder = store.new_draft("successions")
    write_array(store, folder, pairs.astype(np.int64), DIMENSIONS)
    store.files.make_durable(folder)
    return Successions(folder, len(pairs))


def merge_successions(store: Store, records: Sequence[Successions]) -> Successions:
    merged = write_successions(store, read_successions(store, records))
    assert merged is not None
    return merged

"""Finding the new tables that share no row with any before them, so that they need no close comparison.

Tasks hash the new rows and write the hashes in order. Others then each take a range of hashes, or some of
the stored rows. No process holds a hash for every row.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from operator import call

import numpy as np

from dpipe.ingest.blocks import MOST_PIECE_ROWS, Extent, task_extents
from dpipe.ingest.changes.fingerprints import Fingerprint, of_ids, of_loose_ids, of_values, tombstones_of
from dpipe.ingest.changes.history import hash_extent, indexed_hashes
from dpipe.ingest.tasks import Each
from dpipe.space.hashing import Hashes
from dpipe.space.points import Ints
from dpipe_storage.arrays import write_array
from dpipe_storage.experiences.contents import Batch
from dpipe_storage.experiences.erased import read_erased
from dpipe_storage.mapped import Rows
from dpipe_storage.store import Store, fresh_name

# A task compares about so many hashes.
TASK_HASHES = 1 << 21
# Beyond so many tasks that hash, each takes more rows.
HASHING_TASKS = 256


@dataclass(frozen=True)
class _Sorted:
    """An array of distinct hashes in ascending order, each beside the place of the first table with it."""

    key: str
    edges: Ints  # where each range of hashes begins in it, and where the last ends


def find_disjoint(
    store: Store,
    stored: Sequence[Batch],
    tables: Sequence[Batch],
    id_column: str | None,
    columns: Sequence[str],
    used: Sequence[str],
    each: Each,
) -> set[str]:
    """Return their folders. With ids, each of their rows also has an id, and one of its own."""
    has_ids = id_column is not None
    fingerprint = of_values(used) if id_column is None else of_loose_ids(id_column)
    rows = sum(table.rows for table in tables)
    ranges = -(-rows // TASK_HASHES)
    folder = store.new_draft("batch")
    try:
        shares = list(task_extents(tables, min(TASK_HASHES, max(MOST_PIECE_ROWS, rows // HASHING_TASKS))))
        hashed = list(
            each("hashing rows", partial(_sort, store, folder, fingerprint, has_ids, ranges), shares)
        )
        keys = [array.key for array, _ in hashed]
        edges = np.array([array.edges for array, _ in hashed])
        comparisons = [
            partial(_among_new, store, keys, edges[:, first : first + 2], has_ids)
            for first in range(ranges if len(keys) > 1 else 0)
        ]
        comparisons += [
            partial(_among_stored, store, keys, fingerprint, extents)
            for extents in task_extents(stored, TASK_HASHES)
        ]
        if any(batch.erased for batch in stored):
            kept = of_values(columns) if id_column is None else of_ids(id_column)
            comparisons += [partial(_among_erased, store, stored, kept, extents) for extents in shares]
        sharing = set[int]().union(*(own for _, own in hashed), *each("comparing rows", call, comparisons))
    finally:
        store.remove(folder)
    return {table.folder for place, table in enumerate(tables) if place not in sharing}


def _sort(
    store: Store, folder: str, fingerprint: Fingerprint, has_ids: bool, ranges: int, extents: Sequence[Extent]
) -> tuple[_Sorted, set[int]]:
    hashes = np.concatenate([hash_extent(store, extent, fingerprint) for extent in extents])
    places = np.repeat([extent.place for extent in extents], [len(extent.rows) for extent in extents])
    pairs, sharing = _firsts(np.column_stack([hashes, places.astype(np.uint64)]), has_ids)
    if has_ids:
        sharing.update(np.unique(places[hashes == 0]).tolist())
    key = fresh_name(f"{folder}/hashes")
    write_array(store, key, pairs, ["row", "field"], chunk_rows=max(4096, -(-len(pairs) // ranges)))
    bounds = np.array([(first << 64) // ranges for first in range(ranges)], np.uint64)
    return _Sorted(key, np.append(pairs[:, 0].searchsorted(bounds), len(pairs))), sharing


def _firsts(pairs: Hashes, has_ids: bool) -> tuple[Hashes, set[int]]:
    """Return each hash's first pair, and the tables that repeat one. Only ids must differ within one."""
    pairs = pairs[pairs[:, 0].argsort(kind="stable")]
    repeats = np.flatnonzero(pairs[1:, 0] == pairs[:-1, 0]) + 1
    counted = repeats if has_ids else repeats[pairs[repeats, 1] != pairs[repeats - 1, 1]]
    return np.delete(pairs, repeats, axis=0), set(np.unique(pairs[counted, 1]).tolist())


def _among_new(store: Store, keys: Sequence[str], bounds: Ints, has_ids: bool) -> set[int]:
    pairs = [Rows.of_array(store, key).between(*own) for key, own in zip(keys, bounds.tolist(), strict=True)]
    return _firsts(np.concatenate(pairs), has_ids)[1]


def _among_stored(
    store: Store, keys: Sequence[str], fingerprint: Fingerprint, extents: Sequence[Extent]
) -> set[int]:
    theirs = np.sort(np.concatenate([indexed_hashes(store, extent, fingerprint) for extent in extents]))
    sharing = set[int]()
    for key in keys:
        array = Rows.of_array(store, key)
        hashes, places = array.between(0, len(array)).T
        is_stored = theirs.take(theirs.searchsorted(hashes), mode="clip") == hashes
        sharing.update(np.unique(places[is_stored]).tolist())
    return sharing


def _among_erased(
    store: Store, stored: Sequence[Batch], fingerprint: Fingerprint, extents: Sequence[Extent]
) -> set[int]:
    theirs = read_erased(store, stored)[1]
    own = (
        (each.place, tombstones_of(fingerprint, hash_extent(store, each, fingerprint))) for each in extents
    )
    return {place for place, tombstones in own if np.isin(tombstones, theirs).any()}

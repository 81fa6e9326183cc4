"""Finding the new tables that share no row with any before them, so that they need no close comparison.

Tasks hash the new rows and write the hashes in order. If one task can hold them all, others look them up in
some of the stored rows each. Otherwise the stored rows' hashes are written too, and each task takes a range
of hashes. Either way the work is linear, and no process holds a hash for every row.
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
    stored_shares = list(task_extents(stored, TASK_HASHES))
    are_many = rows > TASK_HASHES
    ranges = -(-(rows + sum(batch.rows for batch in stored)) // TASK_HASHES) if are_many else 1
    folder = store.new_draft("batch")
    try:
        shares = list(task_extents(tables, min(TASK_HASHES, max(MOST_PIECE_ROWS, rows // HASHING_TASKS))))
        hashed = list(
            each("hashing rows", partial(_sort, store, folder, fingerprint, has_ids, ranges), shares)
        )
        arrays = [array for array, _ in hashed]
        if are_many and stored_shares:
            sort = partial(_sort_stored, store, folder, fingerprint, len(tables), ranges)
            arrays[:0] = each("hashing stored rows", sort, stored_shares)
        keys = [array.key for array in arrays]
        edges = np.array([array.edges for array in arrays])
        comparisons = [
            partial(_in_range, store, keys, edges[:, first : first + 2], has_ids)
            for first in range(ranges if len(keys) > 1 else 0)
        ]
        if not are_many:
            comparisons += [partial(_among_stored, store, keys, fingerprint, own) for own in stored_shares]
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
    return _written(store, folder, pairs, ranges), sharing


def _sort_stored(
    store: Store, folder: str, fingerprint: Fingerprint, place: int, ranges: int, extents: Sequence[Extent]
) -> _Sorted:
    """`place` is that of no new table."""
    hashes = np.unique(np.concatenate([indexed_hashes(store, extent, fingerprint) for extent in extents]))
    return _written(store, folder, np.column_stack([hashes, np.full_like(hashes, place)]), ranges)


def _written(store: Store, folder: str, pairs: Hashes, ranges: int) -> _Sorted:
    key = fresh_name(f"{folder}/hashes")
    write_array(store, key, pairs, ["row", "field"], chunk_rows=max(4096, -(-len(pairs) // ranges)))
    bounds = np.array([(first << 64) // ranges for first in range(ranges)], np.uint64)
    return _Sorted(key, np.append(pairs[:, 0].searchsorted(bounds), len(pairs)))


def _firsts(pairs: Hashes, has_ids: bool) -> tuple[Hashes, set[int]]:
    """Return each hash's first pair, and the tables that repeat one. Only ids must differ within one."""
    pairs = pairs[pairs[:, 0].argsort(kind="stable")]
    repeats = np.flatnonzero(pairs[1:, 0] == pairs[:-1, 0]) + 1
    counted = repeats if has_ids else repeats[pairs[repeats, 1] != pairs[repeats - 1, 1]]
    return np.delete(pairs, repeats, axis=0), set(np.unique(pairs[counted, 1]).tolist())


def _in_range(store: Store, keys: Sequence[str], bounds: Ints, has_ids: bool) -> set[int]:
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

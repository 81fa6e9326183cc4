"""The arrays of an edition.

`repeats` lists the earlier experiences that its rows with ids repeated. It holds the steps between their
ascending numbers, which compress to almost nothing for a cumulative export.
`edits` pairs each experience without an id that it replaced or restored with the one that took its place.
"""

from dataclasses import replace

import numpy as np

from dpipe_storage.arrays import read_array, write_array
from dpipe_storage.contents import Edition
from dpipe_storage.mapped import Ids
from dpipe_storage.store import Store

CHUNK_ROWS = 1 << 20


def write_edition(store: Store, edition: Edition, repeats: Ids, edits: Ids) -> Edition:
    if not len(repeats) and not len(edits):
        return edition
    folder = store.new_draft("edition")
    if len(repeats):
        steps = np.diff(np.sort(repeats), prepend=0).astype(np.int64)
        write_array(store, f"{folder}/repeats", steps, ["row"], chunk_rows=CHUNK_ROWS, compress=True)
    if len(edits):
        pairs = edits.astype(np.int64)
        write_array(store, f"{folder}/edits", pairs, ["row", "old_new"], chunk_rows=CHUNK_ROWS, compress=True)
    store.files.make_durable(folder)
    return replace(edition, folder=folder, repeats=len(repeats), edits=len(edits))


def read_repeats(store: Store, edition: Edition) -> Ids:
    if not edition.repeats:
        return np.empty(0, np.int64)
    return read_array(store, f"{edition.folder}/repeats").cumsum()


def read_edits(store: Store, edition: Edition) -> Ids:
    return read_array(store, f"{edition.folder}/edits") if edition.edits else np.empty((0, 2), np.int64)

"""An edition's array: for each row of the table, the experience that it was, or −1 for none.

The array holds the steps between those numbers, which compress to almost nothing for a cumulative export.
"""

from dataclasses import replace

import numpy as np

from dpipe_storage.arrays import read_array, write_array
from dpipe_storage.experiences.contents import Edition
from dpipe_storage.mapped import Ids
from dpipe_storage.store import Store

CHUNK_ROWS = 1 << 20


def write_edition(store: Store, edition: Edition, experiences: Ids) -> Edition:
    folder = store.new_draft("edition")
    steps = np.diff(experiences, prepend=0).astype(np.int64)
    write_array(store, folder, steps, ["row"], chunk_rows=CHUNK_ROWS, compress=True)
    store.files.make_durable(folder)
    return replace(edition, folder=folder)


def read_edition(store: Store, edition: Edition) -> Ids:
    if edition.folder is None:
        return np.arange(edition.start, edition.start + edition.rows)
    return read_array(store, edition.folder).cumsum()

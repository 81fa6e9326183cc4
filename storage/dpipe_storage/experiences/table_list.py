"""The tables of a batch that has been rewritten, each as the log first recorded it.

Such a record keeps its `folder`, by which holds, withdrawals and editions refer to the table. Its rows must
be read from the batch that holds them now.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Self

import numpy as np

from dpipe_storage.backends.files import DamagedError
from dpipe_storage.experiences.contents import Batch, Edition
from dpipe_storage.log import unreadable
from dpipe_storage.mapped import Ids
from dpipe_storage.names import TABLE_LIST
from dpipe_storage.state import State
from dpipe_storage.store import Store

KEPT_LISTS = 64


@dataclass(frozen=True)
class TableList:
    """It is stored by column, since thousands of tables differ only in these four."""

    folders: tuple[str, ...]
    names: tuple[str, ...]
    digests: tuple[str, ...]
    rows: tuple[int, ...]
    layouts: tuple[Batch, ...]  # the distinct records without those
    layout_indices: tuple[int, ...]
    sheets: tuple[Edition, ...]  # the editions of the tables that `add --update` made

    @classmethod
    def of(cls, tables: Sequence[Batch], sheets: Sequence[Edition]) -> Self:
        layouts = dict[Batch, int]()
        blanked = (replace(table, folder="", name="", digest="", rows=0) for table in tables)
        indices = tuple(layouts.setdefault(layout, len(layouts)) for layout in blanked)
        own = zip(*((each.folder, each.name, each.digest, each.rows) for each in tables), strict=True)
        folders, names, digests, rows = own
        return cls(folders, names, digests, rows, tuple(layouts), indices, tuple(sheets))

    @cached_property
    def tables(self) -> tuple[Batch, ...]:
        columns = zip(self.layout_indices, self.folders, self.names, self.digests, self.rows, strict=True)
        return tuple(
            replace(self.layouts[index], folder=folder, name=name, digest=digest, rows=rows)
            for index, folder, name, digest, rows in columns
        )

    @cached_property
    def edges(self) -> Ids:
        """Each table's first row in the batch, and then the batch's end."""
        return np.cumsum([0, *self.rows])

    def owners(self, rows: Ids) -> Ids:
        return self.edges.searchsorted(rows, "right") - 1

    def layout_at(self, row: int) -> Batch:
        return self.layouts[self.layout_indices[self.edges.searchsorted(row, "right") - 1]]


@lru_cache(maxsize=KEPT_LISTS)
def read_table_list(store: Store, folder: str) -> TableList:
    key = f"{folder}/{TABLE_LIST}"
    try:
        return store.read(key, TableList)
    except DamagedError:
        if store.has(key):
            raise
        raise unreadable(store, key, "is missing") from None


def tables_of(store: Store, batches: Sequence[Batch]) -> list[Batch]:
    tables = list[Batch]()
    for batch in batches:
        if batch.tables:
            listed = read_table_list(store, batch.folder)
            tables += listed.tables[: listed.edges.searchsorted(batch.rows)]
        else:
            tables.append(batch)
    return tables


def table_edges(store: Store, batches: Sequence[Batch]) -> Ids:
    """Return the number of each table's first experience, and then the number of experiences."""
    sizes = [
        np.diff(read_table_list(store, batch.folder).edges.clip(max=batch.rows))
        if batch.tables
        else [batch.rows]
        for batch in batches
    ]
    rows = np.concatenate([np.empty(0, np.int64), *sizes])
    return np.append(0, rows[rows > 0].cumsum())


def editions_of(store: Store, state: State) -> list[Edition]:
    """Return all that the log has recorded, including those that a rewrite has taken out of the state."""
    lists = (read_table_list(store, batch.folder) for batch in state.contents.batches if batch.tables)
    return [*(sheet for listed in lists for sheet in listed.sheets), *state.editions]

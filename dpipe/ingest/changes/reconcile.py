"""What a new table changes: which of its rows are new, and which stored experiences they replace."""

import numpy as np

from dpipe.ingest.changes.by_content import match_by_content
from dpipe.ingest.changes.by_id import match_by_id
from dpipe.ingest.changes.change import Arrival, Change
from dpipe.ingest.changes.fingerprints import of_ids
from dpipe.ingest.changes.history import History


def reconcile(history: History, arrival: Arrival, id_column: str | None) -> Change:
    table = arrival.table
    if id_column is None:
        return match_by_content(history, arrival, np.ones(table.rows, bool))
    ids = history.hash_table(table, of_ids(id_column))
    change = Change.all_new(table.rows) if ids.all() else match_by_content(history, arrival, ids == 0)
    match_by_id(history, arrival, id_column, ids, change)
    return change

"""Noticing a stored table without ids that has come again, with whole columns rounded or rewritten."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import pyarrow as pa

from dpipe.errors import InputError
from dpipe.ingest.blocks import read_numbered
from dpipe.ingest.changes.change import Arrival
from dpipe.ingest.changes.fingerprints import hash_values
from dpipe.ingest.changes.history import History
from dpipe.ingest.columns import column_or_empty, notations_of, read_numbers
from dpipe.messages import listed
from dpipe.space.hashing import Hashes
from dpipe.space.points import Floats, Mask
from dpipe_storage.experiences.contents import PLAIN, Batch
from dpipe_storage.store import Store

FIRST_ROWS = 200
LEAST_FIRST_ROWS = 10
# Two numeric columns measure the same thing if their row-to-row differences correlate this well.
SAME_MEASURE = 0.98


def refuse_changed_column(
    history: History, arrival: Arrival, recent: Sequence[Batch], is_paired: Mask
) -> None:
    """Raise if the table's first rows match a recent table's in most of the columns that vary.

    If some of its rows are already paired with stored ones, it may fill in cells or edit under half a column.
    """
    if arrival.table.rows < LEAST_FIRST_ROWS:
        return
    own, own_steps = _first_rows(history.store, arrival.table, 0, arrival.table.rows, arrival.used)
    for batch, start in zip(recent, history.starts[-len(recent) - 1 : -1], strict=True):
        if batch.rows < LEAST_FIRST_ROWS or history.is_set_aside(np.array([start]))[0]:
            continue
        if is_paired[: batch.rows].all():
            continue
        theirs, their_steps = _first_rows(
            history.store, *history.holder_of(int(start)), batch.rows, arrival.used
        )
        theirs = theirs[: len(own)]
        ours = own[: len(theirs)]
        varies = (ours[1:] == theirs[:-1]).mean(axis=0) < 0.7
        is_same = (ours == theirs).mean(axis=0) >= 0.9
        is_changed = ((ours != theirs) & (theirs != 0)).mean(axis=0) > 0.5 if is_paired.any() else ~is_same
        if not is_changed.any():
            continue
        is_alike = is_same | _move_together(own_steps, their_steps)
        if 2 * (is_alike & varies).sum() > varies.sum():
            changed = [name for name, is_so in zip(arrival.used, is_changed, strict=True) if is_so]
            raise InputError(
                f"{arrival.table.name} looks like the stored {batch.name} with other values in "
                f"{listed(changed)}, so adding it could double those rows. If they are the same experiences, "
                "write those columns as before, or first withdraw that table with `dpipe withdraw --table`. "
                "If they are new, use --repeats keep."
            )


@lru_cache(maxsize=32)
def _first_rows(
    store: Store, batch: Batch, start: int, rows: int, columns: tuple[str, ...]
) -> tuple[Hashes, Floats]:
    """Of a table within a batch: their hashed values, and their differences, with 0 for no number."""
    piece = pa.concat_batches(list(read_numbered(store, [batch], start + np.arange(min(FIRST_ROWS, rows)))))
    notations = notations_of(piece)
    numbers = [read_numbers(column_or_empty(piece, name), notations.get(name, PLAIN))[0] for name in columns]
    with np.errstate(invalid="ignore", over="ignore"):
        steps = np.nan_to_num(np.diff(np.transpose(numbers), axis=0), posinf=0, neginf=0)
    return hash_values(piece, columns), steps


def _move_together(ours: Floats, theirs: Floats) -> Mask:
    """Tell which columns' differences correlate. The values themselves would whenever both columns rise."""
    ours = ours[: len(theirs)]
    theirs = theirs[: len(ours)]
    with np.errstate(invalid="ignore", over="ignore"):
        covariance = ((ours - ours.mean(axis=0)) * (theirs - theirs.mean(axis=0))).mean(axis=0)
        together: Mask = covariance > SAME_MEASURE * ours.std(axis=0) * theirs.std(axis=0)
    return together

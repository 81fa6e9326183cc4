"""Noticing a stored table without ids that has come again, with whole columns rounded or rewritten."""

from collections.abc import Sequence

import numpy as np

from dpipe.errors import InputError
from dpipe.ingest.blocks import read_numbered
from dpipe.ingest.changes.change import Arrival
from dpipe.ingest.changes.history import History
from dpipe.ingest.columns import notations_of, read_numbers
from dpipe.messages import listed
from dpipe.space.points import Floats, Mask
from dpipe_storage.experiences.contents import PLAIN, Batch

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
    own = history.sample(arrival.table, arrival.used, FIRST_ROWS)
    own_steps = _steps(history, arrival.table, arrival.used)
    for batch, start in zip(recent, history.starts[-len(recent) - 1 : -1], strict=True):
        if batch.rows < LEAST_FIRST_ROWS or history.is_set_aside(np.array([start]))[0]:
            continue
        if is_paired[: batch.rows].all():
            continue
        theirs = history.sample(batch, arrival.used, FIRST_ROWS)[: len(own)]
        ours = own[: len(theirs)]
        varies = (ours[1:] == theirs[:-1]).mean(axis=0) < 0.7
        is_same = (ours == theirs).mean(axis=0) >= 0.9
        is_changed = ((ours != theirs) & (theirs != 0)).mean(axis=0) > 0.5 if is_paired.any() else ~is_same
        if not is_changed.any():
            continue
        is_alike = is_same | _move_together(own_steps, _steps(history, batch, arrival.used))
        if 2 * (is_alike & varies).sum() > varies.sum():
            changed = [name for name, is_so in zip(arrival.used, is_changed, strict=True) if is_so]
            raise InputError(
                f"{arrival.table.name} looks like the stored {batch.name} with other values in "
                f"{listed(changed)}, so adding it could double those rows. If they are the same experiences, "
                "write those columns as before, or first withdraw that table with `dpipe withdraw --table`. "
                "If they are new, use --repeats keep."
            )


def _steps(history: History, table: Batch, columns: Sequence[str]) -> Floats:
    """Return the differences between consecutive first rows, by column, with 0 where a cell is no number."""
    pieces = []
    for piece in read_numbered(history.store, [table], np.arange(min(FIRST_ROWS, table.rows))):
        numbers = np.full((len(piece), len(columns)), np.nan)
        notations = notations_of(piece)
        for index, name in enumerate(columns):
            if name in piece.column_names:
                numbers[:, index] = read_numbers(piece.column(name), notations.get(name, PLAIN))[0]
        pieces.append(numbers)
    with np.errstate(invalid="ignore", over="ignore"):
        return np.nan_to_num(np.diff(np.concatenate(pieces), axis=0), posinf=0, neginf=0)


def _move_together(ours: Floats, theirs: Floats) -> Mask:
    """Tell which columns' differences correlate. The values themselves would whenever both columns rise."""
    ours = ours[: len(theirs)]
    theirs = theirs[: len(ours)]
    with np.errstate(invalid="ignore", over="ignore"):
        covariance = ((ours - ours.mean(axis=0)) * (theirs - theirs.mean(axis=0))).mean(axis=0)
        together: Mask = covariance > SAME_MEASURE * ours.std(axis=0) * theirs.std(axis=0)
    return together

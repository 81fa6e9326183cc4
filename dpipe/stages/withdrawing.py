"""Retiring experiences: by their ids, or a stored table at a time."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import accumulate
from pathlib import PurePath

import numpy as np
import pyarrow as pa

from dpipe.errors import InputError
from dpipe.ingest.by_id import find_standing
from dpipe.ingest.columns import hash_words, values_of
from dpipe.ingest.history import History, given_name
from dpipe.ingest.names import listed
from dpipe.ingest.sources import Source
from dpipe.space.points import Ints
from dpipe.space.values import spell
from dpipe.stages.adding import roles_of, write_retirement
from dpipe.stages.progress import Progress
from dpipe_storage.contents import Batch, Contents
from dpipe_storage.log import State, Withdraw, append, read_state
from dpipe_storage.retired import NOBODY, Retired, read_retired
from dpipe_storage.store import Store


def withdraw(
    location: str, ids: Iterable[object], tables: Sequence[str], progress: Progress
) -> dict[str, int]:
    """The experiences with these ids, and all those of the stored tables with these names."""
    store, texts = Store.open(location), np.array([text for value in ids if (text := spell(value))], object)
    wanted, firsts = np.unique(hash_words(pa.array(texts, pa.string())), return_index=True)
    found, numbers, names = np.zeros(len(wanted), bool), NOBODY.numbers, list[str]()

    def propose(state: State) -> Withdraw | None:
        nonlocal numbers
        batches, retired = state.contents.batches, read_retired(store, state.contents.retirements)
        # A folder's tables are stored under their paths in it, and a lone file under its name.
        names[:] = [t if any(batch.name == t for batch in batches) else PurePath(t).name for t in tables]
        lists, found[:] = [rows for name in names for rows in _of_table(batches, retired, name)], False
        if len(wanted):
            with History(store, state) as history:
                for theirs, places in find_standing(history, _id_column(location, state), wanted):
                    lists.append(theirs)
                    found[places] = True
        if not len(numbers := np.unique(np.concatenate([NOBODY.numbers, *lists]))):
            return None
        if len(numbers) > state.contents.count - 2:
            raise InputError("That would leave fewer than two experiences. Add others first.")
        folders = tuple(batch.folder for name in names for batch in _editions(batches, name))
        return Withdraw(replace(write_retirement(store, numbers), withdrawn=True, tables=folders))

    contents = append(store, propose).contents
    if not found.all():
        progress.note(f"No experience has the id {listed(list(texts[np.sort(firsts[~found])]))}.")
    for note in _table_notes(contents, names):
        progress.note(note)
    return {"withdrawn": len(numbers), "unknown": int((~found).sum()), "experiences": contents.count}


def ids_in(location: str, source: Source) -> Iterator[object]:
    column = _id_column(location, read_state(Store.open(location)))
    source = source.expecting([column], {})
    if column not in source.columns:
        raise InputError(f"{source.name} lacks {column!r}. Put the ids under that header.")
    for piece in source.pieces():
        yield from values_of(piece.column(column))


def _id_column(location: str, state: State) -> str:
    if (column := roles_of(state).id) is None:
        raise InputError(
            f"{location} has no column of ids. Name one with `dpipe fit STORE --id COLUMN`, or withdraw a "
            "whole table with --table NAME."
        )
    return column


def _editions(batches: Sequence[Batch], name: str) -> list[Batch]:
    """A table and, if it is a first edition, its later ones."""
    if (table := next((batch for batch in batches if batch.name == name), None)) is None:
        latest = listed([batch.name for batch in reversed(batches)])
        raise InputError(f"The store has no table called {name!r}. Its tables, latest first, are {latest}.")
    return [table, *(batch for batch in batches if batch.edition_of == table.folder)]


def _of_table(batches: Sequence[Batch], retired: Retired, name: str) -> list[Ints]:
    starts = dict(zip(batches, accumulate((batch.rows for batch in batches), initial=0), strict=False))
    return [retired.standing(starts[batch], starts[batch] + batch.rows) for batch in _editions(batches, name)]


def _table_notes(contents: Contents, names: Sequence[str]) -> Iterator[str]:
    gone = {batch for name in names for batch in _editions(contents.batches, name)}
    if others := [each.name for each in contents.batches if each not in gone and given_name(each) in names]:
        yield f"Later tables came under the same name, and are not withdrawn with it: {listed(others[::-1])}."
    if names and not all(retirement.withdrawn for retirement in contents.retirements):
        yield "Rows that a withdrawn table had replaced do not come back. To have them, add them again."

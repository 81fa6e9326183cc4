"""Withdrawing experiences, by their ids or a whole table at a time."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from dpipe.errors import InputError
from dpipe.ingest.changes.by_id import find_standing
from dpipe.ingest.changes.fingerprints import of_ids
from dpipe.ingest.changes.history import History, given_name
from dpipe.ingest.columns import hash_words, values_of
from dpipe.ingest.schema.roles import roles_of
from dpipe.ingest.sources.partitions import stored_name
from dpipe.ingest.sources.source import DECISION_ID, Source
from dpipe.living.proposing import NAMELESS
from dpipe.living.undoing import sheet_names, undo_sheets
from dpipe.messages import listed
from dpipe.progress import Progress
from dpipe.query.roster import agent_store, read_roster
from dpipe.results import WithdrawResult
from dpipe.space.hashing import Hashes
from dpipe.space.points import Ints, Mask
from dpipe.space.values import spell
from dpipe_storage.events import Withdraw
from dpipe_storage.experiences.contents import Batch, with_starts
from dpipe_storage.experiences.holds import Review
from dpipe_storage.experiences.retired import (
    NOBODY,
    Retired,
    read_retired,
    withdrawn_tables,
    write_retirement,
)
from dpipe_storage.experiences.table_list import tables_of
from dpipe_storage.log import append, read_state
from dpipe_storage.state import State
from dpipe_storage.store import ROSTER, Store


@dataclass(frozen=True)
class _Selection:
    """What a withdrawal takes from one store."""

    numbers: Ints
    folders: tuple[str, ...]  # of the named tables
    found: Mask  # for each id
    named: tuple[int, ...]  # for an erasure, every form of the ids


@dataclass(frozen=True)
class _Outcome:
    count: int
    found: Mask  # for each id
    state: State


def withdraw(
    location: str, ids: Iterable[object], tables: Sequence[str], progress: Progress, *, erase: bool = False
) -> WithdrawResult:
    """Withdraw the experiences with these ids, and all those in the stored tables with these names.

    A table that was given to `add --update` is undone instead, and its experiences stay.
    If `location` is a team's folder, every agent loses its copies, and the counts are summed over the agents.
    With `erase`, the log also says that an erasure has begun, unless only unknown ids are named.
    """
    stores = stores_at(location)
    texts = np.array([text for value in ids if (text := spell(value))], object)
    wanted, firsts = np.unique(hash_words(pa.array(texts, pa.string())), return_index=True)
    stored = [table.name for store in stores for table in _tables(store, read_state(store))]
    names = [stored_name(table, stored) for table in tables]
    if unknown := [name for name in names if name not in stored]:
        latest = listed(list(dict.fromkeys(reversed(stored))))
        raise InputError(
            f"The store has no table called {unknown[0]!r}. Its tables, latest first, are {latest}."
        )
    if erase and not (len(wanted) or names or any(read_state(each).contents.retirements for each in stores)):
        raise InputError(f"Nothing has been withdrawn from {location}. Name the ids or the tables to erase.")

    # This takes several commits, so whatever is refused must be refused before the first.
    for store in stores if names or len(stores) > 1 else ():
        _select(store, read_state(store), wanted, texts[firsts], names, erase)
    restored = sum(undo_sheets(store, names) for store in stores) if names else 0
    outcomes = [_withdraw_from(store, wanted, texts[firsts], names, erase) for store in stores]
    found = np.any([outcome.found for outcome in outcomes], axis=0)
    if erase and found.any():
        # An agent that never held a row has inherited what its parent learned from it.
        for store in stores:
            _withdraw_from(store, wanted[:0], texts[:0], (), erase)
    if not found.all():
        progress.note(f"No experience has the id {listed(list(texts[np.sort(firsts[~found])]))}.")
    notes = (_table_notes(store, each.state, names) for store, each in zip(stores, outcomes, strict=True))
    for note in dict.fromkeys(chain.from_iterable(notes)):
        progress.note(note)
    done: WithdrawResult = {
        "withdrawn": sum(outcome.count for outcome in outcomes),
        "unknown": int((~found).sum()),
        "experiences": sum(outcome.state.contents.count for outcome in outcomes),
    }
    if restored:
        done["restored"] = restored
    return done


def _tables(store: Store, state: State) -> list[Batch]:
    return tables_of(store, state.contents.batches)


def _folders(tables: Sequence[Batch], names: Sequence[str]) -> tuple[str, ...]:
    return tuple(table.folder for name in names for table in _editions(tables, name))


def stores_at(location: str) -> list[Store]:
    if not (folder := Store.at(location)).has(ROSTER):
        return [Store.open(location)]
    numbers = range(1, read_roster(folder).origin.agents + 1)
    return [Store.open(agent_store(folder, number).root) for number in numbers]


def _select(
    store: Store, state: State, wanted: Hashes, texts: NDArray[np.object_], names: Sequence[str], erase: bool
) -> _Selection:
    tables = _tables(store, state)
    retired = read_retired(store, state.contents.retirements)
    folders = _folders(tables, names)
    _refuse_held_namesake(state, tables, names, folders)
    lists = [rows for name in names for rows in _of_table(tables, retired, name)]
    found = np.zeros(len(wanted), bool)
    named = list[int]()
    if len(wanted):
        column = _id_column(store, state)
        with History(store, state) as history:
            for theirs, places in find_standing(history, column, wanted):
                lists.append(theirs)
                found[places] = True
            _refuse_held(history, column, wanted[~found], list(texts[~found]), folders)
            for theirs, places in history.find(of_ids(column), wanted) if erase else ():
                named += theirs.tolist()
                found[places] = True
    return _Selection(np.unique(np.concatenate([NOBODY.numbers, *lists])), folders, found, tuple(named))


def _withdraw_from(
    store: Store, wanted: Hashes, texts: NDArray[np.object_], names: Sequence[str], erase: bool
) -> _Outcome:
    found = np.zeros(len(wanted), bool)
    count = 0

    def propose(state: State) -> Withdraw | None:
        nonlocal count, found
        selection = _select(store, state, wanted, texts, names, erase)
        found = selection.found
        holds = [hold for hold in state.held if hold.table in selection.folders]
        count = len(selection.numbers) + sum(hold.rows.count for hold in holds)
        # An erasure that was interrupted goes on, with the fit that it may have made.
        is_begun = state.erasure is not None and set(state.erasure.named) >= set(selection.named)
        is_begun = is_begun and withdrawn_tables(store, state.contents) >= set(selection.folders)
        is_in_vain = len(wanted) and not (found.any() or names)
        if not count and (is_begun or is_in_vain or not erase):
            return None
        if len(selection.numbers) > state.contents.count - 2:
            raise InputError("That would leave fewer than two experiences. Add others first.")
        retirement = write_retirement(store, selection.numbers)
        review = Review(released=tuple(hold.table for hold in holds)) if holds else None
        return Withdraw(
            replace(retirement, withdrawn=True, tables=selection.folders), review, erase, selection.named
        )

    state = append(store, propose)
    return _Outcome(count, found, state)


def _refuse_held_namesake(
    state: State, tables: Sequence[Batch], names: Sequence[str], going: Sequence[str]
) -> None:
    """Refuse a name that a held table arrived under, since it would withdraw an earlier, good table."""
    staying = {hold.table for hold in state.held} - set(going)
    for batch in tables:
        if batch.folder in staying and (name := given_name(batch)) in names and name not in NAMELESS:
            raise InputError(
                f"{name!r} is an earlier table, and the one that is held back is {batch.name!r}. Give that "
                "name instead. To withdraw the earlier one, give both names, or accept the held one first."
            )


def _refuse_held(
    history: History, column: str, ids: Hashes, texts: Sequence[str], going: Sequence[str]
) -> None:
    """Refuse an id in a held table. Its row cannot be withdrawn yet, and would vote once accepted."""
    for numbers, places in history.find(of_ids(column), ids) if len(history.pending) else ():
        is_held = history.pending.holds(numbers)
        for number, place in zip(numbers[is_held], places[is_held], strict=True):
            if (table := history.table_at(number)).folder not in going:
                raise InputError(
                    f"The id {texts[place]!r} is in {table.name}, which is held back and does not vote. "
                    "Withdraw all of that table with --table, or accept it and then withdraw the id."
                )


def ids_in(location: str, source: Source) -> Iterator[object]:
    state = read_state(store := stores_at(location)[0])
    column = _id_column(store, state)
    source = source.expecting([column], {}, roles_of(state).aliases)
    if column not in source.columns:
        raise InputError(f"{source.name} lacks {column!r}. Put the ids under that header.")
    for piece in source.pieces():
        yield from values_of(piece.column(column))


def _id_column(store: Store, state: State) -> str:
    """Without ids of its own, a store may have those of its recorded decisions."""
    is_confirmed = any(DECISION_ID in batch.columns for batch in state.contents.batches)
    if (column := roles_of(state).id) is None:
        if is_confirmed or store.files.names("decisions"):
            return DECISION_ID
        raise InputError(
            f"{store.root} has no column of ids. Name one with `dpipe fit STORE --id COLUMN`, or withdraw a "
            "whole table with --table NAME."
        )
    return column


def _editions(batches: Sequence[Batch], name: str) -> list[Batch]:
    """Return a table's batches: the table, its accepted copies and later editions of the same name."""
    folders = {batch.folder for batch in batches if batch.name == name}
    return [
        batch
        for batch in batches
        if batch.name == name or (batch.edition_of in folders and given_name(batch) == name)
    ]


def _of_table(batches: Sequence[Batch], retired: Retired, name: str) -> list[Ints]:
    starts = dict(with_starts(batches))
    return [retired.standing(starts[batch], starts[batch] + batch.rows) for batch in _editions(batches, name)]


def _table_notes(store: Store, state: State, names: Sequence[str]) -> Iterator[str]:
    contents = state.contents
    tables = _tables(store, state)
    gone = _folders(tables, names)
    if others := [each.name for each in tables if given_name(each) in names and each.folder not in gone]:
        yield f"Later tables came under the same name, and are not withdrawn with it: {listed(others[::-1])}."
    if set(names).difference(sheet_names(store, state)) and any(
        retirement.replaced for retirement in contents.retirements
    ):
        how = "again" if roles_of(state).id else "again with --restore"
        yield f"Rows that a withdrawn table had replaced do not come back. To have them, add them {how}."

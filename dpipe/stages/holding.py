"""Holding tables back, and accepting them.

A held table's rows are stored and retired, and the rows that it would replace stand. A retired experience
never stands again, so rows come back as copies.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import accumulate
from pathlib import PurePath

import numpy as np

from dpipe.errors import InputError
from dpipe.ingest.by_id import find_standing
from dpipe.ingest.history import History
from dpipe.ingest.names import listed
from dpipe.ingest.predecessors import find_predecessors, read_ids
from dpipe.ingest.write import copy_rows
from dpipe.space.points import Ints
from dpipe_storage.contents import Batch, Contents, Retirement
from dpipe_storage.holds import Hold, Review
from dpipe_storage.log import Add, State, append, read_state
from dpipe_storage.retired import NOBODY, read_retired, write_retirement
from dpipe_storage.store import Store


def hold_new(
    store: Store,
    contents: Contents,
    batches: Sequence[Batch],
    replaced: Retirement | None,
    reasons: Mapping[Batch, str],
) -> tuple[Retirement | None, Review]:
    """An add is held as a whole. Of what it replaces, only its own rows are then retired."""
    numbers = read_retired(store, (replaced,) if replaced else ()).numbers
    own = numbers[numbers >= contents.numbered]
    company = f"It was added together with {listed([batch.name for batch in reasons])}."
    holds = [
        _hold(store, batch, rows, reasons.get(batch, company))
        for batch, start in _starts(batches, contents.numbered)
        if len(rows := np.setdiff1d(np.arange(start, start + batch.rows), own))
    ]
    return write_retirement(store, own) if len(own) else None, Review(held=tuple(holds))


def late_tables(store: Store, contents: Contents, fitted: Contents) -> dict[Batch, Ints]:
    """The standing experiences of each table that has come since `fitted`."""
    retired = read_retired(store, contents.retirements)
    return {
        batch: numbers
        for batch, start in _starts(contents.batches[len(fitted.batches) :], fitted.numbered)
        if not batch.reinstated and len(numbers := retired.standing(start, start + batch.rows))
    }


def hold_rejected(store: Store, began: State, reason: str) -> None:
    """Hold what was new to a re-fit that began in this state, and bring back what it had replaced."""
    assert began.served is not None
    fitted = began.fitted(began.served)

    def propose(state: State) -> Add | None:
        contents = Contents(began.contents.batches, state.contents.retirements)
        tables = late_tables(store, contents, fitted)
        if state.served != began.served or not tables:
            return None
        since = contents.retirements[len(fitted.retirements) :]
        replaced = read_retired(store, tuple(each for each in since if not (each.withdrawn or each.held)))
        late = np.concatenate(list(tables.values()))
        earlier = find_predecessors(store, state, late, replaced.numbers[replaced.numbers < fitted.numbered])
        copies = [replace(copy, reinstated=True) for copy in _copies(store, contents, earlier)]
        holds = [_hold(store, batch, numbers, reason) for batch, numbers in tables.items()]
        return Add(tuple(copies), state.roles, review=Review(held=tuple(holds)))

    append(store, propose)


def accept(location: str, tables: Sequence[str] = ()) -> dict[str, int]:
    """Let the held tables with these names vote, or with no names all of them."""
    store = Store.open(location)
    done = {"added": 0, "replaced": 0}

    def propose(state: State) -> Add | None:
        if not (holds := _named(state, tables)):
            done.update(added=0, replaced=0)
            return None
        numbers = _latest_rows(store, state, holds)
        numbers, replaced = _against_standing(store, state, numbers)
        copies = [replace(copy, accepted=True) for copy in _copies(store, state.contents, numbers)]
        done.update(added=len(numbers) - len(replaced), replaced=len(replaced))
        retirement = write_retirement(store, replaced) if len(replaced) else None
        review = Review(released=tuple(hold.table for hold in holds))
        return Add(tuple(copies), state.roles, retirement, review)

    experiences = append(store, propose).contents.count
    return done | {"experiences": experiences}


def accept_fitted(location: str, version: int) -> None:
    """Accept the held tables that a version was fitted on, which a rejected one was."""
    state = read_state(Store.open(location))
    fitted = state.fitted(version)
    names = {batch.folder: batch.name for batch in fitted.batches}
    holds = [hold for hold in state.held if hold.table in names and hold.rows not in fitted.retirements]
    if holds:
        accept(location, [names[hold.table] for hold in holds])


def _named(state: State, tables: Sequence[str]) -> list[Hold]:
    names = {batch.folder: batch.name for batch in state.contents.batches}
    held = [names[hold.table] for hold in state.held]
    wanted = [table if table in held else PurePath(table).name for table in tables]
    if unknown := [name for name in wanted if name not in held]:
        others = f"The held tables are {listed(held)}." if held else "The store holds none back."
        raise InputError(f"No table called {unknown[0]!r} is held back. {others}")
    return [hold for hold in state.held if not tables or names[hold.table] in wanted]


def _latest_rows(store: Store, state: State, holds: Sequence[Hold]) -> Ints:
    """The held rows, less those whose id has been withdrawn since, or comes again in a later one."""
    retirements, lists = state.contents.retirements, []
    for hold in holds:
        numbers = read_retired(store, (hold.rows,)).numbers
        since = retirements[retirements.index(hold.rows) :]
        withdrawn = read_retired(store, tuple(each for each in since if each.withdrawn)).numbers
        lists.append(np.setdiff1d(numbers, find_predecessors(store, state, withdrawn, numbers)))
    numbers = np.sort(np.concatenate(lists))
    ids = read_ids(store, state, numbers)
    is_last = np.zeros(len(numbers), bool)
    is_last[len(ids) - 1 - np.unique(ids[::-1], return_index=True)[1]] = True
    return numbers[np.flatnonzero(is_last | (ids == 0))]


def _against_standing(store: Store, state: State, numbers: Ints) -> tuple[Ints, Ints]:
    """The held rows that no later table has overtaken, and the standing experiences that they replace."""
    if (column := state.roles.get("id")) is None:
        return numbers, NOBODY.numbers
    ids = read_ids(store, state, numbers)
    order = ids.argsort()
    order = order[ids[order] != 0]
    is_copy = np.array([batch.reinstated or batch.accepted for batch in state.contents.batches])
    is_kept = np.ones(len(numbers), bool)
    replaced = [NOBODY.numbers]
    with History(store, state) as history:
        for theirs, places in find_standing(history, column, ids[order]):
            ours = order[places]
            is_later = (theirs > numbers[ours]) & ~is_copy[history.owners(theirs)]
            is_kept[ours[is_later]] = False
            replaced.append(theirs[~is_later])
    return numbers[is_kept], np.concatenate(replaced)


def _copies(store: Store, contents: Contents, numbers: Ints) -> Iterator[Batch]:
    """They keep the names and the rows of their tables."""
    for batch, start in _starts(contents.batches, 0):
        first, last = numbers.searchsorted([start, start + batch.rows])
        if first < last:
            kept = np.zeros(batch.rows, bool)
            kept[numbers[first:last] - start] = True
            yield replace(copy_rows(store, batch, kept), accepted=False, reinstated=False)


def _hold(store: Store, batch: Batch, numbers: Ints, reason: str) -> Hold:
    return Hold(batch.folder, replace(write_retirement(store, numbers), held=True), reason)


def _starts(batches: Sequence[Batch], first: int) -> Iterator[tuple[Batch, int]]:
    return zip(batches, accumulate((batch.rows for batch in batches), initial=first), strict=False)

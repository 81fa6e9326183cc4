"""Holding tables back, and accepting them.

A held table's rows are stored but retired, and the rows that they would replace stay in use. Retirement is
permanent, so accepting a table stores copies of its rows.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from dpipe.errors import InputError
from dpipe.ingest.changes.by_id import find_standing
from dpipe.ingest.changes.forms import find_predecessors, read_identities, read_ids
from dpipe.ingest.changes.history import History
from dpipe.ingest.rewrite import copy_tables
from dpipe.ingest.sources.partitions import stored_name
from dpipe.messages import listed
from dpipe.results import AddResult
from dpipe.space.points import Ints
from dpipe_storage.events import Add
from dpipe_storage.experiences.contents import Batch, Contents, Retirement, with_starts
from dpipe_storage.experiences.holds import Hold, Review
from dpipe_storage.experiences.retired import NOBODY, read_retired, write_retirement
from dpipe_storage.experiences.successions import write_successions
from dpipe_storage.experiences.table_list import tables_of
from dpipe_storage.log import append
from dpipe_storage.state import State
from dpipe_storage.store import Store


def hold_new(
    store: Store,
    contents: Contents,
    batches: Sequence[Batch],
    replaced: Retirement | None,
    reasons: Mapping[Batch, str],
) -> tuple[Retirement | None, Review]:
    """Hold all these batches back. Return the replacements that they make among themselves, and the holds."""
    numbers = read_retired(store, (replaced,) if replaced else ()).numbers
    own = numbers[numbers >= contents.numbered]
    company = f"It was added together with {listed([batch.name for batch in reasons])}."
    holds = [
        _hold(store, batch, rows, reasons.get(batch, company))
        for batch, start in with_starts(batches, contents.numbered)
        if len(rows := np.setdiff1d(np.arange(start, start + batch.rows), own))
    ]
    return write_retirement(store, own) if len(own) else None, Review(held=tuple(holds))


def late_tables(store: Store, contents: Contents, fitted: Contents) -> dict[Batch, Ints]:
    """Return the standing experiences of each table that has been added since `fitted`."""
    retired = read_retired(store, contents.retirements)
    return {
        batch: numbers
        for batch, start in with_starts(tables_of(store, contents.batches))
        if start >= fitted.numbered
        and not (batch.reinstated or batch.only_fills)
        and len(numbers := retired.standing(start, start + batch.rows))
    }


def hold_rejected(store: Store, began: State, reason: str) -> None:
    """Hold back the tables that were new to a rejected re-fit, and restore the rows that they replaced."""
    assert began.served is not None
    fitted = began.fitted(began.served)

    def propose(state: State) -> Add | None:
        contents = state.contents.until(began.contents.numbered, state.contents.retired)
        tables = late_tables(store, contents, fitted)
        if state.served != began.served or not tables:
            return None
        since = contents.since(fitted)
        replaced = read_retired(store, tuple(each for each in since if each.replaced))
        late = np.concatenate(list(tables.values()))
        earlier = find_predecessors(store, state, late, replaced.numbers[replaced.numbers < fitted.numbered])
        holds = [_hold(store, batch, numbers, reason) for batch, numbers in tables.items()]
        return add_copies(store, state, earlier, None, Review(held=tuple(holds)), reinstated=True)

    append(store, propose)


def accept(location: str, tables: Sequence[str] = ()) -> AddResult:
    """Let the held tables with these names vote, or all of them if no name is given."""
    store = Store.open(location)
    done = {"added": 0, "replaced": 0}

    def propose(state: State) -> Add | None:
        if not (holds := _named(store, state, tables)):
            done.update(added=0, replaced=0)
            return None
        with History(store, state) as history:
            numbers, replaced = _against_standing(history, state, _latest_rows(history, state, holds))
        done.update(added=len(numbers) - len(replaced), replaced=len(replaced))
        retirement = write_retirement(store, replaced) if len(replaced) else None
        review = Review(released=tuple(hold.table for hold in holds))
        return add_copies(store, state, numbers, retirement, review, reinstated=False)

    experiences = append(store, propose).contents.count
    return {"added": done["added"], "replaced": done["replaced"], "experiences": experiences}


def accept_fitted(location: str, state: State) -> None:
    """Accept the held tables that the served version was fitted on, after a rollback to a rejected one."""
    assert state.served is not None
    fitted = state.fitted(state.served)
    names = {table.folder: table.name for table in tables_of(Store.at(location), fitted.batches)}
    holds = [hold for hold in state.held if hold.table in names and hold.rows not in fitted.retirements]
    if holds:
        accept(location, [names[hold.table] for hold in holds])


def _named(store: Store, state: State, tables: Sequence[str]) -> list[Hold]:
    names = {table.folder: table.name for table in tables_of(store, state.contents.batches)}
    held = [names[hold.table] for hold in state.held]
    wanted = [stored_name(table, held) for table in tables]
    if unknown := [name for name in wanted if name not in held]:
        others = f"The held tables are {listed(held)}." if held else "The store holds none back."
        raise InputError(f"No table called {unknown[0]!r} is held back. {others}")
    return [hold for hold in state.held if not tables or names[hold.table] in wanted]


def rows_to_accept(history: History, state: State, holds: Sequence[Hold]) -> Ints:
    """Return the held rows, except those that have been erased, or whose id has since been withdrawn."""
    store = history.store
    retirements = state.contents.retirements
    lists = [NOBODY.numbers]
    for hold in holds:
        numbers = read_retired(store, (hold.rows,)).numbers
        since = retirements[retirements.index(hold.rows) :]
        withdrawn = read_retired(store, tuple(each for each in since if each.withdrawn)).numbers
        by_id = withdrawn[~history.went_with_table(withdrawn)]
        lists.append(np.setdiff1d(numbers, find_predecessors(store, state, by_id, numbers)))
    return np.setdiff1d(np.concatenate(lists), history.erased.numbers)


def _latest_rows(history: History, state: State, holds: Sequence[Hold]) -> Ints:
    """Return those of them whose id is not in a later held row."""
    numbers = rows_to_accept(history, state, holds)
    from_end = np.unique(read_identities(history.store, state, numbers)[::-1], return_index=True)[1]
    return np.sort(numbers[::-1][from_end])


def _against_standing(history: History, state: State, numbers: Ints) -> tuple[Ints, Ints]:
    """Return the held rows that no later table has corrected, and the standing rows that they replace."""
    standing = history.forms.standing(numbers, history.retired)
    if (column := state.roles.get("id")) is not None:
        ids = read_ids(history.store, state, numbers)
        order = ids.argsort()
        order = order[ids[order] != 0]
        for theirs, places in find_standing(history, column, ids[order]):
            standing[order[places]] = theirs
    is_kept = history.originals(standing) < numbers
    return numbers[is_kept], standing[is_kept & (standing >= 0)]


def add_copies(
    store: Store,
    state: State,
    numbers: Ints,
    replaced: Retirement | None,
    review: Review | None,
    *,
    reinstated: bool,
) -> Add:
    """Copy experiences, with their sources and rows. They count as reinstated, or else as accepted."""
    copies = [
        replace(copy, accepted=not reinstated, reinstated=reinstated)
        for _, copy in copy_tables(store, state.contents.batches, numbers, store)
    ]
    pairs = np.column_stack([state.contents.numbered + np.arange(len(numbers)), numbers])
    return Add(tuple(copies), state.roles, replaced, review, successions=write_successions(store, pairs))


def _hold(store: Store, batch: Batch, numbers: Ints, reason: str) -> Hold:
    return Hold(batch.folder, replace(write_retirement(store, numbers), held=True), reason)

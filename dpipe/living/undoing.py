"""Undoing a sheet of `add --update`: its rows go, and copies of those that they replaced come back."""

from collections.abc import Collection
from dataclasses import replace
from datetime import UTC, datetime

import numpy as np

from dpipe.errors import InputError
from dpipe.ingest.changes.change import NO_EXPERIENCE
from dpipe.ingest.changes.fingerprints import of_ids
from dpipe.ingest.changes.forms import read_identities
from dpipe.ingest.changes.history import History
from dpipe.living.holding import add_copies
from dpipe.living.proposing import Drafts
from dpipe.space.points import Ints
from dpipe_storage.events import Add, Entry
from dpipe_storage.experiences.contents import with_starts
from dpipe_storage.experiences.retired import merge_retirements, write_retirement
from dpipe_storage.experiences.successions import merge_successions
from dpipe_storage.experiences.table_list import editions_of, tables_of
from dpipe_storage.log import append
from dpipe_storage.state import State
from dpipe_storage.store import Store


def sheet_names(store: Store, state: State) -> list[str]:
    """The stored names of the sheets, latest first."""
    starts = {edition.start for edition in editions_of(store, state) if edition.is_sheet and edition.added}
    tables = with_starts(tables_of(store, state.contents.batches))
    return list(dict.fromkeys(reversed([table.name for table, start in tables if start in starts])))


def undo_sheets(store: Store, names: Collection[str]) -> int:
    """Undo all the sheets among these names, or none. Return how many changes to experiences that undoes."""
    count = 0
    drafts = Drafts(store)

    def propose(logged: State) -> Add | None:
        nonlocal count
        state = logged
        with drafts.discarded_on_error(logged):
            for name in sheet_names(store, logged):
                if name in names and (step := _undo(store, state, name)):
                    state = state.after(Entry(datetime.now(UTC), step))
                    drafts.add(*state.folders - logged.folders)
        gone = state.contents.retirements[len(logged.contents.retirements) :]
        if not (count := sum(each.count for each in gone)):
            return None
        tables = tuple(folder for each in gone for folder in each.tables or ())
        return Add(
            state.contents.batches[len(logged.contents.batches) :],
            logged.roles,
            replace(merge_retirements(store, gone), tables=tables),
            successions=merge_successions(store, state.successions[len(logged.successions) :]),
        )

    drafts.discard(append(store, propose))
    return count


def _undo(store: Store, state: State, name: str) -> Add | None:
    with History(store, state) as history:
        places = [place for place, table in enumerate(history.tables) if table.name == name]
        own = np.concatenate([np.arange(*history.starts[place : place + 2]) for place in places])
        own = own[~history.held.holds(own)]
        _refuse_changed_since(history, state, name, own)
        standing = own[~history.retired.holds(own)]
        earlier = _latest_forms(history, state, standing, history.originals(standing))
        # Without the sheet, a row of a withdrawn table would be gone.
        returns = (
            (earlier >= 0) & ~history.went_with_table(earlier.clip(min=0)) & ~history.erased.holds(earlier)
        )
        folders = tuple(history.tables[place].folder for place in places)
    if not returns.any():
        return None
    gone = replace(write_retirement(store, standing[returns]), withdrawn=True, tables=folders)
    return add_copies(store, state, np.sort(earlier[returns]), gone, None, reinstated=True)


def _refuse_changed_since(history: History, state: State, name: str, own: Ints) -> None:
    """A later sheet's rows are copies, which would keep this one's cells."""
    own = own[history.retired.holds(own) & ~history.withdrawn.holds(own)]
    latest = _latest_forms(history, state, own, np.full(len(own), history.numbered))
    names = {history.tables[owner].name for owner in history.owners(latest[~history.retired.holds(latest)])}
    sheets = sheet_names(history.store, state)
    if later := [other for other in sheets[: sheets.index(name)] if other in names]:
        raise InputError(
            f"{later[0]} has changed some rows of {name} again, and they keep its cells. Withdraw both, or "
            "correct those cells with `dpipe add --update`."
        )


def _latest_forms(history: History, state: State, numbers: Ints, stops: Ints) -> Ints:
    """For each of these sorted experiences, its latest form before `stops` that was never held back."""
    store = history.store
    identities = read_identities(store, state, numbers)
    forms = np.unique(history.forms.pairs)
    if (column := state.roles.get("id")) is not None:
        found = [theirs for theirs, _ in history.find(of_ids(column), np.unique(identities))]
        forms = np.unique(np.concatenate([forms, *found]))
    forms = forms[~history.held.holds(forms)]
    by_identity = dict[int, list[int]]()
    for identity, form in zip(read_identities(store, state, forms).tolist(), forms.tolist(), strict=True):
        by_identity.setdefault(identity, []).append(form)
    latest = [
        max((form for form in by_identity.get(identity, ()) if form < stop), default=NO_EXPERIENCE)
        for identity, stop in zip(identities.tolist(), stops.tolist(), strict=True)
    ]
    return np.array(latest, np.int64)

"""Undoing a sheet of `add --update`: its rows go, and copies of those that they replaced come back."""

from dataclasses import replace

import numpy as np

from dpipe.errors import InputError
from dpipe.ingest.changes.change import NO_EXPERIENCE
from dpipe.ingest.changes.fingerprints import of_ids
from dpipe.ingest.changes.forms import read_identities
from dpipe.ingest.changes.history import History
from dpipe.living.holding import add_copies
from dpipe.space.points import Ints
from dpipe_storage.experiences.retired import write_retirement
from dpipe_storage.log import Add, State, append
from dpipe_storage.store import Store


def sheet_names(state: State) -> list[str]:
    """The stored names of the sheets, latest first."""
    starts = {edition.start for edition in state.editions if edition.is_sheet}
    batches = state.contents.batches
    edges = np.cumsum([0, *(batch.rows for batch in batches)]).tolist()
    names = [batch.name for batch, start in zip(batches, edges, strict=False) if start in starts]
    return list(dict.fromkeys(reversed(names)))


def undo_sheet(store: Store, name: str) -> int:
    """Return how many experiences have their earlier cells again."""
    count = 0

    def propose(state: State) -> Add | None:
        nonlocal count
        with History(store, state) as history:
            places = [place for place, batch in enumerate(history.batches) if batch.name == name]
            own = np.concatenate([np.arange(*history.starts[place : place + 2]) for place in places])
            own = own[~history.held.holds(own)]
            _refuse_changed_since(history, state, name, own)
            standing = own[~history.retired.holds(own)]
            earlier = _latest_forms(history, state, standing, history.originals(standing))
            # Without the sheet, a row of a withdrawn table would be gone.
            returns = (earlier >= 0) & ~history.went_with_table(earlier.clip(min=0))
            folders = tuple(history.batches[place].folder for place in places)
        if not (count := int(returns.sum())):
            return None
        gone = replace(write_retirement(store, standing[returns]), withdrawn=True, tables=folders)
        return add_copies(store, state, np.sort(earlier[returns]), gone, None, reinstated=True)

    append(store, propose)
    return count


def _refuse_changed_since(history: History, state: State, name: str, own: Ints) -> None:
    """A later sheet's rows are copies, which would keep this one's cells."""
    own = own[history.retired.holds(own) & ~history.withdrawn.holds(own)]
    latest = _latest_forms(history, state, own, np.full(len(own), history.numbered))
    names = {history.batches[owner].name for owner in history.owners(latest[~history.retired.holds(latest)])}
    sheets = sheet_names(state)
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

"""Emptying the stored rows that have been withdrawn, once no version that is kept has used them."""

from collections.abc import Collection
from functools import partial

import numpy as np

from dpipe.ingest.blocks import read_numbered
from dpipe.ingest.changes.fingerprints import of_ids, of_values, tombstones_of
from dpipe.ingest.changes.forms import read_identities, read_ids
from dpipe.ingest.changes.history import History
from dpipe.ingest.sources.source import DECISION_ID
from dpipe.living.compacting import log_rewrite, write_again
from dpipe.living.erasure.journals import erase_records_of_rows
from dpipe.living.holding import rows_to_accept
from dpipe.living.proposing import compared_columns
from dpipe.space.hashing import Hashes
from dpipe.space.points import Ints
from dpipe.version.record import served_version
from dpipe_storage.events import Rewrite
from dpipe_storage.experiences.contents import Contents, with_starts
from dpipe_storage.experiences.retired import NOBODY, read_retired, withdrawn_tables
from dpipe_storage.log import read_state
from dpipe_storage.state import State
from dpipe_storage.store import Store


def erase_withdrawn(store: Store, lingering: Collection[int] = ()) -> int:
    """Rewrite the batches without those rows' values, and count the rows. A prune deletes the old batches.

    The `lingering` versions have been pruned, but may still have readers.
    """
    while True:
        state = read_state(store)
        unused = _unused(state, lingering)
        numbers, ended = find_withdrawn(store, state, state.contents.until(state.contents.numbered, unused))
        if not len(numbers):
            return 0
        # First, since records are found by the rows' values.
        if (served := served_version(store, state)) is not None:
            erase_records_of_rows(store, state, served, ended)
        tombstones = _tombstones(store, state, numbers)
        batches = {}
        for batch, start in with_starts(state.contents.batches):
            if len(numbers[own := slice(*numbers.searchsorted([start, start + batch.rows]))]):
                batches[batch.folder] = write_again(
                    store, state, [batch], (numbers[own] - start, tombstones[own])
                )
        rewrite = Rewrite(tuple(batches), batches=batches, erased=unused)
        if log_rewrite(store, rewrite, partial(_are_unused, unused, lingering)):
            return len(numbers)


def _are_unused(retired: int, lingering: Collection[int], state: State) -> bool:
    """A slow fit may have been published meanwhile."""
    return retired <= _unused(state, lingering)


def _unused(state: State, lingering: Collection[int]) -> int:
    """Return how many experiences had been retired before any version that is kept was fitted."""
    listed = enumerate(zip(state.versions, state.extents(), strict=True), 1)
    fits = [
        retired for number, (listing, (_, retired)) in listed if not listing.pruned or number in lingering
    ]
    return min(fits, default=state.contents.retired)


def find_withdrawn(store: Store, state: State, contents: Contents) -> tuple[Ints, Ints]:
    """Return the rows to erase among those that the contents retire, and those whose records go with them.

    A withdrawn table loses its own rows. A withdrawn id loses all its forms, unless it has come back.
    """
    if not any(each.withdrawn for each in contents.retirements):
        return NOBODY.numbers, NOBODY.numbers
    retired = read_retired(store, contents.retirements)
    withdrawn = read_retired(store, tuple(each for each in contents.retirements if each.withdrawn))
    with History(store, state) as history:
        kept = retired.numbers[~history.erased.holds(retired.numbers)]
        folders = withdrawn_tables(store, contents)
        is_table_gone = np.array([table.folder in folders for table in history.tables])
        by_id = withdrawn.holds(kept) & ~history.went_with_table(kept)
        by_id |= np.isin(kept, state.erasure.named if state.erasure else ())
        own = kept[by_id | withdrawn.holds(kept) | is_table_gone[history.owners(kept)]]
        forms = _forms(history, state, own)
        forms = forms[~history.erased.holds(forms)]
        is_awaited = np.isin(forms, rows_to_accept(history, state, state.held)) & ~np.isin(forms, own)
        is_left = ~retired.holds(forms) | is_awaited
        # Once the withdrawn id is erased, nothing would keep such a held row from being accepted.
        is_refused = history.pending.holds(forms) & ~is_left
    identities = read_identities(store, state, forms)
    has_ended = ~np.isin(identities, identities[is_left])
    goes_by_id = has_ended & np.isin(identities, identities[np.isin(forms, kept[by_id])])
    # A table is most often withdrawn for being wrong, which is no reason to lose the record of decisions.
    unrecorded = goes_by_id | has_ended & np.isin(forms, own) & (state.erasure is not None)
    return np.union1d(own, forms[goes_by_id | is_refused]), forms[unrecorded]


def _forms(history: History, state: State, numbers: Ints) -> Ints:
    """Return these sorted experiences, and all that share an id with one or are linked to one."""
    linked = np.unique(history.forms.pairs)
    found = [numbers, linked[np.isin(history.forms.first(linked), history.forms.first(numbers))]]
    if (column := state.roles.get("id")) is not None:
        ids = np.unique(read_ids(history.store, state, numbers))
        found += [theirs for theirs, _ in history.find(of_ids(column), ids[ids != 0])]
    elif any(DECISION_ID in batch.columns for batch in history.batches):
        ids = np.unique(history.take(of_ids(DECISION_ID), numbers))
        found += [theirs for theirs, _ in history.find(of_ids(DECISION_ID), ids[ids != 0])]
    return np.unique(np.concatenate(found))


def _tombstones(store: Store, state: State, numbers: Ints) -> Hashes:
    """Return a hash of each row's id or, if it has none, of all its values."""
    batches = state.contents.batches
    by_values = of_values(compared_columns(batches[0]))
    values = np.concatenate([by_values.of_piece(piece) for piece in read_numbered(store, batches, numbers)])
    ids = read_ids(store, state, numbers)
    by_id = of_ids(state.roles.get("id") or "")
    return np.where(ids != 0, tombstones_of(by_id, ids), tombstones_of(by_values, values))

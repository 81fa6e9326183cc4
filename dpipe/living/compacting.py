"""Compaction: many small batches become one, so that the cost of a store does not grow with its adds."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import accumulate, groupby
from typing import TypeVar

import msgspec
import numpy as np

from dpipe.errors import InputError
from dpipe.ingest.blocks import piece_rows
from dpipe.ingest.rewrite import can_join, joined, rewrite_batches
from dpipe.ingest.vectors import with_vectors
from dpipe.space.features.feature import Feature
from dpipe.space.hashing import Hashes
from dpipe.space.points import Floats, Ints
from dpipe.space.stored_vectors import read_vectors
from dpipe.version.record import read_version
from dpipe_storage.events import Rewrite
from dpipe_storage.experiences.contents import Batch, Retirement, with_starts
from dpipe_storage.experiences.erased import read_erased
from dpipe_storage.experiences.retired import merge_retirements
from dpipe_storage.experiences.rows import Experiences
from dpipe_storage.experiences.successions import merge_successions
from dpipe_storage.experiences.table_list import editions_of
from dpipe_storage.log import append, read_state
from dpipe_storage.state import State
from dpipe_storage.store import Store, StoreError

Item = TypeVar("Item")

# So many small ones in a row are merged. One that is over so many times as large as all the later ones waits.
FAN_IN = 8
# A larger table is worth a batch of its own. Smaller ones are merged until they fill half a piece.
SMALL_TABLE_ROWS = 1024
# This bounds the time of one call, after an add of a whole lake of small files.
MOST_MERGES = 16
SMALL_ARRAY_ROWS = 1 << 17


def compact(store: Store, state: State | None = None) -> int:
    """Merge what is due, which is most often nothing. Return how many folders that replaces.

    Any process may call this at any time. `state` is the latest one, if the caller has it.
    """
    state = state or read_state(store)
    contents = state.contents
    # The first batch settles the store's columns, so it stays as it is.
    batches = _due(_runs_of_batches(contents.batches[1:]), lambda batch: batch.rows)[:MOST_MERGES]
    kinds = groupby(contents.retirements, _mergeable_kind)
    retirements = _due((list(run) for kind, run in kinds if kind), lambda each: each.count)
    sizes = groupby(state.successions, lambda each: each.count < SMALL_ARRAY_ROWS)
    successions = _due((list(run) for is_small, run in sizes if is_small), lambda each: each.count)
    replaced = [each.folder for runs in (batches, retirements, successions) for run in runs for each in run]
    if not replaced:
        return 0
    rewrite = Rewrite(
        tuple(replaced),
        batches={run[0].folder: write_again(store, state, run) for run in batches},
        retirements={run[0].folder: merge_retirements(store, run) for run in retirements},
        successions={run[0].folder: merge_successions(store, run) for run in successions},
    )
    return len(replaced) if log_rewrite(store, rewrite) else 0


def _runs_of_batches(batches: Sequence[Batch]) -> Iterator[list[Batch]]:
    run = list[Batch]()
    whole = None
    for batch in batches:
        is_small = _has_room(batch) if batch.tables > 1 else batch.rows < SMALL_TABLE_ROWS
        if whole is not None and not (is_small and _has_room(whole) and can_join(whole, batch)):
            yield run
            run = []
            whole = None
        if is_small:
            run.append(batch)
            whole = batch if whole is None else joined(whole, batch)
    yield run


def _has_room(batch: Batch) -> bool:
    return 2 * batch.rows < piece_rows(len(batch.columns))


def _mergeable_kind(retirement: Retirement) -> str:
    """Holds and withdrawn tables are found by their own records."""
    if retirement.count >= SMALL_ARRAY_ROWS:
        return ""
    return "replaced" if retirement.replaced else "ids" if retirement.tables == () else ""


def _due(runs: Iterator[list[Item]], size: Callable[[Item], int]) -> list[list[Item]]:
    """Return the end of each run that is worth merging. A row is thus rewritten only a few times in all."""
    due = []
    for run in runs:
        sizes = list(map(size, run))
        total = sum(sizes)
        starts = (
            i
            for i, (own, stop) in enumerate(zip(sizes, accumulate(sizes), strict=True))
            if own <= FAN_IN * (total - stop)
        )
        if len(end := run[next(starts, len(run)) :]) >= FAN_IN:
            due.append(end)
    return due


def write_again(
    store: Store, state: State, run: Sequence[Batch], erase: tuple[Ints, Hashes] | None = None
) -> Batch:
    """Write consecutive batches as one draft, with the vectors that the served version needs of it."""
    start = next(
        start for batch, start in with_starts(state.contents.batches) if batch.folder == run[0].folder
    )
    span = range(start, start + sum(batch.rows for batch in run))
    sheets = [edition for edition in editions_of(store, state) if edition.is_sheet_in(span)]
    batch = rewrite_batches(store, run, sheets, erase)
    # Where this fails, or there is no version, every reader embeds the rows for itself.
    with suppress(InputError, StoreError):
        schema = read_version(store, state)[1].schema
        with_vectors(store, schema, [batch], source=partial(_copied_vectors, Experiences(store, run)))
    return batch


def _copied_vectors(old: Experiences, store: Store, feature: Feature, batch: Batch, rows: range) -> Floats:
    numbers = np.arange(rows.start, rows.stop)
    stays = ~np.isin(numbers, read_erased(store, [batch])[0])
    found = read_vectors(store, feature, old, numbers[stays])
    vectors = np.full((len(rows), found.shape[1]), np.nan, np.float32)
    vectors[stays] = found
    return vectors


def log_rewrite(store: Store, rewrite: Rewrite, holds: Callable[[State], bool] = lambda _: True) -> bool:
    """Log it, unless another writer has replaced one of its folders first. Its drafts are then removed."""

    is_logged = False

    def propose(state: State) -> Rewrite | None:
        nonlocal is_logged
        is_kept = state.deleted.keys().isdisjoint(rewrite.folders)
        is_logged = is_kept and state.folders.issuperset(rewrite.replaced) and holds(state)
        return msgspec.structs.replace(rewrite, previous=state.last_rewrite) if is_logged else None

    append(store, propose)
    for folder in () if is_logged else rewrite.folders:
        store.remove(folder)
    return is_logged

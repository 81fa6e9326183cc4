"""What new tables would change in a store, as a proposal that is not logged yet."""

import itertools
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

import numpy as np

from dpipe.errors import InputError, counted
from dpipe.ingest.changes.by_content import RECENT_TABLES
from dpipe.ingest.changes.change import Arrival, Change
from dpipe.ingest.changes.changed_columns import refuse_changed_column
from dpipe.ingest.changes.history import History
from dpipe.ingest.changes.lakes import ChangedPartition
from dpipe.ingest.changes.overwrites import PartitionOverwrite, find_losses, prepare
from dpipe.ingest.changes.reconcile import reconcile
from dpipe.ingest.sources.delta import is_delta
from dpipe.ingest.sources.partitions import partition_of
from dpipe.ingest.sources.source import FRAME, UNNAMED
from dpipe.ingest.write import copy_rows
from dpipe.space.points import Ints
from dpipe.space.schema import Roles
from dpipe_storage.experiences.contents import Batch, Contents, Edition, Lake, Retirement, Successions
from dpipe_storage.experiences.editions import write_edition
from dpipe_storage.experiences.holds import Review
from dpipe_storage.experiences.retired import NOBODY, write_retirement
from dpipe_storage.experiences.successions import write_successions
from dpipe_storage.experiences.table_list import tables_of
from dpipe_storage.state import State
from dpipe_storage.store import Store

# Unrelated tables share these names.
NAMELESS = (FRAME, "stdin.csv", "stdin.jsonl")


@dataclass
class Proposal:
    """The changes that an add would log, which hold only for the contents and editions that it has seen."""

    after: Contents
    after_editions: int
    batches: tuple[Batch, ...] = ()
    editions: tuple[Edition, ...] = ()
    replaced: Retirement | None = None
    successions: Successions | None = None
    review: Review | None = None  # if the tables are held back
    removed: int = 0  # how many of the replaced have left their lake, and have no successor
    lakes: tuple[Lake, ...] = ()
    notes: list[str] = field(default_factory=list)

    @property
    def folders(self) -> list[str]:
        records = (*self.batches, *self.editions, self.replaced, self.successions, *self._held)
        return [each.folder for each in records if each and each.folder]

    @property
    def contents(self) -> Contents:
        """What the store would hold."""
        added = self.after.plus(self.batches, self.replaced)
        return replace(added, retirements=added.retirements + self._held)

    @property
    def _held(self) -> tuple[Retirement, ...]:
        return tuple(hold.rows for hold in self.review.held) if self.review else ()


@dataclass(frozen=True)
class Intent:
    """What applies to all the tables of one add."""

    roles: Roles
    id_column: str | None
    unused: Collection[str]
    repeats: str | None
    restore: bool
    is_alone: bool
    remove_missing: bool
    lakes: tuple[Lake, ...] = ()  # the records that it changes
    partitions: tuple[ChangedPartition, ...] = ()
    disjoint: Collection[str] = ()  # the folders of the tables that share no row with any before them


class Drafts:
    """The folders that an add has written. Those that the log does not come to name are removed."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self._folders = set[str]()

    def add(self, *folders: str) -> None:
        self._folders.update(folders)

    def discard(self, logged: State, but: Collection[str] = ()) -> None:
        for folder in self._folders.difference(logged.folders, but):
            self.store.remove(folder)

    @contextmanager
    def discarded_on_error(self, logged: State) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self.discard(logged)
            raise


def propose(
    history: History, state: State, tables: Sequence[Batch], intent: Intent, drafts: Drafts
) -> Proposal:
    store = history.store
    proposal = Proposal(state.contents, len(state.editions))
    replaced = list[Ints]()
    withdrawn = 0
    names = {table.name for table in history.tables}
    origins = known_origins(store, state)
    logged_pairs = len(history.forms.pairs)
    overwrites = _overwrites(history, tables, intent)
    overwriting = {table.folder for each in overwrites.values() for table in each.tables}
    history.expected = [t for t in tables if t.folder in overwriting or t.folder not in intent.disjoint]
    for table in tables:
        last = history.taken.last(table.origin, table.name)
        if is_no_news(history, last, table.digest, intent):
            continue
        arrival = _arrival(history, table, last, origins, intent)
        edition = Edition(
            table.name, table.digest, table.rows, history.numbered, table.rows, origin=table.origin
        )
        batch: Batch | None = table
        successions = NOBODY.numbers
        replaced.append(NOBODY.numbers)
        if (change := _change(history, arrival, overwrites, intent)) is not None:
            proposal.notes += change.notes + _left_out_notes(history, table, change)
            withdrawn += int(change.is_withdrawn.sum())
            edition = replace(edition, added=int(np.count_nonzero(change.kept)))
            # A lake's file is logged in any case, since it may outlast the one that it repeats.
            is_twin = not edition.added and not table.origin and history.editions[-1].digest == table.digest
            if is_twin or (not edition.added and arrival.is_resent):
                continue
            experiences = np.where(change.kept, edition.start + change.kept.cumsum() - 1, change.experiences)
            if edition.added < table.rows:
                edition = write_edition(store, edition, experiences)
                drafts.add(str(edition.folder))
                proposal.editions += (edition,)
                batch = copy_rows(store, table, change.kept) if edition.added else None
                drafts.add(*([batch.folder] if batch else []))
            batch = batch and replace(batch, edition_of=change.edition_of)
            replaced[-1] = change.replaced[change.replaced >= 0]
            succeeds = change.kept & (change.experiences >= 0)
            successions = np.column_stack([experiences[succeeds], change.experiences[succeeds]])
        if batch is not None:
            batch = replace(batch, name=numbered_name(table.name, names))
            names.add(batch.name)
            proposal.batches += (batch,)
        history.extend(edition, batch, replaced[-1], successions)

    if (
        tables
        and withdrawn == sum(table.rows for table in tables)
        and intent.repeats != "skip"
        and not overwrites
    ):
        raise InputError(
            f"Every row of {tables[0].name} has been withdrawn from the store. To bring them back, run "
            "`dpipe add` with --restore."
        )
    losses = find_losses(history, overwrites.values(), intent.id_column)
    proposal.editions += tuple(losses.done)
    proposal.notes += losses.notes
    replaced.append(np.unique(np.concatenate([NOBODY.numbers, *losses.removed])))
    proposal.removed = len(replaced[-1])
    if any(map(len, replaced)):
        proposal.replaced = write_retirement(store, np.concatenate(replaced))
        drafts.add(proposal.replaced.folder)
    proposal.successions = write_successions(store, history.forms.pairs[logged_pairs:])
    drafts.add(*([proposal.successions.folder] if proposal.successions else []))
    return proposal


def by_partition(tables: Sequence[Batch], intent: Intent) -> list[tuple[ChangedPartition, list[Batch]]]:
    found = {(each.origin, each.name): (each, list[Batch]()) for each in intent.partitions}
    for table in tables:
        if (key := (table.origin, partition_of(table.name))) in found:
            found[key][1].append(table)
    return list(found.values())


def _overwrites(
    history: History, tables: Sequence[Batch], intent: Intent
) -> dict[tuple[str, str], PartitionOverwrite]:
    """Another writer may have dealt with some of the files that have gone, or added some of the new ones."""
    taken = history.taken
    fresh = [each for each in tables if intent.restore or not taken.has(each.origin, each.name, each.digest)]
    found = {}
    for partition, own in by_partition(fresh, intent):
        current = set(taken.in_partition(partition.name))
        if gone := tuple(edition for edition in partition.gone if edition in current):
            found[partition.origin, partition.name] = PartitionOverwrite(
                history,
                replace(partition, gone=gone),
                own,
                intent.id_column,
                remove_missing=intent.remove_missing,
            )
    prepare(history, found.values(), intent.id_column)
    return found


def _change(
    history: History,
    arrival: Arrival,
    overwrites: Mapping[tuple[str, str], PartitionOverwrite],
    intent: Intent,
) -> Change | None:
    """Return None if all the table's rows are new, which takes no memory for each."""
    table = arrival.table
    outcomes = [*intent.roles.action, *filter(None, [intent.roles.weight])]
    overwrite = overwrites.get((table.origin, partition_of(table.name)))
    if overwrite is not None and (change := overwrite.reconcile(arrival, outcomes)) is not None:
        return change
    if table.folder not in intent.disjoint:
        return reconcile(history, arrival, intent.id_column)
    if intent.id_column is None and arrival.repeats != "keep" and history.batches:
        refuse_changed_column(history, arrival, history.tables[-RECENT_TABLES:], np.zeros(1, bool))
    return None


def compared_columns(first: Batch) -> tuple[str, ...]:
    """A column without a name is most often a frame's index, which any sorting renumbers."""
    return tuple(name for name in first.columns if not name.startswith(UNNAMED)) or first.columns


def table_columns(first: Batch, intent: Intent) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Return the columns that every table has, and those of them that a fit uses."""
    columns = compared_columns(first)
    return columns, tuple(name for name in columns if name not in intent.unused) or columns


def known_origins(store: Store, state: State) -> set[str] | None:
    """Return the lakes that the store has taken files from, or None if it holds nothing."""
    origins = {table.origin for table in tables_of(store, state.contents.batches)}
    return origins.union(edition.origin for edition in state.editions) or None


def repeats_of(table: Batch, origins: Collection[str] | None, intent: Intent) -> str | None:
    """A Delta table's new files are new experiences, unless the store has so far had only exports of it."""
    return (
        "keep" if is_delta(table.origin) and (origins is None or table.origin in origins) else intent.repeats
    )


def _arrival(
    history: History, table: Batch, last: Edition | None, origins: Collection[str] | None, intent: Intent
) -> Arrival:
    is_resent = _is_resent(last, table.digest)
    return Arrival(
        table,
        *table_columns(history.batches[0] if history.batches else table, intent),
        is_named=table.name not in NAMELESS,
        is_alone=intent.is_alone,
        is_resent=is_resent,
        repeats=intent.repeats if is_resent else repeats_of(table, origins, intent),
        restore=intent.restore,
        is_current=is_delta(table.origin) and not is_resent,
    )


def _is_resent(last: Edition | None, digest: str) -> bool:
    return last is not None and last.digest == digest and last.name not in NAMELESS


def is_no_news(history: History, last: Edition | None, digest: str, intent: Intent) -> bool:
    """Tell whether a file can be skipped because it equals the last of its lake and name."""
    if last is None or not _is_resent(last, digest) or intent.restore:
        return False
    # With ids, it may hold rows that a withdrawn table had replaced.
    may_mend = intent.is_alone and history.withdrawn_tables and intent.id_column is not None
    return not may_mend or was_withdrawn(history, last)


def was_withdrawn(history: History, edition: Edition) -> bool:
    return bool(edition.added) and history.table_at(edition.start).folder in history.withdrawn_tables


def _left_out_notes(history: History, table: Batch, change: Change) -> list[str]:
    notes = []
    if withdrawn := int(change.is_withdrawn.sum()):
        notes.append(
            f"The store leaves out {counted(withdrawn, 'withdrawn row')} of {table.name}, the first of which "
            f"is row {change.is_withdrawn.argmax() + 1:,}. To bring a row back, add it with --restore."
        )
    if held := int((~change.kept & ~change.is_withdrawn & history.held.holds(change.experiences)).sum()):
        notes.append(
            f"The store leaves out {counted(held, 'row')} of {table.name} that it has held back before."
        )
    return notes


def numbered_name(name: str, taken: set[str]) -> str:
    """Number a name that is taken, because its source and row must identify a precedent."""
    numbered = (f"{name} ({n})" for n in itertools.count(2))
    return next(free for free in itertools.chain([name], numbered) if free not in taken)

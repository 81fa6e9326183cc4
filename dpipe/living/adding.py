"""Adding to a store: new tables become batches, all of them or none."""

import itertools
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from dpipe.errors import InputError, counted
from dpipe.ingest.changes.by_content import RECENT_TABLES
from dpipe.ingest.changes.by_id import require_distinct_ids
from dpipe.ingest.changes.change import Arrival, Change
from dpipe.ingest.changes.changed_columns import refuse_changed_column
from dpipe.ingest.changes.disjoint import find_disjoint
from dpipe.ingest.changes.history import TILE_ROWS, History
from dpipe.ingest.changes.lakes import ChangedPartition, find_changed_partitions
from dpipe.ingest.changes.reconcile import reconcile
from dpipe.ingest.changes.rewrites import PartitionRewrite
from dpipe.ingest.sources.delta import is_delta
from dpipe.ingest.sources.partitions import partition_of
from dpipe.ingest.sources.source import FRAME, UNNAMED, Source, lined_up
from dpipe.ingest.tasks import in_turn, run_one
from dpipe.ingest.write import copy_rows, read_digests, write_batches
from dpipe.living.holding import hold_new
from dpipe.living.screening import find_contradictions
from dpipe.living.workers import TableWorkers
from dpipe.progress import Progress
from dpipe.settings import Reading
from dpipe.space.points import Ints
from dpipe.space.schema import Roles
from dpipe_storage.experiences.contents import Batch, Contents, Edition, Retirement, Successions
from dpipe_storage.experiences.editions import write_edition
from dpipe_storage.experiences.holds import Review
from dpipe_storage.experiences.retired import NOBODY, write_retirement
from dpipe_storage.experiences.successions import write_successions
from dpipe_storage.experiences.table_list import tables_of
from dpipe_storage.log import Add, State, append, read_state
from dpipe_storage.records import convert_record, fields_of
from dpipe_storage.store import Store

# It is given the store's would-be contents and the whole new tables, and raises to refuse them.
Check = Callable[[Contents, Sequence[Batch]], None]

# Unrelated tables share these names.
NAMELESS = (FRAME, "stdin.csv", "stdin.jsonl")
# Comparing a table closely takes about so much memory for each of its rows.
COMPARING_BYTES = 300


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
class _Intent:
    """What applies to all the tables of one add."""

    roles: Roles
    id_column: str | None
    unused: Collection[str]
    repeats: str | None
    restore: bool
    is_alone: bool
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


def add_tables(
    workers: TableWorkers,
    sources: Sequence[Source],
    roles: Roles,
    check: Check,
    *,
    unused: Collection[str] = (),
    restore: bool = False,
    match_on: str | None = None,
) -> tuple[State, Proposal]:
    """Add what is new in the sources. `unused` are the columns that the last fit left out.

    In a store without ids, the column `match_on` serves as the id for this add alone.
    """
    store = workers.store
    progress = workers.progress
    tables = list[Batch]()
    drafts = Drafts(store)
    repeats = sources[0].reading.repeats if sources else None
    intent = _Intent(
        roles, roles.id or match_on, {*unused, *roles.ignore}, repeats, restore, len(sources) == 1
    )

    def plan(state: State) -> Proposal:
        proposal = Proposal(state.contents, len(state.editions))
        if tables or intent.partitions:
            screened = replace(intent, disjoint=_find_disjoint(workers, state, tables, intent))
            # The driver has no limit of memory, so it compares what would stop a worker.
            fits = COMPARING_BYTES * _most_compared(tables, screened) <= workers.memory
            task = partial(_plan, store, state, tables, screened)
            proposal = run_one(workers.each if fits else in_turn, "comparing tables", task)
            drafts.add(*proposal.folders)
        check(proposal.contents, tables)
        return proposal

    with Store.creating(store.root), drafts.discarded_on_error(before := read_state(store)):
        if roles.id not in (None, roles_of(before).id) and before.contents.batches:
            run_one(workers.each, "checking ids", partial(_check_ids, store, before, str(roles.id)))
        sources = lined_up(sources, before.contents.batches, roles.aliases)
        given = list(zip(sources, read_digests(sources, workers.each), strict=True))
        with History(store, before) as history:
            intent = replace(intent, partitions=tuple(find_changed_partitions(history, given)))
            news = _news(history, given, intent, progress)
        tables += write_batches(store, news, before.contents.batches, progress.note, workers.each)
        drafts.add(*(table.folder for table in tables))
        proposal = plan(before)
    return commit(before, roles, proposal, plan, drafts, progress)


def _check_ids(store: Store, state: State, column: str) -> None:
    with History(store, state) as history:
        require_distinct_ids(history, column)


def _news(
    history: History, given: Sequence[tuple[Source, str]], intent: _Intent, progress: Progress
) -> list[tuple[Source, str]]:
    """Return the sources that must be read, and say why the others need not be."""
    last = _last_editions(history)
    news = []
    taken = []
    for source, digest in given:
        if not _is_no_news(history, last.get(source.name), digest, intent):
            # A later table of that name is compared with this one.
            last.pop(source.name, None)
            news.append((source, digest))
        elif note := _set_aside_note(history, last[source.name], source):
            progress.note(note)
        else:
            taken.append(source)
    if taken:
        progress.note(_resent_note(taken))
    return news


def _find_disjoint(workers: TableWorkers, state: State, tables: Sequence[Batch], intent: _Intent) -> set[str]:
    stored = state.contents.batches
    origins = _origins(workers.store, state)
    if intent.id_column is None and (
        len([*stored, *tables]) == 1 or all(_repeats(table, origins, intent) == "keep" for table in tables)
    ):
        return set() if intent.restore else {table.folder for table in tables}
    # One small table is compared closely at no greater cost.
    if (len(tables) < 2 and sum(batch.rows for batch in (*stored, *tables)) <= TILE_ROWS) or not tables:
        return set()
    columns, used = _columns((stored or tables)[0], intent)
    return find_disjoint(workers.store, stored, tables, intent.id_column, columns, used, workers.each)


def _most_compared(tables: Sequence[Batch], intent: _Intent) -> int:
    """Return the most rows that are compared closely at one time."""
    rows = Counter({table.folder: table.rows for table in tables if table.folder not in intent.disjoint})
    for partition, own in _by_partition(tables, intent):
        rows[partition.origin + partition.name] = sum(each.rows for each in own + list(partition.gone))
    return max(rows.values(), default=0)


def _by_partition(tables: Sequence[Batch], intent: _Intent) -> list[tuple[ChangedPartition, list[Batch]]]:
    found = {(each.origin, each.name): (each, list[Batch]()) for each in intent.partitions}
    for table in tables:
        if (key := (table.origin, partition_of(table.name))) in found:
            found[key][1].append(table)
    return list(found.values())


def commit(
    before: State,
    roles: Roles,
    proposal: Proposal,
    plan: Callable[[State], Proposal],
    drafts: Drafts,
    progress: Progress,
) -> tuple[State, Proposal]:
    """Log a proposal that `plan` made for the state `before`. Plan again if another writer came first."""

    def add(state: State) -> Add | None:
        nonlocal proposal
        with drafts.discarded_on_error(state):
            if (state.contents, len(state.editions)) != (proposal.after, proposal.after_editions):
                proposal = plan(state)
            state.require_kept(proposal.folders)
        if not (proposal.folders or proposal.editions):
            return None
        said = fields_of(roles) if roles != roles_of(before) else state.roles
        return Add(
            proposal.batches,
            said,
            proposal.replaced,
            proposal.review,
            proposal.editions,
            proposal.successions,
        )

    # If this fails the entry may still have been written, so the drafts are left for a prune to judge.
    state = append(drafts.store, add)
    drafts.discard(state)
    for note in proposal.notes:
        progress.note(note)
    return state, proposal


def roles_of(state: State) -> Roles:
    fields = {"finds_embeddings": not state.roles, **state.roles}
    return convert_record("The store's record of its columns", fields, Roles)


def _plan(store: Store, state: State, tables: Sequence[Batch], intent: _Intent) -> Proposal:
    """This task writes only under fresh names, so it may run twice."""
    drafts = Drafts(store)
    with drafts.discarded_on_error(state), History(store, state) as history:
        proposal = _propose(history, state, tables, intent, drafts)
        batches = proposal.batches
        replaced = proposal.replaced
        if reasons := find_contradictions(store, state, batches, replaced, intent.roles):
            proposal.replaced, proposal.review = hold_new(store, state.contents, batches, replaced, reasons)
            # The files that have gone are dealt with by a later add.
            proposal.editions = tuple(edition for edition in proposal.editions if edition.rows)
            proposal.removed = 0
    drafts.discard(state, but=proposal.folders)
    return proposal


def _propose(
    history: History, state: State, tables: Sequence[Batch], intent: _Intent, drafts: Drafts
) -> Proposal:
    store = history.store
    proposal = Proposal(state.contents, len(state.editions))
    replaced = list[Ints]()
    withdrawn = 0
    names = {table.name for table in history.tables}
    origins = _origins(store, state)
    last = _last_editions(history)
    logged_pairs = len(history.forms.pairs)
    rewrites = _rewrites(history, tables, intent)
    for table in tables:
        if _is_no_news(history, last.get(table.name), table.digest, intent):
            continue
        arrival = _arrival(history, table, last.get(table.name), origins, intent)
        edition = Edition(
            table.name, table.digest, table.rows, history.numbered, table.rows, origin=table.origin
        )
        batch: Batch | None = table
        successions = NOBODY.numbers
        replaced.append(NOBODY.numbers)
        if (change := _change(history, arrival, rewrites, intent)) is not None:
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
        last[table.name] = edition

    if (
        tables
        and withdrawn == sum(table.rows for table in tables)
        and intent.repeats != "skip"
        and not rewrites
    ):
        raise InputError(
            f"Every row of {tables[0].name} has been withdrawn from the store. To bring them back, run "
            "`dpipe add` with --restore."
        )
    removed = [NOBODY.numbers]
    for rewrite in rewrites.values():
        numbers, gone, notes = rewrite.finish()
        removed.append(numbers)
        proposal.editions += tuple(gone)
        proposal.notes += notes
    replaced.append(np.unique(np.concatenate(removed)))
    proposal.removed = len(replaced[-1])
    if any(map(len, replaced)):
        proposal.replaced = write_retirement(store, np.concatenate(replaced))
        drafts.add(proposal.replaced.folder)
    proposal.successions = write_successions(store, history.forms.pairs[logged_pairs:])
    drafts.add(*([proposal.successions.folder] if proposal.successions else []))
    return proposal


def _rewrites(
    history: History, tables: Sequence[Batch], intent: _Intent
) -> dict[tuple[str, str], PartitionRewrite]:
    """Another writer may have dealt with some of the files that have gone, or added some of the new ones."""
    current = set(history.current)
    taken = {(each.origin, each.name, each.digest) for each in current if not intent.restore}
    fresh = [table for table in tables if (table.origin, table.name, table.digest) not in taken]
    return {
        (each.origin, each.name): PartitionRewrite(history, replace(each, gone=gone), own, intent.id_column)
        for each, own in _by_partition(fresh, intent)
        if (gone := tuple(edition for edition in each.gone if edition in current))
    }


def _change(
    history: History, arrival: Arrival, rewrites: Mapping[tuple[str, str], PartitionRewrite], intent: _Intent
) -> Change | None:
    """Return None if all the table's rows are new, which takes no memory for each."""
    table = arrival.table
    outcomes = [*intent.roles.action, *filter(None, [intent.roles.weight])]
    rewrite = rewrites.get((table.origin, partition_of(table.name)))
    if rewrite is not None and (change := rewrite.reconcile(arrival, outcomes)) is not None:
        return change
    if table.folder not in intent.disjoint:
        return reconcile(history, arrival, intent.id_column)
    if intent.id_column is None and arrival.repeats != "keep" and history.batches:
        refuse_changed_column(history, arrival, history.tables[-RECENT_TABLES:], np.zeros(1, bool))
    return None


def compared_columns(first: Batch) -> tuple[str, ...]:
    """A column without a name is most often a frame's index, which any sorting renumbers."""
    return tuple(name for name in first.columns if not name.startswith(UNNAMED)) or first.columns


def _columns(first: Batch, intent: _Intent) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Return the columns that every table has, and those of them that a fit uses."""
    columns = compared_columns(first)
    return columns, tuple(name for name in columns if name not in intent.unused) or columns


def _origins(store: Store, state: State) -> set[str] | None:
    """Return the lakes that the store has taken files from, or None if it holds nothing."""
    origins = {table.origin for table in tables_of(store, state.contents.batches)}
    return origins.union(edition.origin for edition in state.editions) or None


def _repeats(table: Batch, origins: Collection[str] | None, intent: _Intent) -> str | None:
    """A Delta table's new files are new experiences, unless the store has so far had only exports of it."""
    return (
        "keep" if is_delta(table.origin) and (origins is None or table.origin in origins) else intent.repeats
    )


def _arrival(
    history: History, table: Batch, last: Edition | None, origins: Collection[str] | None, intent: _Intent
) -> Arrival:
    is_resent = _is_resent(last, table.digest)
    return Arrival(
        table,
        *_columns(history.batches[0] if history.batches else table, intent),
        is_named=table.name not in NAMELESS,
        is_alone=intent.is_alone,
        is_resent=is_resent,
        repeats=intent.repeats if is_resent else _repeats(table, origins, intent),
        restore=intent.restore,
        is_current=is_delta(table.origin) and not is_resent,
    )


def _last_editions(history: History) -> dict[str, Edition]:
    return {edition.name: edition for edition in history.current}


def _is_resent(last: Edition | None, digest: str) -> bool:
    return last is not None and last.digest == digest and last.name not in NAMELESS


def _is_no_news(history: History, last: Edition | None, digest: str, intent: _Intent) -> bool:
    """Tell whether a file can be skipped because it equals the last of its name."""
    if last is None or not _is_resent(last, digest) or intent.restore:
        return False
    # With ids, it may hold rows that a withdrawn table had replaced.
    may_mend = intent.is_alone and history.withdrawn_tables and intent.id_column is not None
    return not may_mend or _is_withdrawn(history, last)


def _is_withdrawn(history: History, edition: Edition) -> bool:
    return bool(edition.added) and history.batch_at(edition.start).folder in history.withdrawn_tables


def _set_aside_note(history: History, last: Edition, source: Source) -> str | None:
    if _is_withdrawn(history, last):
        return f"{source.name} was withdrawn, and stays out. To bring it back, add it with --restore."
    if np.diff(history.pending.before(np.array([last.start, last.start + last.added])))[0]:
        return f"{source.name} is held back. If its actions are right, run `dpipe accept`."
    return None


def _resent_note(sources: Sequence[Source]) -> str:
    first = sources[0]
    others = f" and of {counted(len(sources) - 1, 'other table')}" if sources[1:] else ""
    note = f"The store has already taken in the rows of {first.name}{others}, so they are not added again."
    if replace(first.reading, sheet=None, repeats=None) != Reading():
        note += f" To read it in another way, first run `dpipe withdraw --table` on {first.name}."
    return note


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

"""Adding to a store: new tables become batches, all of them or none."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from dpipe.cluster.table_workers import TableWorkers
from dpipe.errors import counted
from dpipe.ingest.changes.by_id import require_distinct_ids
from dpipe.ingest.changes.disjoint import find_disjoint
from dpipe.ingest.changes.history import TILE_ROWS, History
from dpipe.ingest.changes.lakes import find_changed_partitions
from dpipe.ingest.changes.origins import find_lakes, refuse_older_files, refuse_older_tables
from dpipe.ingest.schema.roles import roles_of
from dpipe.ingest.sources.source import Source, lined_up
from dpipe.ingest.tasks import in_turn, run_one
from dpipe.ingest.write import read_digests, write_batches
from dpipe.living.holding import hold_new
from dpipe.living.proposing import (
    Drafts,
    Intent,
    Proposal,
    by_partition,
    is_no_news,
    known_origins,
    propose,
    repeats_of,
    table_columns,
    was_withdrawn,
)
from dpipe.living.screening import find_contradictions
from dpipe.progress import Progress
from dpipe.settings import Reading
from dpipe.space.schema import Roles
from dpipe_storage.events import Add
from dpipe_storage.experiences.contents import Batch, Contents, Edition
from dpipe_storage.log import append, read_state
from dpipe_storage.records import fields_of
from dpipe_storage.state import State
from dpipe_storage.store import Store

# It is given the store's would-be contents and the whole new tables, and raises to refuse them.
Check = Callable[[Contents, Sequence[Batch]], None]

# Comparing a table closely takes about so much memory for each of its rows.
COMPARING_BYTES = 300


def add_tables(
    workers: TableWorkers,
    sources: Sequence[Source],
    roles: Roles,
    check: Check,
    *,
    unused: Collection[str] = (),
    restore: bool = False,
    remove_missing: bool = False,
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
    intent = Intent(
        roles,
        roles.id or match_on,
        {*unused, *roles.ignore},
        repeats,
        restore,
        len(sources) == 1,
        remove_missing,
    )

    def plan(state: State) -> Proposal:
        proposal = Proposal(state.contents, len(state.editions))
        # Another writer may have taken a later version meanwhile.
        refuse_older_tables(state.lakes, () if restore else sources)
        if tables or intent.partitions:
            screened = replace(intent, disjoint=_find_disjoint(workers, state, tables, intent))
            task = partial(_plan, store, state, tables, screened)
            proposal = compare(workers, task, _most_compared(tables, screened))
            drafts.add(*proposal.folders)
        check(proposal.contents, tables)
        proposal.lakes = intent.lakes
        return proposal

    with Store.creating(store.root), drafts.discarded_on_error(before := read_state(store)):
        if roles.id not in (None, roles_of(before).id) and before.contents.batches:
            run_one(workers.each, "checking ids", partial(_check_ids, store, before, str(roles.id)))
        sources = lined_up(sources, before.contents.batches, roles.aliases)
        refuse_older_tables(before.lakes, () if restore else sources)
        given = list(zip(sources, read_digests(sources, workers.each), strict=True))
        with History(store, before) as history:
            lakes = find_lakes(history.taken, given, progress.note, remove_missing=remove_missing)
            history.learn(lakes)
            refuse_older_files(history.taken, () if restore else given)
            partitions = tuple(find_changed_partitions(history.taken, given))
            intent = replace(intent, lakes=lakes, partitions=partitions)
            news = _news(history, given, intent, progress)
        tables += write_batches(store, news, before.contents.batches, progress.note, workers.each)
        drafts.add(*(table.folder for table in tables))
        proposal = plan(before)
    return commit(before, roles, proposal, plan, drafts, progress)


def _check_ids(store: Store, state: State, column: str) -> None:
    with History(store, state) as history:
        require_distinct_ids(history, column)


def _news(
    history: History, given: Sequence[tuple[Source, str]], intent: Intent, progress: Progress
) -> list[tuple[Source, str]]:
    """Return the sources that must be read, and say why the others need not be."""
    read = set[tuple[str, str]]()
    news = []
    taken = []
    for source, digest in given:
        file = (source.origin, source.name)
        # A later table of the same name is compared with the one that is read.
        last = None if file in read else history.taken.last(*file)
        if last is None or not is_no_news(history, last, digest, intent):
            read.add(file)
            news.append((source, digest))
        elif note := _set_aside_note(history, last, source):
            progress.note(note)
        else:
            taken.append(source)
    if taken:
        progress.note(_resent_note(taken))
    return news


def _find_disjoint(workers: TableWorkers, state: State, tables: Sequence[Batch], intent: Intent) -> set[str]:
    stored = state.contents.batches
    origins = known_origins(workers.store, state)
    if intent.id_column is None and (
        len([*stored, *tables]) == 1 or all(repeats_of(table, origins, intent) == "keep" for table in tables)
    ):
        return set() if intent.restore else {table.folder for table in tables}
    # One small table is compared closely at no greater cost.
    if (len(tables) < 2 and sum(batch.rows for batch in (*stored, *tables)) <= TILE_ROWS) or not tables:
        return set()
    columns, used = table_columns((stored or tables)[0], intent)
    return find_disjoint(workers.store, stored, tables, intent.id_column, columns, used, workers.each)


def _most_compared(tables: Sequence[Batch], intent: Intent) -> int:
    """Return the most rows that are compared closely at one time."""
    rows = Counter({table.folder: table.rows for table in tables if table.folder not in intent.disjoint})
    for partition, own in by_partition(tables, intent):
        rows[partition.origin + partition.name] = sum(each.rows for each in own + list(partition.gone))
    return max(rows.values(), default=0)


def compare(workers: TableWorkers, task: Callable[[], Proposal], rows: int) -> Proposal:
    """Run a task that compares so many rows. The driver has no limit of memory, so it runs one too large."""
    fits = COMPARING_BYTES * rows <= workers.memory
    return run_one(workers.each if fits else in_turn, "comparing tables", task)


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
        if not (proposal.folders or proposal.editions or proposal.lakes):
            return None
        said = fields_of(roles) if roles != roles_of(before) else state.roles
        return Add(
            proposal.batches,
            said,
            proposal.replaced,
            proposal.review,
            proposal.editions,
            proposal.successions,
            proposal.lakes,
        )

    # If this fails the entry may still have been written, so the drafts are left for a prune to judge.
    state = append(drafts.store, add)
    drafts.discard(state)
    for note in proposal.notes:
        progress.note(note)
    return state, proposal


def _plan(store: Store, state: State, tables: Sequence[Batch], intent: Intent) -> Proposal:
    """This task writes only under fresh names, so it may run twice."""
    drafts = Drafts(store)
    with drafts.discarded_on_error(state), History(store, state) as history:
        history.learn(intent.lakes)
        proposal = propose(history, state, tables, intent, drafts)
        batches = proposal.batches
        replaced = proposal.replaced
        if reasons := find_contradictions(store, state, batches, replaced, intent.roles):
            proposal.replaced, proposal.review = hold_new(store, state.contents, batches, replaced, reasons)
            # The files that have gone are dealt with by a later add.
            proposal.editions = tuple(edition for edition in proposal.editions if edition.rows)
            proposal.removed = 0
    drafts.discard(state, but=proposal.folders)
    return proposal


def _set_aside_note(history: History, last: Edition, source: Source) -> str | None:
    if was_withdrawn(history, last):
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

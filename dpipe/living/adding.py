"""Adding to a store: new tables become batches, all of them or none."""

import itertools
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

import numpy as np

from dpipe.errors import InputError, counted
from dpipe.ingest.changes.by_id import require_distinct_ids
from dpipe.ingest.changes.change import Arrival, Change
from dpipe.ingest.changes.history import History
from dpipe.ingest.changes.reconcile import reconcile
from dpipe.ingest.sources.source import FRAME, UNNAMED, Source
from dpipe.ingest.write import copy_rows, write_batch
from dpipe.living.holding import hold_new
from dpipe.living.screening import find_contradictions
from dpipe.progress import Progress
from dpipe.settings import Reading
from dpipe.space.points import Ints
from dpipe.space.schema import Roles
from dpipe_storage.experiences.contents import Batch, Contents, Edition, Retirement, Successions
from dpipe_storage.experiences.editions import write_edition
from dpipe_storage.experiences.holds import Review
from dpipe_storage.experiences.retired import write_retirement
from dpipe_storage.experiences.successions import write_successions
from dpipe_storage.log import Add, State, append, read_state
from dpipe_storage.records import convert_record, fields_of
from dpipe_storage.store import Store

# It is given the store's would-be contents and the whole new tables, and raises to refuse them.
Check = Callable[[Contents, Sequence[Batch]], None]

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
    """The options that apply to all the tables of one add."""

    id_column: str | None
    unused: Collection[str]
    repeats: str | None
    restore: bool
    is_alone: bool


class Drafts:
    """The folders that an add has written. Those that the log does not come to name are removed."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self._folders = set[str]()

    def add(self, *folders: str) -> None:
        self._folders.update(folders)

    def discard(self, logged: State) -> None:
        for folder in self._folders - logged.folders:
            self.store.remove(folder)

    @contextmanager
    def discarded_on_error(self, logged: State) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self.discard(logged)
            raise


def add_tables(
    location: str,
    sources: Sequence[Source],
    roles: Roles,
    check: Check,
    progress: Progress,
    *,
    unused: Collection[str] = (),
    restore: bool = False,
) -> tuple[State, Proposal]:
    """Add what is new in the sources. `unused` are the columns that the last fit left out."""
    store = Store.at(location)
    tables = list[Batch]()
    drafts = Drafts(store)
    repeats = sources[0].reading.repeats if sources else None
    intent = _Intent(roles.id, {*unused, *roles.ignore}, repeats, restore, len(sources) == 1)

    def plan(state: State) -> Proposal:
        proposal = _propose(store, state, tables, intent, drafts)
        batches = proposal.batches
        replaced = proposal.replaced
        if reasons := find_contradictions(store, state, batches, replaced, roles):
            proposal.replaced, proposal.review = hold_new(store, state.contents, batches, replaced, reasons)
            drafts.add(*proposal.folders)
        check(proposal.contents, tables)
        return proposal

    with Store.creating(location), drafts.discarded_on_error(before := read_state(store)):
        with History(store, before) as history:
            if roles.id not in (None, roles_of(before).id):
                require_distinct_ids(history, str(roles.id))
            last = _last_editions(history)
            for source in sources:
                source = source.following([*before.contents.batches, *tables])
                digest = source.digest()
                if _is_no_news(history, last.get(source.name), digest, intent):
                    progress.note(_resent_note(history, last[source.name], source))
                    continue
                # A later table of that name is compared with this one.
                last.pop(source.name, None)
                tables.append(write_table(store, source, digest, progress))
                drafts.add(tables[-1].folder)
        proposal = plan(before)
    return commit(before, roles, proposal, plan, drafts, progress)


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
        if not proposal.folders:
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


def _propose(
    store: Store, state: State, tables: Sequence[Batch], intent: _Intent, drafts: Drafts
) -> Proposal:
    proposal = Proposal(state.contents, len(state.editions))
    replaced = list[Ints]()
    withdrawn = 0
    names = {batch.name for batch in state.contents.batches}
    with History(store, state) as history:
        last = _last_editions(history)
        logged_pairs = len(history.forms.pairs)
        for table in tables:
            if _is_no_news(history, last.get(table.name), table.digest, intent):
                continue
            arrival = _arrival(history, table, last.get(table.name), intent)
            change = reconcile(history, arrival, intent.id_column)
            proposal.notes += change.notes + _left_out_notes(history, table, change)
            withdrawn += int(change.is_withdrawn.sum())
            added = int(np.count_nonzero(change.kept))
            if not added and (arrival.is_resent or history.editions[-1].digest == table.digest):
                continue

            edition = Edition(table.name, table.digest, table.rows, history.numbered, added)
            experiences = np.where(change.kept, edition.start + change.kept.cumsum() - 1, change.experiences)
            if added < table.rows:
                edition = write_edition(store, edition, experiences)
                drafts.add(str(edition.folder))
                proposal.editions += (edition,)
            batch = None
            if added:
                batch = table if added == table.rows else copy_rows(store, table, change.kept)
                batch = replace(batch, name=numbered_name(table.name, names), edition_of=change.edition_of)
                drafts.add(batch.folder)
                names.add(batch.name)
                proposal.batches += (batch,)
            replaced.append(change.replaced[change.replaced >= 0])
            succeeds = change.kept & (change.experiences >= 0)
            successions = np.column_stack([experiences[succeeds], change.experiences[succeeds]])
            history.extend(edition, batch, replaced[-1], successions)
            last[table.name] = edition

    if tables and withdrawn == sum(table.rows for table in tables) and intent.repeats != "skip":
        raise InputError(
            f"Every row of {tables[0].name} has been withdrawn from the store. To bring them back, run "
            "`dpipe add` with --restore."
        )
    if any(map(len, replaced)):
        proposal.replaced = write_retirement(store, np.concatenate(replaced))
    proposal.successions = write_successions(store, history.forms.pairs[logged_pairs:])
    drafts.add(*proposal.folders)
    return proposal


def _arrival(history: History, table: Batch, last: Edition | None, intent: _Intent) -> Arrival:
    first = history.batches[0] if history.batches else table
    # A column without a name is most often a frame's index, which any sorting renumbers.
    columns = tuple(name for name in first.columns if not name.startswith(UNNAMED)) or first.columns
    return Arrival(
        table,
        columns,
        used=tuple(name for name in columns if name not in intent.unused) or columns,
        is_named=table.name not in NAMELESS,
        is_alone=intent.is_alone,
        is_resent=_is_resent(last, table.digest),
        repeats=intent.repeats,
        restore=intent.restore,
    )


def _last_editions(history: History) -> dict[str, Edition]:
    return {edition.name: edition for edition in history.editions}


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


def _resent_note(history: History, last: Edition, source: Source) -> str:
    if _is_withdrawn(history, last):
        return f"{source.name} was withdrawn, and stays out. To bring it back, add it with --restore."
    if last.added and history.pending.holds(np.arange(last.start, last.start + last.added)).any():
        return f"{source.name} is held back. If its actions are right, run `dpipe accept`."
    note = f"The store has already taken in the rows of {source.name}, so they are not added again."
    if replace(source.reading, sheet=None, repeats=None) != Reading():
        note += f" To read it in another way, first run `dpipe withdraw --table` on {source.name}."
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


def write_table(store: Store, source: Source, digest: str, progress: Progress) -> Batch:
    rows = 0

    def count(more: int) -> None:
        nonlocal rows
        rows += more
        progress.advance(f"reading {source.name}", rows, None)

    batch = write_batch(store, source, count, progress.note, digest=digest)
    progress.advance(f"reading {source.name}", rows, rows)
    return batch


def numbered_name(name: str, taken: set[str]) -> str:
    """Number a name that is taken, because its source and row must identify a precedent."""
    numbered = (f"{name} ({n})" for n in itertools.count(2))
    return next(free for free in itertools.chain([name], numbered) if free not in taken)

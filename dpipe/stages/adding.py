"""Adding to a store: new tables become batches, all of them or none."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace

import msgspec
import numpy as np

from dpipe.ingest.editions import given_name
from dpipe.ingest.fingerprints import Fingerprints
from dpipe.ingest.reconcile import reconcile, require_distinct_ids
from dpipe.ingest.sources import Source
from dpipe.ingest.write import copy_rows, write_batch
from dpipe.settings import Reading
from dpipe.space.points import Ints
from dpipe.space.schema import Roles
from dpipe.stages.progress import Progress
from dpipe_storage.arrays import write_array
from dpipe_storage.contents import Batch, Contents, Retirement
from dpipe_storage.log import Add, State, append, read_state
from dpipe_storage.retired import Retired, read_retired, withdrawn_batches
from dpipe_storage.store import Store

# Given what the store would hold, and the new tables whole, it raises if they must not be added.
Check = Callable[[Contents, Sequence[Batch]], None]


@dataclass
class Proposal:
    """New tables, as they would follow some contents."""

    after: Contents
    batches: tuple[Batch, ...] = ()
    replaced: Retirement | None = None
    notes: list[str] = field(default_factory=list)

    @property
    def folders(self) -> list[str]:
        return [each.folder for each in (*self.batches, self.replaced) if each]


def add_tables(
    location: str, sources: Sequence[Source], roles: Roles, check: Check, progress: Progress
) -> tuple[State, Proposal]:
    store, tables, drafts = Store.at(location), list[Batch](), list[str]()

    def plan(contents: Contents) -> Proposal:
        proposal = _propose(store, contents, tables, roles.id, drafts)
        check(contents.plus(proposal.batches, proposal.replaced), tables)
        return proposal

    def discard(logged: Contents) -> None:
        for folder in set(drafts) - logged.folders:
            store.remove(folder)

    with Store.creating(location):
        before = read_state(store)
        held = set(before.contents.batches) - withdrawn_batches(store, before.contents)
        if roles.id not in (None, roles_of(before).id):
            require_distinct_ids(store, before.contents, str(roles.id))
        try:
            for source in sources:
                source = source.following([*before.contents.batches, *tables])
                if table := _write_if_new(store, source, [*held, *tables], roles.id, progress):
                    tables.append(table)
                    drafts.append(table.folder)
            proposal = plan(before.contents)
        except BaseException:
            discard(before.contents)
            raise

    def add(state: State) -> Add | None:
        nonlocal proposal
        try:
            if state.contents != proposal.after:  # another writer came between
                proposal = plan(state.contents)
            state.require_kept(proposal.folders)
        except BaseException:
            discard(state.contents)
            raise
        said = msgspec.to_builtins(roles) if roles != roles_of(before) else state.roles
        return Add(proposal.batches, said, proposal.replaced) if proposal.folders else None

    # If this fails the entry may yet have been written, so the drafts are left for a prune to judge.
    state = append(store, add)
    discard(state.contents)
    for note in proposal.notes:
        progress.note(note)
    return state, proposal


def roles_of(state: State) -> Roles:
    return msgspec.convert(state.roles, Roles)


def _propose(
    store: Store, contents: Contents, tables: Sequence[Batch], id_column: str | None, drafts: list[str]
) -> Proposal:
    proposal, prints = Proposal(contents), Fingerprints(store, set(contents.batches))
    retired, replaced = read_retired(store, contents.retirements), np.empty(0, np.int64)
    withdrawn = withdrawn_batches(store, contents)
    for table in tables:
        earlier = contents.batches + proposal.batches
        if _is_repeat(table.name, table.digest, set(earlier) - withdrawn, id_column):
            continue
        change = reconcile(
            prints, table, earlier, Retired(np.union1d(retired.numbers, replaced)), id_column, withdrawn
        )
        proposal.notes += change.notes
        replaced = np.append(replaced, change.replaced)
        if change.kept.any():
            batch = table if change.kept.all() else copy_rows(store, table, change.kept)
            drafts.append(batch.folder)
            name = _free_name(table.name, {batch.name for batch in earlier})
            proposal.batches += (replace(batch, name=name, edition_of=change.edition_of),)
    if len(replaced):
        proposal.replaced = write_retirement(store, replaced)
        drafts.append(proposal.replaced.folder)
    return proposal


def _is_repeat(name: str, digest: str, earlier: Iterable[Batch], id_column: str | None) -> bool:
    """With ids nothing can double, so under another name the same rows may undo a correction."""
    return any(each.digest == digest and (id_column is None or given_name(each) == name) for each in earlier)


def _write_if_new(
    store: Store, source: Source, earlier: Sequence[Batch], id_column: str | None, progress: Progress
) -> Batch | None:
    name, digest = source.name, source.digest()
    if _is_repeat(name, digest, earlier, id_column):
        mend = f" To read it in another way, first run `dpipe withdraw --table` on {name}."
        progress.note(
            f"The store has already taken in the rows of {name}, so they are not added again."
            + mend * (replace(source.reading, sheet=None) != Reading())
        )
        return None
    rows = 0

    def count(more: int) -> None:
        nonlocal rows
        rows += more
        progress.advance(f"reading {name}", rows, None)

    batch = write_batch(store, source, count, progress.note, digest=digest)
    progress.advance(f"reading {name}", rows, rows)
    return batch


def write_retirement(store: Store, numbers: Ints) -> Retirement:
    folder = store.new_draft("retired")
    write_array(store, folder, np.sort(numbers).astype(np.int64), ["experience"])
    store.files.make_durable(folder)
    return Retirement(folder, len(numbers))


def _free_name(name: str, taken: set[str]) -> str:
    """A precedent is named by its source and row."""
    numbered = (f"{name} ({n})" for n in itertools.count(2))
    return next(free for free in itertools.chain([name], numbered) if free not in taken)

"""Changing what a store holds: new tables become batches, all of them or none, and ids are withdrawn."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import msgspec
import numpy as np
import pyarrow as pa

from dpipe.errors import InputError
from dpipe.ingest.columns import hash_words, values_of
from dpipe.ingest.fingerprints import Fingerprints
from dpipe.ingest.names import listed, suggestion
from dpipe.ingest.reconcile import find_ids, reconcile
from dpipe.ingest.sources import Source, read_source, source_columns, source_digest, source_name
from dpipe.ingest.write import copy_rows, write_batch
from dpipe.space.points import Ints
from dpipe.space.schema import Roles
from dpipe.space.values import spell
from dpipe.stages.run import Progress
from storage.arrays import write_array
from storage.contents import Batch, Contents, Retirement
from storage.log import Add, State, Withdraw, append, read_state
from storage.retired import Retired, read_retired, withdrawn_batches
from storage.store import Store, fresh_name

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
        try:
            for source in sources:
                if table := _write_if_new(store, source, [*held, *tables], progress):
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


def withdraw(
    location: str, ids: Iterable[object], tables: Sequence[str], progress: Progress
) -> dict[str, int]:
    """The experiences with these ids, and all those of the stored tables with these names."""
    store, texts = Store.open(location), np.array([text for value in ids if (text := spell(value))], object)
    wanted, firsts = np.unique(hash_words(pa.array(texts, pa.string())), return_index=True)
    found, numbers = np.zeros(len(wanted), bool), np.empty(0, np.int64)

    def propose(state: State) -> Withdraw | None:
        nonlocal numbers
        batches, retired = state.contents.batches, read_retired(store, state.contents.retirements)
        lists, found[:] = [retired.standing(*_span_of(batches, name)) for name in tables], False
        if len(wanted):
            column = _id_column(location, state)
            for *_, theirs, places in find_ids(
                Fingerprints(store, set(batches)), batches, retired, column, wanted
            ):
                lists.append(theirs)
                found[places] = True
        numbers = np.unique(np.concatenate([np.empty(0, np.int64), *lists]))
        if len(numbers) and len(numbers) > state.contents.count - 2:
            raise InputError("That would leave fewer than two experiences. Add others first.")
        return Withdraw(replace(_write_retirement(store, numbers), withdrawn=True)) if len(numbers) else None

    state = append(store, propose)
    if not found.all():
        progress.note(f"No experience has the id {listed(list(texts[np.sort(firsts[~found])]))}.")
    return {"withdrawn": len(numbers), "unknown": int((~found).sum()), "experiences": state.contents.count}


def ids_in(location: str, source: Source) -> Iterator[object]:
    column = _id_column(location, read_state(Store.open(location)))
    if column not in source_columns(source):
        raise InputError(f"{source_name(source)} lacks {column!r}. Put the ids under that header.")
    for piece in read_source(source):
        yield from values_of(piece.column(column))


def roles_of(state: State) -> Roles:
    return msgspec.convert(state.roles, Roles)


def _id_column(location: str, state: State) -> str:
    if (column := roles_of(state).id) is None:
        raise InputError(
            f"{location} has no column of ids. Name one with `dpipe fit STORE --id COLUMN`, or withdraw a "
            "whole table with --table NAME."
        )
    return column


def _propose(
    store: Store, contents: Contents, tables: Sequence[Batch], id_column: str | None, drafts: list[str]
) -> Proposal:
    proposal, prints = Proposal(contents), Fingerprints(store, set(contents.batches))
    retired, replaced = read_retired(store, contents.retirements), np.empty(0, np.int64)
    withdrawn = withdrawn_batches(store, contents)
    for table in tables:
        earlier = contents.batches + proposal.batches
        if any(batch.digest == table.digest and batch not in withdrawn for batch in earlier):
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
        proposal.replaced = _write_retirement(store, replaced)
        drafts.append(proposal.replaced.folder)
    return proposal


def _write_if_new(store: Store, source: Source, earlier: Sequence[Batch], progress: Progress) -> Batch | None:
    name, digest = source_name(source), source_digest(source)
    if any(batch.digest == digest for batch in earlier):
        progress.note(f"The store has already taken in the rows of {name}, so they are not added again.")
        return None
    rows = 0

    def count(more: int) -> None:
        nonlocal rows
        rows += more
        progress.advance(f"reading {name}", rows, None)

    batch = write_batch(store, source, count, digest=digest)
    progress.advance(f"reading {name}", rows, rows)
    return batch


def _write_retirement(store: Store, numbers: Ints) -> Retirement:
    folder = fresh_name("batches/retired")
    write_array(store, folder, np.sort(numbers).astype(np.int64), ["experience"])
    store.files.make_durable(folder)
    return Retirement(folder, len(numbers))


def _free_name(name: str, taken: set[str]) -> str:
    """A precedent is named by its source and row."""
    numbered = (f"{name} ({n})" for n in itertools.count(2))
    return next(free for free in itertools.chain([name], numbered) if free not in taken)


def _span_of(batches: Sequence[Batch], name: str) -> tuple[int, int]:
    names = [batch.name for batch in batches]
    if name not in names:
        raise InputError(
            f"The store has no table called {name!r}. The latest are {listed(names[::-1])}. "
            f"{suggestion(name, names)}"
        )
    start = sum(batch.rows for batch in batches[: names.index(name)])
    return start, start + batches[names.index(name)].rows

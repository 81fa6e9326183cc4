"""`add --update`: stored rows are replaced by copies that have the cells which some sheets fill."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from tempfile import TemporaryFile
from typing import IO

import numpy as np
import pyarrow as pa

from dpipe.cluster.table_workers import TableWorkers
from dpipe.errors import InputError, counted
from dpipe.ingest.changes.by_id import require_distinct_ids
from dpipe.ingest.changes.history import History
from dpipe.ingest.changes.respelling import unguarded
from dpipe.ingest.changes.targets import find_targets, key_columns
from dpipe.ingest.changes.updated_rows import UpdatedRows, Updater
from dpipe.ingest.columns import notations_of
from dpipe.ingest.notation import agreed
from dpipe.ingest.schema.roles import roles_of
from dpipe.ingest.sources.source import UNNAMED, Source
from dpipe.ingest.write import write_batch, write_rows
from dpipe.living.adding import commit, compare
from dpipe.living.checking import CheckRows, quick_schema, row_check
from dpipe.living.holding import hold_new
from dpipe.living.proposing import Drafts, Proposal, numbered_name
from dpipe.living.screening import find_contradictions
from dpipe.messages import listed, suggestion
from dpipe.progress import Progress
from dpipe.space.misspelling import near_spelling
from dpipe.space.points import Ints
from dpipe.space.schema import Roles, Schema
from dpipe.space.values import rename
from dpipe.space.vocabulary import ActionCodes
from dpipe_storage.experiences.contents import Batch, Edition
from dpipe_storage.experiences.retired import write_retirement
from dpipe_storage.experiences.successions import write_successions
from dpipe_storage.log import read_state
from dpipe_storage.state import State
from dpipe_storage.store import Store

NAMED_VALUES = 100


@dataclass
class _Spool:
    """Updated rows that can form one batch, kept in a temporary file."""

    sheet: int
    only_fills: bool
    schema: pa.Schema
    file: IO[bytes]
    replaced: list[Ints] = field(default_factory=list)
    rows: list[Ints] = field(default_factory=list)

    def append(self, piece: pa.RecordBatch, replaced: Ints, rows: Ints) -> None:
        self.file.write(piece.serialize())
        self.replaced.append(replaced)
        self.rows.append(rows)

    def pieces(self) -> Iterator[pa.RecordBatch]:
        self.file.seek(0)
        for message in pa.ipc.MessageReader.open_stream(self.file):
            yield pa.ipc.read_record_batch(message, self.schema)


def update_rows(
    workers: TableWorkers, sources: Sequence[Source], roles: Roles, served: Schema | None
) -> tuple[State, Proposal]:
    """Make all the changes that the sources ask for, or none."""
    store = workers.store
    progress = workers.progress
    before = read_state(store)
    batches = before.contents.batches
    stored = list(dict.fromkeys([*(name for batch in batches for name in batch.columns), *roles.action]))
    keys = key_columns(batches, roles.id)
    # A column without a name is most often a frame's index, which any sorting renumbers.
    columns = [name for name in stored if name not in keys and not name.startswith(UNNAMED)]
    drafts = Drafts(store)
    sheets = list[Batch]()

    def plan(state: State) -> Proposal:
        task = partial(_plan, store, state, sheets, columns, roles, served)
        proposal = compare(workers, task, sum(sheet.rows for sheet in sheets))
        drafts.add(*proposal.folders)
        return proposal

    with drafts.discarded_on_error(before):
        for source in sources:
            # Blank rows are kept, so that messages number the rows as the spreadsheet does.
            source = replace(
                source.expecting([*keys, *columns], agreed(batches), roles.aliases), keeps_empty_rows=True
            )
            names = rename([unguarded(name) for name in source.columns], [*keys, *columns])
            _check_columns(source, names, keys, columns, roles, progress)
            sheet = write_batch(store, source, progress.note, workers.each)
            drafts.add(sheet.folder)
            spelled = dict(zip(sheet.columns, names, strict=True))
            notations = tuple((spelled[name], each) for name, each in sheet.notations if name in spelled)
            sheets.append(replace(sheet, columns=tuple(names), notations=notations))
        proposal = plan(before)
    return commit(before, roles, proposal, plan, drafts, progress)


def _plan(
    store: Store,
    state: State,
    sheets: Sequence[Batch],
    columns: Sequence[str],
    roles: Roles,
    served: Schema | None,
) -> Proposal:
    """This task writes only under fresh names, so it may run twice."""
    drafts = Drafts(store)
    with drafts.discarded_on_error(state), History(store, state) as history, ExitStack() as files:
        if roles.id not in (None, roles_of(state).id):
            require_distinct_ids(history, str(roles.id))
        targets = np.concatenate([find_targets(history, sheet, roles.id) for sheet in sheets])
        schema = quick_schema(store, state.contents, roles)
        updater = Updater(history, sheets, targets, columns, roles, schema)
        proposal = _propose(state, updater, _spool(updater, row_check(roles, served), files), drafts)
        proposal.notes += _new_value_notes(schema, quick_schema(store, proposal.contents, roles))
    drafts.discard(state, but=proposal.folders)
    return proposal


def _new_value_notes(before: Schema, after: Schema) -> Iterator[str]:
    """A new value is ordinary, but so is a slip of the keyboard."""
    earlier = {part.name: part for part in before.parts}
    for part in (part for part in after.parts if part.kind == "category"):
        known = ActionCodes(earlier.get(part.name) or replace(part, values=()))
        if not (new := [value for value in part.values if known.find(value) < 0]):
            continue
        yield f"{part.name!r} has {counted(len(new), 'new value')}: {listed(sorted(new), NAMED_VALUES)}."
        others = [value for value in part.values if known.find(value) >= 0]
        for value in new[:NAMED_VALUES]:
            if near := near_spelling(value, others):
                yield (
                    f"The new value {value!r} of {part.name!r} is spelled nearly as {near!r}. If they mean "
                    "the same, correct the sheet and add it again with --update."
                )
            others.append(value)


def _check_columns(
    source: Source,
    names: Sequence[str],
    keys: Sequence[str],
    columns: Sequence[str],
    roles: Roles,
    progress: Progress,
) -> None:
    if absent := [key for key in keys if key not in names]:
        how = "by its id" if roles.id else f"by {listed(keys)}, because the store has no ids"
        raise InputError(
            f"{source.name} lacks {listed(absent)}, and --update finds each experience {how}. "
            f"Add what is missing. {suggestion(absent[0], names)}".rstrip()
        )
    others = [name for name in names if name not in keys and name not in columns]
    if not set(names).intersection(columns):
        raise InputError(
            f"{source.name} has none of the store's columns to update. Those are {listed(columns)}."
        )
    # The sheets that dpipe prints have further columns, which need no remark while the action is there.
    if others and not set(names).intersection(roles.action):
        progress.note(f"The store has no column {listed(others)}, so that part of {source.name} is ignored.")


def _spool(updater: Updater, check_rows: CheckRows, files: ExitStack) -> list[_Spool]:
    """Sort the updated rows by their sheet, their columns' types and notations, and the kind of change."""
    starts = np.cumsum([0, *(sheet.rows for sheet in updater.sheets)])
    spools = dict[tuple[object, ...], _Spool]()
    for updated in updater.updated_rows():
        _check(updater, updated, check_rows)
        sheets = starts.searchsorted(updated.rows, "right") - 1
        schema = updated.piece.schema
        for sheet, only_fills in sorted(set(zip(sheets.tolist(), updated.only_fills.tolist(), strict=True))):
            key = (sheet, only_fills, schema, *notations_of(updated.piece).items())
            if key not in spools:
                spools[key] = _Spool(sheet, only_fills, schema, files.enter_context(TemporaryFile()))  # noqa: SIM115
            own = (sheets == sheet) & (updated.only_fills == only_fills)
            spools[key].append(
                updated.piece.filter(own), updated.replaced[own], updated.rows[own] - starts[sheet]
            )
    return sorted(spools.values(), key=lambda spool: (not spool.only_fills, spool.sheet))


def _check(updater: Updater, updated: UpdatedRows, check_rows: CheckRows) -> None:
    """If the rows are refused, halve them until one is left, so that the error names its row in the sheet."""

    def check(start: int, stop: int) -> None:
        try:
            check_rows(updated.piece[start:stop], *updater.place(updated.rows[start]))
        except InputError:
            if stop - start > 1:
                check(start, (start + stop) // 2)
                check((start + stop) // 2, stop)
            raise

    check(0, len(updated.rows))


def _propose(state: State, updater: Updater, spools: Sequence[_Spool], drafts: Drafts) -> Proposal:
    store = drafts.store
    proposal = Proposal(state.contents, len(state.editions))
    taken = {table.name for table in updater.history.tables}
    names = dict[int, str]()
    start = state.contents.numbered
    for spool in spools:
        sheet = updater.sheets[spool.sheet]
        if spool.sheet not in names:
            names[spool.sheet] = numbered_name(sheet.name, taken | set(names.values()))
        rows = np.concatenate(spool.rows)
        batch = write_rows(store, names[spool.sheet], sheet.digest, spool.schema, spool.pieces(), rows)
        drafts.add(batch.folder)
        # Rows are chosen for labelling because the model is unsure of them, so they may well contradict it.
        proposal.batches += (replace(batch, only_fills=spool.only_fills),)
        proposal.editions += (Edition(sheet.name, sheet.digest, batch.rows, start, batch.rows),)
        start += batch.rows
    if spools:
        _retire(
            store, state, updater.roles, proposal, np.concatenate([r for s in spools for r in s.replaced])
        )
        drafts.add(*proposal.folders)
        _screen(store, state, updater.roles, proposal, spools)
        drafts.add(*proposal.folders)
    for name, (count, first) in updater.corrected.items():
        proposal.notes.append(f"The update corrects {counted(count, 'cell')} of {name!r}: {first}.")
    for name, first in updater.rounded.items():
        proposal.notes.append(
            f"Cells of {name!r} that look rounded for display are left as stored: {first}. To correct such a "
            "cell, add its whole row without --update."
        )
    return proposal


def _retire(store: Store, state: State, roles: Roles, proposal: Proposal, replaced: Ints) -> None:
    proposal.replaced = write_retirement(store, replaced)
    if roles.id is None:
        successors = state.contents.numbered + np.arange(len(replaced))
        proposal.successions = write_successions(store, np.column_stack([successors, replaced]))


def _screen(store: Store, state: State, roles: Roles, proposal: Proposal, spools: Sequence[_Spool]) -> None:
    """Hold the corrections back if they contradict the served version. The filled-in actions still count."""
    fills = tuple(batch for batch in proposal.batches if batch.only_fills)
    corrections = proposal.batches[len(fills) :]
    if reasons := find_contradictions(store, state, corrections, proposal.replaced, roles):
        _, proposal.review = hold_new(store, state.contents.plus(fills, None), corrections, None, reasons)
        filled = [numbers for spool in spools if spool.only_fills for numbers in spool.replaced]
        proposal.replaced = write_retirement(store, np.concatenate(filled)) if filled else None

"""The ingest stage: new tables become batches, all of them or none."""

import itertools
import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace

import msgspec
import pyarrow as pa

from dpipe.errors import InputError
from dpipe.ingest.copies import is_copy
from dpipe.ingest.giveaways import find_giveaways
from dpipe.ingest.infer import infer_schema
from dpipe.ingest.roles import resolve_roles
from dpipe.ingest.sources import Source, source_columns, source_digest, source_name
from dpipe.ingest.write import write_batch
from dpipe.settings import Columns
from dpipe.space.schema import Roles, Schema
from dpipe.stages.run import Progress
from storage.batches import Batch
from storage.log import Add, State, append, read_state
from storage.store import Store

COMPARED_BATCHES = 20


@dataclass(frozen=True)
class Ingested:
    batches: tuple[Batch, ...]  # all that the store holds
    roles: Roles
    schema: Schema
    warnings: tuple[str, ...]

    @property
    def rows(self) -> int:
        return sum(batch.rows for batch in self.batches)


def state_of(location: str, sources: Sequence[Source]) -> State:
    """The store's state, which is empty if these sources are to make it."""
    return State() if sources and Store.at(location).is_vacant() else read_state(Store.open(location))


def check_request(location: str, sources: Sequence[Source], columns: Columns) -> Roles:
    """Find what mistakes the headers alone show, before anything is started or written."""
    state = state_of(location, sources)
    if not sources and not state.batches:
        raise InputError(f"{location} holds no experiences. Name a table after the store.")
    headers = [source_columns(source) for source in sources] or [list(state.batches[0].columns)]
    return resolve_roles(headers[0], **asdict(columns), previous=msgspec.convert(state.roles, Roles))


def ingest(location: str, sources: Sequence[Source], columns: Columns, progress: Progress) -> Ingested:
    roles = check_request(location, sources, columns)
    with Store.creating(location) as store:
        held = read_state(store).batches
        new: list[Batch] = []
        try:
            for source in sources:
                if batch := _write_if_new(store, source, [*held, *new], progress):
                    new.append(batch)
                    _refuse_copy(store, batch, source, held)
            schema, warnings = infer_schema(store, [*held, *new], roles)
        except BaseException:
            for batch in new:
                store.remove(batch.folder)
            raise

    def add(state: State) -> Add | None:
        digests = {batch.digest for batch in state.batches}
        missing = tuple(batch for batch in new if batch.digest not in digests)
        return Add(missing, msgspec.to_builtins(roles)) if missing else None

    batches = append(store, add).batches
    if batches != (*held, *new):  # another writer came between
        schema, warnings = infer_schema(store, batches, roles)
    warnings += find_giveaways(store, batches, schema)
    if schema.time is not None and schema.group is not None:
        warnings.append(
            "With --time the latest rows are held out, whatever their group, so the score is for groups that "
            "are already known. For the score on new groups, fit with --group alone."
        )
    # The driver reads no more tables, and Arrow would keep its buffers for the rest of the fit.
    pa.default_memory_pool().release_unused()
    progress.found(schema)
    for warning in warnings:
        progress.note(warning)
    return Ingested(batches, roles, schema, tuple(warnings))


def _write_if_new(store: Store, source: Source, earlier: Sequence[Batch], progress: Progress) -> Batch | None:
    name, digest = source_name(source), source_digest(source)
    if any(batch.digest == digest for batch in earlier):
        progress.note(f"The store already holds the rows of {name}, so they are not added again.")
        return None
    rows = 0

    def count(more: int) -> None:
        nonlocal rows
        rows += more
        progress.advance(f"reading {name}", rows, None)

    batch = write_batch(store, source, count, digest=digest)
    progress.advance(f"reading {name}", rows, rows)
    # A precedent is named by its source and row.
    taken, numbered = {batch.name for batch in earlier}, (f"{name} ({n})" for n in itertools.count(2))
    return replace(batch, name=next(free for free in itertools.chain([name], numbered) if free not in taken))


def _refuse_copy(store: Store, batch: Batch, source: Source, held: Sequence[Batch]) -> None:
    """Rows that are stored twice vote twice, and flatter the held-out score."""
    is_file = isinstance(source, str | os.PathLike)
    for earlier in held:
        if is_file and earlier.name == source_name(source):
            raise InputError(
                f"The store holds an earlier {earlier.name} with other content, and adding this one could "
                "double its rows. Fit it into a new store or, if all its rows are new, give it another name."
            )
        if earlier in held[-COMPARED_BATCHES:] and is_copy(store, batch, earlier):
            raise InputError(
                f"{source_name(source)} begins as the stored {earlier.name} does, so adding it could double "
                "those rows. Fit it into a new store, or give only its new rows."
            )

"""The ingest stage: new tables become batches, all of them or none."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass

import msgspec

from dpipe.errors import InputError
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
                new += _write_if_new(store, source, held, new, progress)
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
    progress.found(schema)
    for warning in warnings:
        progress.note(warning)
    return Ingested(batches, roles, schema, tuple(warnings))


def _write_if_new(
    store: Store, source: Source, held: Sequence[Batch], new: Sequence[Batch], progress: Progress
) -> list[Batch]:
    name, digest = source_name(source), source_digest(source)
    if any(batch.digest == digest for batch in (*held, *new)):
        progress.note(f"The store already holds the rows of {name}, so they are not added again.")
        return []
    if name != "frame" and any(batch.name == name for batch in held):
        raise InputError(
            f"The store holds an earlier {name} with other content, and adding this one could double its "
            "rows. Fit it into a new store or, if all its rows are new, give it another name."
        )
    rows = 0

    def count(more: int) -> None:
        nonlocal rows
        rows += more
        progress.advance(f"reading {name}", rows, None)

    batch = write_batch(store, source, count, digest=digest)
    progress.advance(f"reading {name}", rows, rows)
    return [batch]

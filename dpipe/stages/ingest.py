"""The ingest stage: add any new tables, and find the schema of all that the store then holds."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass

import pyarrow as pa

from dpipe.errors import InputError
from dpipe.ingest.encode import encode_labels, encode_table, read_stored
from dpipe.ingest.giveaways import find_giveaways
from dpipe.ingest.infer import infer_schema
from dpipe.ingest.names import listed, lookalike_warning, suggestion
from dpipe.ingest.profile import read_profiles
from dpipe.ingest.roles import resolve_roles
from dpipe.ingest.sources import Source, source_columns, source_name
from dpipe.query.version import read_version
from dpipe.settings import Columns
from dpipe.space.encoder import Encoder
from dpipe.space.schema import Roles, Schema
from dpipe.space.values import as_word
from dpipe.stages.adding import add_tables, roles_of
from dpipe.stages.run import Progress
from storage.contents import Batch, Contents
from storage.log import State, read_state
from storage.retired import read_retired
from storage.store import Store, StoreError


@dataclass(frozen=True)
class Ingested:
    state: State
    roles: Roles
    schema: Schema
    warnings: tuple[str, ...]

    @property
    def contents(self) -> Contents:
        return self.state.contents


def state_of(location: str, sources: Sequence[Source]) -> State:
    """The store's state, which is empty if these sources are to make it."""
    return State() if sources and Store.at(location).is_vacant() else read_state(Store.open(location))


def check_request(location: str, sources: Sequence[Source], columns: Columns) -> Roles:
    """Find what mistakes the headers alone show, before anything is started or written."""
    state = state_of(location, sources)
    if not sources and not state.contents.batches:
        raise InputError(f"{location} holds no experiences. Name a table after the store.")
    headers = [source_columns(source) for source in sources] or [list(state.contents.batches[0].columns)]
    return resolve_roles(headers[0], **asdict(columns), previous=roles_of(state))


def ingest(location: str, sources: Sequence[Source], columns: Columns, progress: Progress) -> Ingested:
    store, roles = Store.at(location), check_request(location, sources, columns)
    found: dict[Contents, tuple[Schema, list[str]]] = {}

    def check(contents: Contents, _: Sequence[Batch]) -> None:
        found[contents] = infer_schema(
            store, contents.batches, roles, read_retired(store, contents.retirements)
        )

    state, _ = add_tables(location, sources, roles, check, progress)
    schema, warnings = found[state.contents]
    warnings += find_giveaways(store, state.contents.batches, schema)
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
    return Ingested(state, roles, schema, tuple(warnings))


def add(
    location: str,
    sources: Sequence[Source],
    id_column: str | None,
    progress: Progress,
    confirm: Callable[[], None] = lambda: None,
) -> dict[str, int]:
    """Add tables that the served version can read, and a later fit can too. `confirm` has the last word."""
    store = Store.open(location)
    state, served = read_state(store), None
    _require_whole_rows(state, sources, id_column)
    roles = check_request(location, sources, Columns(id=id_column))
    with suppress(StoreError):  # there is no version yet, or a damaged one that a re-fit will replace
        served = Encoder(read_version(store, state)[1].schema)

    def check(contents: Contents, tables: Sequence[Batch]) -> None:
        try:
            infer_schema(store, contents.batches, roles)
        except InputError:  # leaving out the retired takes a pass over their batches, so it comes second
            infer_schema(store, contents.batches, roles, read_retired(store, contents.retirements))
        if served is not None:
            for table in tables:
                _encode(store, served, table)
        confirm()

    state, proposal = add_tables(location, sources, roles, check, progress)
    known = {*state.contents.batches[0].columns, *roles.ignore}
    for batch in proposal.batches:
        if extra := [name for name in batch.columns if name not in known]:
            progress.note(
                f"{listed(extra)} of {batch.name} is stored but not used: the first table lacks it."
            )
    if proposal.batches and served is not None:
        for warning in _lookalikes(store, served.schema, proposal.batches):
            progress.note(warning)
    replaced = proposal.replaced.count if proposal.replaced else 0
    rows = sum(batch.rows for batch in proposal.batches)
    return {"added": max(0, rows - replaced), "replaced": replaced, "experiences": state.contents.count}


def _require_whole_rows(state: State, sources: Sequence[Source], id_column: str | None) -> None:
    roles = roles_of(state)
    if id_column is not None and roles.id not in (None, id_column):
        raise InputError(f"The store's ids are in {roles.id!r}, not {id_column!r}. Leave --id out.")
    needed = [
        name for batch in state.contents.batches[:1] for name in batch.columns if name not in roles.ignore
    ]
    for source in sources:
        columns = source_columns(source)
        if absent := [name for name in needed if name not in columns]:
            raise InputError(
                f"{source_name(source)} lacks {listed(absent)}. Send whole rows, for a correction too, and "
                f"leave empty what is not known. {suggestion(absent[0], columns)}"
            )


def _lookalikes(store: Store, schema: Schema, batches: Sequence[Batch]) -> Iterator[str]:
    """Of a new action or word that looks like a known one."""
    known = {part.name: part.values for part in schema.parts}
    known |= {each.name: each.words + each.later_words for each in schema.features if each.kind == "word"}
    profiles = [read_profiles(store, batch) for batch in batches]
    for name, words in known.items():
        spelled = set(map(as_word, words))
        new = [word for each in profiles for word in each[name].words or () if as_word(word) not in spelled]
        if new and (warning := lookalike_warning(name, [*words, *new])) != lookalike_warning(name, words):
            yield warning


def _encode(store: Store, encoder: Encoder, batch: Batch) -> None:
    row = 1
    for piece in read_stored(store, [batch], 0, batch.rows):
        encode_table(encoder, piece, source=batch.name, first_row=row)
        encode_labels(encoder, piece, source=batch.name, first_row=row)
        row += len(piece)

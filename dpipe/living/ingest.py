"""The ingest stage: add any new tables, and find the schema of all that the store then holds."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import pyarrow as pa

from dpipe.cluster.connection import IN_PROCESS, Cluster
from dpipe.cluster.table_workers import TableWorkers
from dpipe.errors import FitError, InputError, counted
from dpipe.ingest.schema.infer import infer_schema, require_columns
from dpipe.ingest.schema.naming import written_by_dpipe
from dpipe.ingest.schema.roles import line_up, roles_of
from dpipe.ingest.schema.subjects import require_group
from dpipe.ingest.schema.suspects import find_suspects
from dpipe.ingest.sources.source import UNNAMED, Source
from dpipe.ingest.tasks import run_one
from dpipe.ingest.vectors import with_vectors
from dpipe.living.adding import add_tables
from dpipe.living.checking import check_tables, quick_schema
from dpipe.living.compacting import compact
from dpipe.living.proposing import Proposal
from dpipe.living.updating import update_rows
from dpipe.messages import listed
from dpipe.progress import Progress
from dpipe.query.info import list_held
from dpipe.results import AddResult
from dpipe.settings import Columns
from dpipe.space.parts.kinds import kind_of_part
from dpipe.space.schema import Roles, Schema
from dpipe.version.overlays.backlog import count_waiting, reach_of
from dpipe.version.record import served_schema
from dpipe_storage.experiences.contents import Batch, Contents
from dpipe_storage.experiences.retired import read_retired
from dpipe_storage.log import read_state
from dpipe_storage.state import State
from dpipe_storage.store import Store, StoreError


@dataclass(frozen=True)
class Ingested:
    state: State
    roles: Roles
    schema: Schema
    warnings: tuple[str, ...]

    @property
    def contents(self) -> Contents:
        return self.state.contents


@dataclass(frozen=True)
class FitRequest:
    state: State  # empty if the sources are to make the store
    roles: Roles
    sources: list[Source]  # with their columns spelled as the store's first table has them


def check_request(
    location: str, sources: Sequence[Source], columns: Columns, *, is_fit: bool = True
) -> FitRequest:
    """Check the tables' headers and the columns' roles, before anything is started or written."""
    state = State() if sources and Store.at(location).is_vacant() else read_state(Store.open(location))
    if not (held := state.contents.batches) and not sources:
        raise InputError(f"{location} holds no experiences. Name a table after the store.")
    sources, roles = line_up(sources, held, columns, roles_of(state), is_fit=is_fit)
    if served := served_schema(Store.at(location), state) if held else None:
        categories = tuple(part.name for part in served.parts if not kind_of_part(part).holds_numbers)
        roles = replace(roles, categories=categories)
    first = (held or sources)[0].columns
    needed = [name for name in first if name not in roles.ignore and not name.startswith(UNNAMED)]
    for source in sources:
        require_columns(source.name, source.columns, needed)
    return FitRequest(state, roles, sources)


def ingest(
    location: str,
    sources: Sequence[Source],
    columns: Columns,
    progress: Progress,
    cluster: Cluster = IN_PROCESS,
    *,
    is_refit: bool = False,
    keeps_columns: bool = False,
) -> Ingested:
    """With `keeps_columns`, no column that has come since the last fit is taken up."""
    store = Store.at(location)
    workers = TableWorkers(cluster, store, progress)
    request = check_request(location, sources, columns, is_fit=not keeps_columns)
    roles = request.roles
    found: dict[Contents, tuple[Schema, list[str]]] = {}

    def check(contents: Contents, tables: Sequence[Batch]) -> None:
        retired = read_retired(store, contents.retirements)
        found[contents] = infer_schema(store, contents.batches, roles, retired, workers.each)
        check_tables(workers, tables, roles, None)
        # A re-fit skips this check, because the first fit passed it and a schedule must not stall.
        if not is_refit:
            task = partial(require_group, store, contents, found[contents][0], roles)
            run_one(workers.each, "looking for groups", task)

    served = served_schema(store, request.state)
    unused = served.ignored if served else ()
    state, proposal = add_tables(workers, request.sources, roles, check, unused=unused)
    for held in list_held(store, state.contents, proposal.review.held) if proposal.review else ():
        progress.note(f"{held['table']} is held back from the fit until `dpipe accept`. {held['reason']}")
    if proposal.removed:
        progress.note(
            f"The lake no longer has {counted(proposal.removed, 'stored row')}, so neither does the store."
        )
    schema, warnings = found[state.contents]
    warnings += run_one(workers.each, "sampling rows", partial(find_suspects, store, state.contents, schema))
    if new := [name for name in schema.optional if served is None or name not in served.optional]:
        warnings.append(
            f"The features now include {listed(new)}, which the first table lacks. Such a feature is empty "
            "in any table without it. To leave one out, name it in --ignore."
        )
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
    before_logging: Callable[[], None] = lambda: None,
    *,
    restore: bool = False,
    remove_missing: bool = False,
    cluster: Cluster = IN_PROCESS,
    match_on: str | None = None,
) -> AddResult:
    """Add tables that the served version and a later fit can read. `before_logging` may raise to stop."""
    store = Store.open(location)
    workers = TableWorkers(cluster, store, progress)
    request = _request_to_add(location, sources, id_column)
    roles = request.roles
    served = served_schema(store, request.state)

    def check(contents: Contents, tables: Sequence[Batch]) -> None:
        quick_schema(store, contents, roles, workers.each)
        check_tables(workers, tables, roles, served)
        before_logging()

    unused = served.ignored if served else ()
    state, proposal = add_tables(
        workers,
        request.sources,
        roles,
        check,
        unused=unused,
        restore=restore,
        remove_missing=remove_missing,
        match_on=match_on,
    )
    known = {*state.contents.batches[0].columns, *roles.action, *roles.ignore, *roles.later_columns, match_on}
    known |= written_by_dpipe([batch.columns for batch in proposal.batches], roles.action)
    for batch in proposal.batches:
        if extra := [name for name in batch.columns if name not in known]:
            known.update(extra)
            progress.note(
                f"{listed(extra)} of {batch.name} is stored but not used yet, because the first table lacks "
                "it. The next `dpipe fit` or `dpipe refit --full` takes it up, unless --ignore names it."
            )
    if proposal.review is not None:
        held = list_held(store, state.contents, proposal.review.held)
        return {"added": 0, "replaced": 0, "experiences": state.contents.count, "held_back": held}
    return _finish(workers, state, served, proposal)


def update(
    location: str,
    sources: Sequence[Source],
    id_column: str | None,
    progress: Progress,
    *,
    cluster: Cluster = IN_PROCESS,
) -> AddResult:
    """Change the cells of stored rows that the sources fill."""
    store = Store.open(location)
    workers = TableWorkers(cluster, store, progress)
    request = _request_to_add(location, [], id_column)
    served = served_schema(store, request.state)
    state, proposal = update_rows(workers, sources, request.roles, served)
    done = _finish(workers, state, served, proposal)
    done["added"] = 0
    if proposal.review is not None:
        done["held_back"] = list_held(store, state.contents, proposal.review.held)
    return done


def _request_to_add(location: str, sources: Sequence[Source], id_column: str | None) -> FitRequest:
    request = check_request(location, sources, Columns(id=id_column), is_fit=False)
    if (stored_id := roles_of(request.state).id) not in (None, request.roles.id):
        raise InputError(f"The store's ids are in {stored_id!r}, not {id_column!r}. Leave --id out.")
    return request


def _finish(workers: TableWorkers, state: State, served: Schema | None, proposal: Proposal) -> AddResult:
    store = workers.store
    replaced = proposal.replaced.count - proposal.removed if proposal.replaced else 0
    added = max(0, sum(batch.rows for batch in proposal.batches) - replaced)
    done: AddResult = {"added": added, "replaced": replaced, "experiences": state.contents.count}
    if proposal.removed:
        done["removed"] = proposal.removed
    if served is not None and state.served is not None:
        reach = reach_of(store, state, served, state.fitted(state.served).numbered)
        if waiting := count_waiting(store, state.contents, reach):
            done["waiting"] = waiting
        else:
            # The rows vote at once. Where this fails, every reader embeds them for itself.
            with suppress(FitError, InputError, StoreError, OSError):
                with_vectors(store, served, proposal.batches, workers.each)
    # The add stands, so this must not look like a failure.
    with suppress(OSError, FitError):
        run_one(workers.each, "merging small tables", partial(compact, store, state))
    return done

"""Checking new rows before they are logged: the served version and a later fit must be able to read them."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

import pyarrow as pa

from dpipe.cluster.table_workers import TableWorkers
from dpipe.errors import InputError
from dpipe.ingest.blocks import Extent, task_extents
from dpipe.ingest.encode import encode_steps, require_addable
from dpipe.ingest.schema.infer import infer_schema
from dpipe.ingest.tasks import Each, in_turn
from dpipe.space.encoder import Encoder
from dpipe.space.schema import Roles, Schema
from dpipe_storage.experiences.contents import Batch, Contents
from dpipe_storage.experiences.retired import NOBODY, read_retired
from dpipe_storage.store import Store

# It raises if rows cannot be stored. It is also given their table's name and the first one's number there.
CheckRows = Callable[[pa.RecordBatch, str, int], None]


def quick_schema(store: Store, contents: Contents, roles: Roles, each: Each = in_turn) -> Schema:
    """Return the schema that a store would have with these contents, or raise if it would have none.

    Leaving out the retired rows takes a pass over their batches, so that is done only if it matters.
    """
    infer = partial(infer_schema, store, contents.batches, roles, each=each)
    if contents.count > 1:
        with suppress(InputError):
            return infer(NOBODY)[0]
    return infer(read_retired(store, contents.retirements))[0]


def check_tables(workers: TableWorkers, tables: Sequence[Batch], roles: Roles, served: Schema | None) -> None:
    if served is not None or roles.episodes is not None:
        task = partial(_check_extents, workers.store, roles, served)
        list(workers.each("checking rows", task, list(task_extents(tables))))


def _check_extents(store: Store, roles: Roles, served: Schema | None, extents: Sequence[Extent]) -> None:
    check_rows = row_check(roles, served)
    for extent in extents:
        row = extent.rows.start + 1
        for piece in extent.read(store):
            check_rows(piece, extent.batch.name, row)
            row += len(piece)


def row_check(roles: Roles, served: Schema | None) -> CheckRows:
    encoder = None if served is None else Encoder(served.without_encoders())

    def check(piece: pa.RecordBatch, source: str, row: int) -> None:
        if roles.episodes is not None:
            encode_steps(roles.episodes, piece, source=source, first_row=row)
        if encoder is not None:
            require_addable(encoder, piece, source, row)

    return check

"""Streaming a source into a batch of the store."""

from collections.abc import Callable

from dpipe.errors import InputError
from dpipe.ingest.blocks import regroup, to_blocks
from dpipe.ingest.columns import COLUMN_TYPES
from dpipe.ingest.profile import Profiler, write_profiles
from dpipe.ingest.sources import Source, read_source, source_columns, source_digest, source_name
from storage.batch_writer import BatchWriter
from storage.batches import Batch, ColumnType, block_rows_for
from storage.store import Store, fresh_name


def write_batch(
    store: Store,
    source: Source,
    on_rows: Callable[[int], None] = lambda _: None,
    *,
    digest: str | None = None,
) -> Batch:
    """A durable batch that no log entry names yet, or nothing at all.

    `on_rows` is told the size of each piece written. Pass the source's `digest` if it is already known.
    """
    folder = f"batches/{fresh_name('batch')}"
    try:
        batch = _write(store, folder, source, on_rows, digest or source_digest(source))
        store.make_durable(folder)
    except BaseException:
        store.remove(folder)
        raise
    return batch


def _write(store: Store, folder: str, source: Source, on_rows: Callable[[int], None], digest: str) -> Batch:
    name, columns = source_name(source), source_columns(source)
    block_rows = block_rows_for(len(columns))
    writer = BatchWriter(store, folder, block_rows)
    profilers = [Profiler(name, len(columns)) for _ in columns]
    rows = 0
    types: tuple[ColumnType, ...] = ()
    for piece in regroup(read_source(source, skip_blank_rows=True), block_rows):
        for profiler, column in zip(profilers, piece.columns, strict=True):
            profiler.update(column)
        for block in to_blocks(piece, block_rows):
            writer.append(block)
        rows += len(piece)
        types = tuple(COLUMN_TYPES[field.type] for field in piece.schema)
        on_rows(len(piece))
    if not rows:
        raise InputError(f"{name} has a header but no rows. Give a table with a row for each experience.")
    writer.finish()
    write_profiles(store, folder, [profiler.finish() for profiler in profilers])
    return Batch(folder, name, digest, rows, tuple(columns), types, block_rows)

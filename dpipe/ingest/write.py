"""Streaming a source into a batch of the store."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain, islice

import numpy as np
import pyarrow as pa

from dpipe.errors import InputError
from dpipe.ingest.blocks import MOST_PIECE_ROWS, read_standing, regroup, to_blocks
from dpipe.ingest.columns import COLUMN_TYPES, notations_of
from dpipe.ingest.formats.table import Note
from dpipe.ingest.schema.profile import profilers_for, write_profiles
from dpipe.ingest.sources.source import Source
from dpipe.space.points import Ints, Mask
from dpipe_storage.arrays import write_array
from dpipe_storage.experiences.batch_writer import BatchWriter
from dpipe_storage.experiences.batches import block_rows_for
from dpipe_storage.experiences.contents import Batch
from dpipe_storage.experiences.retired import Retired
from dpipe_storage.mapped import Rows
from dpipe_storage.store import Store


def write_batch(
    store: Store,
    source: Source,
    on_rows: Callable[[int], None] = lambda _: None,
    note: Note | None = None,
    *,
    digest: str | None = None,
) -> Batch:
    """Write a source as a durable batch that no log entry names yet. After an error, nothing is left.

    `on_rows` is told the size of each piece written. Pass the source's `digest` if it is already known.
    """
    columns = tuple(source.columns)
    notations = tuple(source.notations.items())
    with _draft(store) as folder:
        digest = digest or source.digest()
        pieces = source.pieces(note)
        first = list(islice(pieces, 1))
        block_rows = block_rows_for(len(columns), sum(each.nbytes // max(1, len(each)) for each in first))
        empty = Batch(folder, source.name, digest, 0, columns, (), block_rows, notations=notations)
        return _fill(store, empty, chain(first, pieces), on_rows)


def copy_rows(store: Store, batch: Batch, kept: Mask, into: Store | None = None) -> Batch:
    """Copy the `kept` rows of a batch into a draft batch. They keep their row numbers in the source."""
    rows = np.flatnonzero(kept)
    if batch.partial:
        rows = Rows.of_array(store, f"{batch.folder}/rows").take(rows)
    pieces = read_standing(store, [batch], 0, batch.rows, Retired(np.flatnonzero(~kept)))
    return _write_partial(into or store, batch, (piece for _, piece in pieces), rows)


def write_rows(
    store: Store, name: str, digest: str, schema: pa.Schema, pieces: Iterable[pa.RecordBatch], rows: Ints
) -> Batch:
    """Write a draft batch of pieces, which stand for these rows of the source called `name`."""
    notations = tuple(notations_of(schema.empty_table()).items())
    empty = Batch("", name, digest, 0, tuple(schema.names), (), block_rows_for(len(schema)))
    return _write_partial(store, replace(empty, notations=notations), pieces, rows)


def _write_partial(store: Store, like: Batch, pieces: Iterable[pa.RecordBatch], rows: Ints) -> Batch:
    with _draft(store) as folder:
        batch = _fill(store, replace(like, folder=folder, partial=True), pieces)
        write_array(store, f"{folder}/rows", rows, ["row"], chunk_rows=MOST_PIECE_ROWS)
        return batch


@contextmanager
def _draft(store: Store) -> Iterator[str]:
    folder = store.new_draft("batch")
    try:
        yield folder
        store.files.make_durable(folder)
    except BaseException:
        store.remove(folder)
        raise


def _fill(
    store: Store,
    batch: Batch,
    pieces: Iterable[pa.RecordBatch],
    on_rows: Callable[[int], None] = lambda _: None,
) -> Batch:
    writer = BatchWriter(store, batch.folder, batch.block_rows)
    profilers = profilers_for(batch)
    rows = 0
    types = batch.types
    for piece in regroup(pieces, batch.block_rows):
        for profiler, column in zip(profilers, piece.columns, strict=True):
            profiler.update(column)
        for block in to_blocks(piece, batch.block_rows):
            writer.append(block)
        rows += len(piece)
        types = tuple(COLUMN_TYPES[field.type] for field in piece.schema)
        on_rows(len(piece))
    if not rows:
        raise InputError(
            f"{batch.name} has a header but no rows. Give a table with a row for each experience."
        )
    writer.finish()
    write_profiles(store, batch.folder, [profiler.finish() for profiler in profilers])
    return replace(batch, rows=rows, types=types)

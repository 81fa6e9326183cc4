"""Streaming sources into batches of the store, with a task for each file or for some of its row groups."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import accumulate, islice, pairwise

import numpy as np
import pyarrow as pa

from dpipe.errors import InputError
from dpipe.ingest.blocks import MOST_PIECE_ROWS, read_standing, regroup, to_blocks
from dpipe.ingest.columns import COLUMN_TYPES, notations_of
from dpipe.ingest.formats.table import Note, ignore
from dpipe.ingest.notation import agreed
from dpipe.ingest.profiles.profile import Profile, continued, profilers_for, write_profiles
from dpipe.ingest.scanning import scan_sources
from dpipe.ingest.sources.source import Source
from dpipe.ingest.tasks import Each, in_turn, visit_sources
from dpipe.space.points import Ints, Mask
from dpipe_storage.arrays import write_array
from dpipe_storage.experiences.batch_layout import TEXT_CHUNK_BYTES
from dpipe_storage.experiences.batch_writer import BatchWriter, describe_batch
from dpipe_storage.experiences.batches import block_rows_for
from dpipe_storage.experiences.contents import PLAIN, Batch, ColumnType
from dpipe_storage.experiences.retired import Retired
from dpipe_storage.mapped import Rows
from dpipe_storage.names import PENDING
from dpipe_storage.store import Store


@dataclass(frozen=True)
class _Share:
    """What one task writes of a batch: all of it, or some rows and the room for their text."""

    batch: Batch
    rows: range | None = None
    text: range | None = None


@dataclass(frozen=True)
class _Written:
    rows: int
    types: tuple[ColumnType, ...]
    text_ends: list[int]
    profiles: list[Profile]

    def plus(self, later: "_Written") -> "_Written":
        pairs = zip(self.profiles, later.profiles, strict=True)
        profiles = [continued(first, rest, len(self.types)) for first, rest in pairs]
        return _Written(self.rows + later.rows, self.types, self.text_ends + later.text_ends, profiles)


def read_digests(sources: Sequence[Source], each: Each = in_turn) -> list[str]:
    return list(visit_sources(each, "hashing tables", [(source, Source.digest) for source in sources]))


def write_batch(store: Store, source: Source, note: Note = ignore, each: Each = in_turn) -> Batch:
    (digest,) = read_digests([source], each)
    return write_batches(store, [(source, digest)], (), note, each)[0]


def write_batches(
    store: Store,
    sources: Sequence[tuple[Source, str]],
    stored: Sequence[Batch],
    note: Note,
    each: Each = in_turn,
) -> list[Batch]:
    """Write sources, each with its digest, as durable batches that no log entry names yet.

    The result does not depend on who runs the tasks. After an error, nothing is left.
    """
    with ExitStack() as stack:
        folders = [stack.enter_context(draft_batch(store)) for _ in sources]
        tables = list(_share_out(sources, folders, stored, each))
        visits = [
            (source, partial(_write_share, store, share))
            for (source, _), shares in zip(sources, tables, strict=True)
            for share in shares
        ]
        results = stack.enter_context(closing(visit_sources(each, "reading tables", visits)))
        batches = []
        for shares in tables:
            written = reduce(_Written.plus, _reported(islice(results, len(shares)), note))
            batch = replace(shares[0].batch, rows=written.rows)
            batches.append(_finish(store, batch, written) if len(shares) > 1 else batch)
        return batches


def _share_out(
    sources: Sequence[tuple[Source, str]], folders: Sequence[str], stored: Sequence[Batch], each: Each
) -> Iterator[list[_Share]]:
    """Scan the sources side by side. Then settle their notations in turn, since each follows the earlier."""
    earlier = {(batch.columns, batch.types, batch.notations): batch for batch in stored}
    with closing(scan_sources([source for source, _ in sources], each)) as tables:
        for (source, digest), folder, table in zip(sources, folders, tables, strict=True):
            scan = table.scan
            usual = agreed(list(earlier.values())) if earlier else source.known
            notations = scan.notations(
                source.reading, {name: usual.get(name, PLAIN) for name in source.known}
            )
            block_rows = block_rows_for(len(source.columns), scan.row_bytes)
            batch = Batch(folder, source.name, digest, 0, tuple(source.columns), scan.types, block_rows)
            if not scan.types:
                raise InputError(
                    f"{batch.name} has a header but no rows. Give a table with a row for each experience."
                )
            batch = replace(batch, notations=tuple(notations.items()), origin=source.origin)
            earlier[batch.columns, batch.types, batch.notations] = batch
            yield (
                _in_ranges(batch, table.ranges, table.text_bytes)
                if len(table.ranges) > 1
                else [_Share(batch)]
            )


def _in_ranges(batch: Batch, ranges: Sequence[range | None], text_bytes: Sequence[int]) -> list[_Share]:
    """No two ranges share a chunk. They begin at multiples of a power of two, so a block must be one too."""
    batch = replace(batch, block_rows=1 << (batch.block_rows.bit_length() - 1))
    edges = accumulate((size + -size % TEXT_CHUNK_BYTES for size in text_bytes), initial=0)
    return [_Share(batch, rows, range(*room)) for rows, room in zip(ranges, pairwise(edges), strict=True)]


def _write_share(store: Store, share: _Share, source: Source) -> tuple[_Written, list[str]]:
    """Return what was written, and the notes on it."""
    if not store.has(share.batch.folder + PENDING):
        raise InputError(
            f"A worker cannot see the store {store.root}. Put the store on a file system that every worker "
            "has at the same path or, for a bucket, give every worker the same settings."
        )
    notes: list[str] = []
    written = _fill(store, share, source.plain_pieces(notes.append, share.rows))
    if share.rows is None:
        _finish(store, share.batch, written)
        written = replace(written, profiles=[])
    return written, notes


def _reported(results: Iterable[tuple[_Written, list[str]]], note: Note) -> Iterator[_Written]:
    for written, notes in results:
        for text in notes:
            note(text)
        yield written


def source_rows(store: Store, batch: Batch, rows: Ints) -> Ints:
    """Return where these rows of a batch were in their sources, counted from 0."""
    return Rows.of_array(store, f"{batch.folder}/rows").take(rows) if batch.partial else rows


def copy_rows(store: Store, batch: Batch, kept: Mask) -> Batch:
    """Copy the `kept` rows of a batch into a draft batch. They keep their row numbers in the source."""
    rows = source_rows(store, batch, np.flatnonzero(kept))
    pieces = read_standing(store, [batch], 0, batch.rows, Retired(np.flatnonzero(~kept)))
    return write_partial(store, batch, (piece for _, piece in pieces), rows)


def write_rows(
    store: Store, name: str, digest: str, schema: pa.Schema, pieces: Iterable[pa.RecordBatch], rows: Ints
) -> Batch:
    """Write a draft batch of pieces, which stand for these rows of the source called `name`."""
    notations = tuple(notations_of(schema.empty_table()).items())
    empty = Batch("", name, digest, 0, tuple(schema.names), (), block_rows_for(len(schema)))
    return write_partial(store, replace(empty, notations=notations), pieces, rows)


def write_partial(store: Store, like: Batch, pieces: Iterable[pa.RecordBatch], rows: Ints) -> Batch:
    with draft_batch(store) as folder:
        batch = replace(like, folder=folder, partial=True)
        write_array(store, f"{folder}/rows", rows, ["row"], chunk_rows=MOST_PIECE_ROWS)
        return _finish(store, batch, _fill(store, _Share(batch), pieces))


@contextmanager
def draft_batch(store: Store) -> Iterator[str]:
    folder = store.new_draft("batch")
    try:
        yield folder
    except BaseException:
        store.remove(folder)
        raise


def _fill(store: Store, share: _Share, pieces: Iterable[pa.RecordBatch]) -> _Written:
    batch = share.batch
    first_row = share.rows.start if share.rows else 0
    writer = BatchWriter(store, batch.folder, batch.block_rows, first_row, share.text)
    profilers = profilers_for(batch, first_row + 1)
    rows = 0
    types = batch.types
    for piece in regroup(pieces, batch.block_rows):
        for profiler, column in zip(profilers, piece.columns, strict=True):
            profiler.update(column)
        for block in to_blocks(piece, batch.block_rows):
            writer.append(block)
        rows += len(piece)
        types = tuple(COLUMN_TYPES[field.type] for field in piece.schema)
    return _Written(rows, types, writer.finish(), [profiler.finish() for profiler in profilers])


def _finish(store: Store, batch: Batch, written: _Written) -> Batch:
    batch = replace(batch, rows=written.rows, types=written.types)
    describe_batch(store, batch, written.text_ends)
    write_profiles(store, batch.folder, written.profiles)
    store.files.make_durable(batch.folder)
    return batch

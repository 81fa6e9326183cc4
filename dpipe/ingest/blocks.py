"""Between Arrow tables and a batch's blocks."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from dpipe.ingest.columns import ARROW_TYPES, noted, text_bytes
from dpipe.space.points import Ints
from dpipe_storage.experiences.batches import Block, read_blocks, text_starts
from dpipe_storage.experiences.contents import FLOAT_TYPES, Batch, Contents
from dpipe_storage.experiences.retired import Retired, read_retired
from dpipe_storage.store import Store

# A piece is what a process holds of a table at one time.
PIECE_CELLS = 1 << 20
PIECE_BYTES = 16 << 20
MOST_PIECE_ROWS = 1 << 17
EXTENT_ROWS = 1 << 20
MOST_TASK_EXTENTS = 64
SMALL_PIECE_BYTES = 1 << 18


def piece_rows(columns: int) -> int:
    return max(1, min(MOST_PIECE_ROWS, PIECE_CELLS // max(1, columns)))


def regroup(pieces: Iterable[pa.RecordBatch], multiple: int = 1) -> Iterator[pa.RecordBatch]:
    """The same rows in pieces of a good size. All but the last have a multiple of `multiple` rows."""
    waiting: list[pa.RecordBatch] = []
    rows = 0
    size = 0
    for piece in pieces:
        waiting.append(piece)
        rows += len(piece)
        size += piece.nbytes
        wanted = max(1, piece_rows(piece.num_columns) // multiple) * multiple
        while rows >= wanted or (size >= PIECE_BYTES and rows >= multiple):
            joined = waiting[0] if len(waiting) == 1 else pa.concat_batches(waiting)
            count = min(wanted, rows - rows % multiple)
            waiting = [joined[count:]]
            size = size * (rows - count) // rows
            rows -= count
            yield joined[:count]
    if rows:
        yield pa.concat_batches(waiting)


def texts_of(piece: pa.RecordBatch) -> list[tuple[NDArray[np.uint8], NDArray[np.int32]]]:
    """The bytes and offsets of each column that a batch stores as text."""
    columns = (column for column in piece.columns if not pa.types.is_floating(column.type))
    return [text_bytes(column.cast(pa.string()).fill_null("")) for column in columns]


def to_blocks(piece: pa.RecordBatch, block_rows: int) -> Iterator[Block]:
    floats = [c.to_numpy(False) for c in piece.columns if pa.types.is_floating(c.type)]
    texts = texts_of(piece)
    numbers = np.array(floats).reshape(len(floats), len(piece)).T
    lengths = np.array([np.diff(offsets) for _, offsets in texts], np.int32).reshape(len(texts), len(piece)).T
    for start in range(0, len(piece), block_rows):
        stop = min(start + block_rows, len(piece))
        cells = [data[offsets[start] : offsets[stop]] for data, offsets in texts]
        yield Block(np.concatenate([np.empty(0, np.uint8), *cells]), lengths[start:stop], numbers[start:stop])


@dataclass(frozen=True)
class Extent:
    """Consecutive rows of the batch at some place in a list."""

    place: int
    batch: Batch
    rows: range

    def read(self, store: Store) -> Iterator[pa.RecordBatch]:
        return _read_rows(store, self.batch, self.rows.start, self.rows.stop)


def extents_of(place: int, batch: Batch) -> list[Extent]:
    starts = range(0, batch.rows, EXTENT_ROWS)
    return [Extent(place, batch, range(start, min(start + EXTENT_ROWS, batch.rows))) for start in starts]


def task_extents(batches: Sequence[Batch], least_rows: int = MOST_PIECE_ROWS) -> Iterator[list[Extent]]:
    """Share out the batches' rows among tasks, in their order."""
    task: list[Extent] = []
    rows = 0
    for place, batch in enumerate(batches):
        for extent in extents_of(place, batch):
            task.append(extent)
            rows += len(extent.rows)
            if rows >= least_rows or len(task) == MOST_TASK_EXTENTS:
                yield task
                task = []
                rows = 0
    if task:
        yield task


def read_stored(store: Store, batches: Sequence[Batch], start: int, stop: int) -> Iterator[pa.RecordBatch]:
    """The experiences from `start` up to `stop`, as the tables that they came in."""
    offset = 0
    for batch in batches:
        first = max(start - offset, 0)
        last = min(stop - offset, batch.rows)
        offset += batch.rows
        if first < last:
            yield from _read_rows(store, batch, first, last)


def read_standing(
    store: Store, batches: Sequence[Batch], start: int, stop: int, retired: Retired
) -> Iterator[tuple[Ints, pa.RecordBatch]]:
    """The same without the retired, and each piece's numbers beside it. No piece is empty."""
    for piece in read_stored(store, batches, start, stop):
        numbers = retired.standing(start, start + len(piece))
        if len(numbers):
            yield numbers, piece if len(numbers) == len(piece) else piece.take(numbers - start)
        start += len(piece)


def read_runs(store: Store, contents: Contents, runs: int, run_rows: int) -> Iterator[pa.RecordBatch]:
    """A sample of the standing rows: at most so many runs of consecutive ones, from all over the store."""
    retired = read_retired(store, contents.retirements)
    stride = max(run_rows, -(-contents.numbered // runs))
    for start in range(0, contents.numbered, stride):
        for _, piece in read_standing(store, contents.batches, start, start + run_rows, retired):
            yield piece


def read_numbered(store: Store, batches: Sequence[Batch], numbers: Ints) -> Iterator[pa.RecordBatch]:
    """The experiences with these numbers, which ascend. Only the blocks that hold them are read."""
    start = 0
    for batch in batches:
        first, last = numbers.searchsorted([start, start + batch.rows])
        rows = numbers[first:last] - start
        start += batch.rows
        gaps = np.flatnonzero(np.diff(rows // batch.block_rows) > 1) + 1
        for run in np.split(rows, gaps) if len(rows) else ():
            row = int(run[0])
            for piece in _read_rows(store, batch, row, int(run[-1]) + 1):
                first, last = run.searchsorted([row, row + len(piece)])
                if first < last:
                    yield piece.take(run[first:last] - row)
                row += len(piece)


def read_with_numbers(
    store: Store, batches: Sequence[Batch], numbers: Ints
) -> Iterator[tuple[Ints, pa.RecordBatch]]:
    """The same, with each piece's numbers beside it."""
    for piece in read_numbered(store, batches, numbers):
        yield numbers[: len(piece)], piece
        numbers = numbers[len(piece) :]


def join_small(pieces: Iterable[tuple[Ints, pa.RecordBatch]]) -> Iterator[tuple[Ints, pa.RecordBatch]]:
    """Join small pieces that are alike, since encoding a piece costs as much as thousands of its rows."""
    for (*_, is_small), alike in groupby(pieces, _likeness):
        if is_small:
            numbers, tables = zip(*alike, strict=True)
            yield np.concatenate(numbers), pa.concat_batches(tables)
        else:
            yield from alike


def _likeness(piece: tuple[Ints, pa.RecordBatch]) -> tuple[object, object, bool]:
    schema = piece[1].schema
    return schema, schema.metadata, piece[1].nbytes < SMALL_PIECE_BYTES


def _read_rows(store: Store, batch: Batch, start: int, stop: int) -> Iterator[pa.RecordBatch]:
    size = batch.block_rows
    largest = int(np.diff(text_starts(store, batch)).max())
    step = max(1, min(piece_rows(len(batch.columns)) // size, PIECE_BYTES // (largest + 1)))
    end = -(-stop // size)
    for first in range(start // size, end, step):
        piece = _from_blocks(batch, list(read_blocks(store, batch, first, min(first + step, end))))
        yield piece[max(0, start - first * size) : stop - first * size]


def _from_blocks(batch: Batch, blocks: Sequence[Block]) -> pa.RecordBatch:
    floats = iter(np.concatenate([block.floats for block in blocks]).T.copy())
    cells = [(_cells(block), len(block)) for block in blocks]
    columns = []
    text_column = 0
    for kind in batch.types:
        if kind in FLOAT_TYPES:
            columns.append(pa.array(next(floats).astype(kind, copy=False), from_pandas=True))
            continue
        text = pa.concat_arrays([flat.slice(text_column * rows, rows) for flat, rows in cells])
        columns.append(text.cast(ARROW_TYPES[kind]))
        text_column += 1
    return noted(pa.record_batch(columns, names=list(batch.columns)), dict(batch.notations))


def _cells(block: Block) -> pa.Array:
    """A block's text cells, column after column, with empty ones null."""
    offsets = block.offsets().astype(np.int32)
    filled = np.packbits(offsets[1:] > offsets[:-1], bitorder="little")
    buffers = [pa.py_buffer(array) for array in (filled, offsets, block.text)]
    return pa.Array.from_buffers(pa.string(), block.lengths.size, buffers)

"""Writing stored rows again: several batches as one, a batch with some rows emptied, and copies of tables."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dpipe.ingest.blocks import (
    MOST_PIECE_ROWS,
    read_numbered,
    read_stored,
    read_with_numbers,
    regroup,
    to_blocks,
)
from dpipe.ingest.columns import ARROW_TYPES, noted
from dpipe.ingest.profiles.profile import profile_rows, write_profiles
from dpipe.ingest.sources.partitions import folder_pattern
from dpipe.ingest.sources.source import UNNAMED
from dpipe.ingest.write import draft_batch, source_rows, write_partial
from dpipe.space.hashing import Hashes
from dpipe.space.points import Ints
from dpipe.space.schema import Roles
from dpipe_storage.arrays import write_array
from dpipe_storage.experiences.batch_writer import BatchWriter, describe_batch
from dpipe_storage.experiences.batches import block_rows_for
from dpipe_storage.experiences.contents import PLAIN, Batch, ColumnType, Edition, Notation, with_starts
from dpipe_storage.experiences.erased import ERASED, ERASED_DIMENSIONS, read_erased
from dpipe_storage.experiences.retired import NOBODY, Retired
from dpipe_storage.experiences.table_list import TableList, table_edges, tables_of
from dpipe_storage.names import TABLE_LIST
from dpipe_storage.store import Store

# The notations of text in which a number reads as Arrow spells it.
_PLAIN_NUMBERS = (PLAIN, Notation(decimal="."))


def can_join(first: Batch, second: Batch) -> bool:
    """Tell whether one batch can hold the rows of both, so that every cell is read as before."""
    notations = [dict(first.notations), dict(second.notations)]
    types = [dict(zip(batch.columns, batch.types, strict=True)) for batch in (first, second)]
    for name in types[0].keys() & types[1].keys():
        notation, other = (each.get(name, PLAIN) for each in notations)
        kinds = {each[name] for each in types}
        if notation != other or (len(kinds) > 1 and ("float32" in kinds or notation not in _PLAIN_NUMBERS)):
            return False
    # A column without a name is used only if every table has it, and names say how a lake is partitioned.
    is_named = not any(name.startswith(UNNAMED) for name in types[0].keys() ^ types[1].keys())
    return is_named and folder_pattern(first.name.split("/")[:-1]) == folder_pattern(
        second.name.split("/")[:-1]
    )


def joined(first: Batch, second: Batch) -> Batch:
    """Return the record of such a batch, with the folder and the name of the first."""
    types = dict(zip(first.columns, first.types, strict=True))
    for name, kind in zip(second.columns, second.types, strict=True):
        types[name] = _widest(types.get(name, kind), kind)
    return Batch(
        first.folder,
        first.name,
        "",
        first.rows + second.rows,
        tuple(types),
        tuple(types.values()),
        min(first.block_rows, second.block_rows, block_rows_for(len(types))),
        partial=True,
        notations=tuple((dict(first.notations) | dict(second.notations)).items()),
        reinstated=first.reinstated or second.reinstated,
    )


def _widest(first: ColumnType, second: ColumnType) -> ColumnType:
    return first if first == second else "float64" if {first, second} == {"int", "float64"} else "text"


def rewrite_batches(
    store: Store,
    batches: Sequence[Batch],
    sheets: Sequence[Edition],
    erase: tuple[Ints, Hashes] | None = None,
) -> Batch:
    """Write these batches as one draft. `erase` has further rows of it to empty, and their tombstones."""
    tables = tables_of(store, batches)
    rows, tombstones = read_erased(store, batches)
    if erase is not None:
        rows, firsts = np.unique(np.append(rows, erase[0]), return_index=True)
        tombstones = np.append(tombstones, erase[1])[firsts]
    name = f"{tables[0].name} and later tables" if len(tables) > 1 else tables[0].name
    batch = replace(reduce(joined, batches), name=name, tables=len(tables), erased=len(rows))
    try:
        return _write(store, batch, batches, TableList.of(tables, sheets), rows, tombstones)
    except pa.ArrowInvalid:  # some whole number is too large for a float
        ints = {
            name
            for each in batches
            for name, kind in zip(each.columns, each.types, strict=True)
            if kind == "int"
        }
        types = zip(batch.columns, batch.types, strict=True)
        batch = replace(
            batch, types=tuple("text" if name in ints and kind != "int" else kind for name, kind in types)
        )
        return _write(store, batch, batches, TableList.of(tables, sheets), rows, tombstones)


def _write(
    store: Store, batch: Batch, old: Sequence[Batch], tables: TableList, erased: Ints, tombstones: Hashes
) -> Batch:
    with draft_batch(store) as folder:
        batch = replace(batch, folder=folder)
        writer = BatchWriter(store, folder, batch.block_rows)
        for piece in regroup(_emptied(store, batch, old, Retired(erased)), batch.block_rows):
            for block in to_blocks(piece, batch.block_rows):
                writer.append(block)
        describe_batch(store, batch, writer.finish())
        if batch.partial:
            rows = np.concatenate([source_rows(store, each, np.arange(each.rows)) for each in old])
            write_array(store, f"{folder}/rows", rows, ["row"], chunk_rows=MOST_PIECE_ROWS)
        if batch.erased:
            pairs = np.column_stack([erased, tombstones.view(np.int64)])
            write_array(store, f"{folder}/{ERASED}", pairs, ERASED_DIMENSIONS)
        store.write(f"{folder}/{TABLE_LIST}", tables)
        write_profiles(store, folder, profile_rows(store, batch, NOBODY, Roles()))
        store.files.make_durable(folder)
    return batch


def _emptied(store: Store, batch: Batch, old: Sequence[Batch], erased: Retired) -> Iterator[pa.RecordBatch]:
    start = 0
    for piece in read_stored(store, old, 0, batch.rows):
        piece = _in_layout(piece, batch)
        is_erased = erased.holds(np.arange(start, start + len(piece)))
        start += len(piece)
        if is_erased.any():
            columns = [pc.if_else(is_erased, pa.scalar(None, each.type), each) for each in piece.columns]
            piece = pa.record_batch(columns, schema=piece.schema)
        yield piece


def _in_layout(piece: pa.RecordBatch, batch: Batch) -> pa.RecordBatch:
    present = dict(zip(piece.column_names, piece.columns, strict=True))
    empty = pa.nulls(len(piece))
    types = zip(batch.columns, batch.types, strict=True)
    columns = {name: present.get(name, empty).cast(ARROW_TYPES[kind]) for name, kind in types}
    return noted(pa.record_batch(columns), dict(batch.notations))


def read_as_given(
    store: Store, batches: Sequence[Batch], numbers: Ints
) -> Iterator[tuple[Ints, pa.RecordBatch]]:
    """As `read_with_numbers`, but with the columns and types of the rows' own tables."""
    tables = tables_of(store, batches)
    edges = table_edges(store, batches)
    for own, piece in read_with_numbers(store, batches, numbers):
        owners, starts = np.unique(edges.searchsorted(own, "right") - 1, return_index=True)
        for owner, start, stop in zip(owners, starts, [*starts[1:], len(own)], strict=True):
            yield own[start:stop], _in_layout(piece[start:stop], tables[owner])


def copy_tables(
    store: Store, batches: Sequence[Batch], numbers: Ints, into: Store
) -> Iterator[tuple[Batch, Batch]]:
    """Yield each table that has some of these sorted experiences, and a draft with copies of them."""
    for batch, start in with_starts(batches):
        tables = tables_of(store, [batch])
        edges = numbers.searchsorted(start + table_edges(store, [batch]))
        for index in np.flatnonzero(np.diff(edges)).tolist():
            table = tables[index]
            rows = numbers[edges[index] : edges[index + 1]] - start
            pieces = (_in_layout(piece, table) for piece in read_numbered(store, [batch], rows))
            yield table, write_partial(into, table, pieces, source_rows(store, batch, rows))

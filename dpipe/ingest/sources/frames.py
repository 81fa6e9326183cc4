"""Tables from Python: pandas, Polars, Dask, NumPy, lists of dictionaries, and Arrow's tables and streams."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from types import FunctionType
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from dpipe.errors import InputError
from dpipe.ingest.arrow_types import declared_by_type
from dpipe.ingest.blocks import piece_rows
from dpipe.ingest.columns import each_distinct, plain, spelled
from dpipe.ingest.formats.table import Arrays, Note, Table, check_width
from dpipe.space.values import as_word, spell

WHERE = "The frame"
LARGEST_PIECE_BYTES = 64 << 20


def open_frame(frame: Any) -> Table:
    header = _header(frame)
    check_width(WHERE, len(header))

    def pieces(_: Note) -> Iterator[Arrays]:
        # Whole columns are converted, so that each has one type in every piece.
        columns = _columns(frame)
        # Long vectors would overflow the 2 GB that one array of text holds.
        rows_in_budget = LARGEST_PIECE_BYTES * len(frame) // (1 + sum(column.nbytes for column in columns))
        rows = max(1, min(piece_rows(len(header)), rows_in_budget))
        for start in range(0, len(frame), rows):
            yield [column[start : start + rows] for column in columns]

    return Table(header, pieces, lambda: len(frame), unreadable=_unreadable(frame))


def is_lazy(data: Any) -> bool:
    """Tell whether reading this table computes it, or uses it up."""
    kind = type(data)
    if any(hasattr(kind, name) for name in ("to_delayed", "collect_batches", "scanner")):
        return True
    return hasattr(kind, "__arrow_c_stream__") and not (
        isinstance(data, pa.Table | pa.RecordBatch) or _is_frame(data)
    )


def frame_of(records: Sequence[Any]) -> Any:
    """A key that a record lacks is empty there. Whole numbers stay whole beside it."""
    import pandas as pd

    return pd.DataFrame(list(map(dict, records)), dtype=object)


def save_lazy(data: Any, path: Path) -> None:
    """Save a lazy table as Parquet, one partition at a time, so that it can be read more than once."""
    parts = iter(_partitions(data))
    first = next(parts, None)
    if first is None:
        raise InputError(f"{WHERE} has no rows. Give a table with a row for each experience.")
    table = _as_arrow(first)
    schema = table.schema
    with pyarrow.parquet.ParquetWriter(path, schema) as writer:
        writer.write(table)
        for part in parts:
            try:
                writer.write(_as_arrow(part).cast(schema))
            except (pa.ArrowException, ValueError) as error:
                raise InputError(
                    f"{WHERE}'s partitions differ in their columns or types ({error}). "
                    "Give each column one type, with astype."
                ) from error


def _partitions(data: Any) -> Any:
    kind = type(data)
    if hasattr(kind, "to_delayed"):
        whole_rows = data.rechunk({1: -1}) if hasattr(kind, "rechunk") and data.ndim == 2 else data
        return (part.compute() for part in whole_rows.partitions)
    if hasattr(kind, "collect_batches"):
        return data.collect_batches()
    return data.to_batches() if hasattr(kind, "scanner") else _streamed(data)


def _streamed(data: Any) -> Iterator[pa.Table | pa.RecordBatch]:
    try:
        stream = pa.RecordBatchReader.from_stream(data)
    except pa.ArrowInvalid:  # a stream of one column's values
        raise _no_table(data) from None
    yield next(stream, None) or stream.schema.empty_table()
    yield from stream


def _as_arrow(frame: Any) -> pa.Table:
    return pa.table(list(map(_for_parquet, _columns(frame))), names=list(map(spell, _header(frame))))


def _for_parquet(column: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """Convert a column to a plain type, but keep its time zone or the order of its categories."""
    if order := declared_by_type(column).order:
        cells = pa.array(each_distinct(plain(column), as_word, object), pa.string())
        words = pa.array(order)
        return pa.DictionaryArray.from_arrays(pc.index_in(cells, words), words, ordered=True)
    return column if pa.types.is_timestamp(column.type) else plain(column)


def _header(frame: Any) -> list[object]:
    if isinstance(frame, np.ndarray):
        if frame.ndim != (1 if frame.dtype.names else 2):
            raise InputError(f"An array must have rows and columns, but this one's shape is {frame.shape}.")
        return list(frame.dtype.names or range(frame.shape[1]))
    if isinstance(frame, pa.Table | pa.RecordBatch):
        return list(frame.column_names)
    if _is_frame(frame):
        return list(frame.columns)
    raise _no_table(frame)


def _is_frame(data: Any) -> bool:
    return hasattr(type(data), "columns") and any(
        hasattr(type(data), name) for name in ("iloc", "get_columns")
    )


def _no_table(data: Any) -> InputError:
    return InputError(
        "A table must be a path, a list of dictionaries, or a pandas, Polars, Arrow, DuckDB, Dask or NumPy "
        f"table, not {type(data).__name__}."
    )


def _columns(frame: Any) -> Arrays:
    if isinstance(frame, pa.Table | pa.RecordBatch):
        return list(frame.columns)
    return [_converted(column) for column in _own_columns(frame)]


def _own_columns(frame: Any) -> list[Any]:
    """Return the columns of a NumPy, pandas or Polars table, in that library's own types."""
    if isinstance(frame, np.ndarray):
        return [frame[name] for name in frame.dtype.names or ()] or list(frame.T)
    if hasattr(type(frame), "iloc"):
        return [series for _, series in frame.items()]
    return list(frame.get_columns())


def _converted(column: Any) -> pa.Array:
    if isinstance(column, pa.ChunkedArray):
        return column
    if hasattr(type(column), "sparse") and str(column.dtype).startswith("Sparse"):
        column = column.sparse.to_dense()
    try:
        if hasattr(type(column), "to_arrow"):
            return spelled(column) if _holds_objects(column) else column.to_arrow()
        array = pa.array(column, from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError, ValueError):
        return spelled(column)
    # Arrow gives every object the first one's type, so a time or a number could gain a zone or a unit.
    is_coerced = (
        pa.types.is_temporal(array.type) or pa.types.is_nested(array.type) or array.type == pa.binary()
    )
    return spelled(column) if is_coerced and _holds_objects(column) else array


def _holds_objects(column: Any) -> bool:
    return str(getattr(column, "dtype", "")).lower() == "object"


def _unreadable(frame: Any) -> dict[int, str]:
    """Describe, by position, the columns whose contents cannot be compared."""
    if isinstance(frame, pa.Table | pa.RecordBatch):
        return {}
    found = {}
    for place, column in enumerate(_own_columns(frame)):
        if str(getattr(column, "dtype", "")).startswith("complex"):
            found[place] = "complex numbers"
        elif _holds_objects(column):
            names = [kind.__name__ for kind in set(map(type, column)) if _is_unreadable(kind)]
            if names:
                found[place] = f"objects of the class {min(names)}"
    return found


def _is_unreadable(kind: Any) -> bool:
    prints_address = kind.__str__ is object.__str__ and kind.__repr__ is object.__repr__
    is_offset = any(base.__name__ in ("BaseOffset", "relativedelta") for base in kind.__mro__)
    return prints_address or is_offset or issubclass(kind, complex | FunctionType)

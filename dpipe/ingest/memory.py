"""Tables from Python: pandas, Polars, Arrow, Dask and NumPy. None of their libraries is imported for this."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from dpipe.errors import InputError
from dpipe.ingest.blocks import piece_rows
from dpipe.ingest.columns import plain
from dpipe.ingest.table import Arrays, Note, Table, check_width
from dpipe.space.values import spell

WHERE = "The frame"


def open_frame(frame: Any) -> Table:
    header = _header(frame)
    check_width(WHERE, len(header))

    def pieces(_: Note) -> Iterator[Arrays]:
        # Whole columns are converted, so that each has one type in every piece.
        columns, rows = _columns(frame), piece_rows(len(header))
        for start in range(0, len(frame), rows):
            yield [column[start : start + rows] for column in columns]

    return Table(header, pieces, lambda: len(frame))


def is_lazy(data: Any) -> bool:
    """Whether reading it computes it, or uses it up."""
    kind = type(data)
    return any(
        hasattr(kind, name) for name in ("to_delayed", "collect_batches", "scanner", "read_next_batch")
    )


def save_lazy(data: Any, path: Path) -> None:
    """As Parquet, a partition at a time, since a table is read more than once."""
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
    return data.to_batches() if hasattr(kind, "scanner") else data


def _as_arrow(frame: Any) -> pa.Table:
    return pa.table([plain(column) for column in _columns(frame)], names=list(map(spell, _header(frame))))


def _header(frame: Any) -> list[object]:
    if isinstance(frame, np.ndarray):
        if frame.ndim != (1 if frame.dtype.names else 2):
            raise InputError(f"An array must have rows and columns, but this one's shape is {frame.shape}.")
        return list(frame.dtype.names or range(frame.shape[1]))
    if isinstance(frame, pa.Table | pa.RecordBatch):
        return list(frame.column_names)
    if hasattr(type(frame), "columns") and any(hasattr(type(frame), name) for name in ("iloc", "to_arrow")):
        return list(frame.columns)
    raise InputError(
        "A table must be a path, or a pandas, Polars, Arrow, Dask or NumPy table, not "
        f"{type(frame).__name__}."
    )


def _columns(frame: Any) -> Arrays:
    if isinstance(frame, np.ndarray):
        return [_converted(frame[name]) for name in frame.dtype.names or ()] or list(map(_converted, frame.T))
    if hasattr(type(frame), "iloc"):
        return [_converted(series) for _, series in frame.items()]
    return list((frame if isinstance(frame, pa.Table | pa.RecordBatch) else frame.to_arrow()).columns)


def _converted(column: Any) -> pa.Array:
    try:
        return pa.array(column, from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError):
        return pa.array([spell(value) or None for value in column], pa.string())

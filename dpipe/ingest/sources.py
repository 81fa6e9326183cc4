"""Any source of rows, a file or a DataFrame, as a stream of Arrow tables with checked column names."""

import hashlib
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
import pyarrow as pa

from dpipe.errors import InputError
from dpipe.ingest.blocks import piece_rows, regroup, to_blocks
from dpipe.ingest.columns import plain
from dpipe.ingest.formats import FORMATS, Table, format_of
from dpipe.space.values import as_number, spell

if TYPE_CHECKING:
    import pandas

Source: TypeAlias = "str | os.PathLike[str] | pandas.DataFrame"

MOST_COLUMNS = 10_000


def source_name(source: Source) -> str:
    return Path(source).name if isinstance(source, str | os.PathLike) else "frame"


def source_columns(source: Source) -> list[str]:
    with _explained(source):
        return _column_names(source, _open(source).header)


def source_digest(source: Source) -> str:
    """SHA-256 of a file's bytes once unzipped, or of a frame's names, types and cells."""
    digest = hashlib.sha256()
    if isinstance(source, str | os.PathLike):
        with _explained(source), pa.input_stream(_existing(source)) as file:
            while data := file.read(1 << 20):
                digest.update(data)
        return digest.hexdigest()
    for piece in read_source(source):
        digest.update(repr([(field.name, str(field.type)) for field in piece.schema]).encode())
        for block in to_blocks(piece, len(piece)):
            for array in (block.text, block.lengths, block.floats):
                digest.update(array.tobytes())
    return digest.hexdigest()


def read_source(source: Source, *, skip_blank_rows: bool = False) -> Iterator[pa.RecordBatch]:
    """The rows in order, in pieces of bounded size. Columns are text, int64, bool, float32 or float64."""
    with _explained(source):
        table = _open(source)
        names = _column_names(source, table.header)
        pieces = (pa.record_batch([plain(c) for c in columns], names=names) for columns in table.pieces())
        for piece in regroup(pieces):
            yield _without_blank_rows(piece) if skip_blank_rows and table.pads_blank_rows else piece


def _without_blank_rows(piece: pa.RecordBatch) -> pa.RecordBatch:
    if not all(column.null_count for column in piece.columns):
        return piece
    return piece.filter(np.any([column.is_valid().to_numpy(False) for column in piece.columns], axis=0))


def _open(source: Source) -> Table:
    if not isinstance(source, str | os.PathLike):
        return _open_frame(source)
    path = _existing(source)
    if (open_table := format_of(path)) is None:
        raise InputError(
            f"{source} is not in a format that dpipe reads. Save it as CSV, TSV, Parquet or JSON Lines, "
            f"with a name that ends in {', '.join(FORMATS)} (and then .gz, if it is gzipped text)."
        )
    if not path.stat().st_size:
        raise InputError(f"{source} is empty. Give a table with a header and rows.")
    return open_table(path)


def _existing(source: str | os.PathLike[str]) -> Path:
    path = Path(source).expanduser()
    if path.is_dir():
        raise InputError(f"{source} is a folder. Name the files in it.")
    if not path.is_file():
        raise InputError(f"There is no file {source}. Check the path.")
    return path


def _open_frame(frame: "pandas.DataFrame") -> Table:
    import pandas

    if not isinstance(frame, pandas.DataFrame):
        raise InputError(f"A table must be a file's path or a pandas DataFrame, not {type(frame).__name__}.")

    def pieces() -> Iterator[Sequence[pa.Array]]:
        # Whole columns are converted, so that each has one type in every piece.
        columns = [_from_series(series) for _, series in frame.items()]
        rows = piece_rows(len(columns))
        for start in range(0, len(frame), rows):
            yield [column[start : start + rows] for column in columns]

    return Table(list(frame.columns), pieces)


def _from_series(series: "pandas.Series") -> pa.Array:
    try:
        return pa.array(series, from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError):
        return pa.array([spell(value) or None for value in series], pa.string())


def _column_names(source: Source, header: Sequence[object]) -> list[str]:
    where = source if isinstance(source, str | os.PathLike) else "The frame"
    typed = [spell(name) for name in header]
    if not typed:
        raise InputError(f"{where} is empty. Give a table with a header and rows.")
    if len(typed) > MOST_COLUMNS:
        raise InputError(f"{where} has {len(typed):,} columns. Keep at most {MOST_COLUMNS:,}.")
    if len(typed) > 2 and not any(typed[1:]):
        raise InputError(f"{where} starts with a title or a blank row. Make the header its first line.")
    names = [name or f"Unnamed: {index}" for index, name in enumerate(typed)]
    repeated = [name for name, count in Counter(names).items() if count > 1]
    if repeated and 2 * sum(as_number(name) is not None for name in names) > len(names):
        raise InputError(
            f"{where} starts with values, not a header. Add a first line that names the columns."
        )
    if repeated:
        raise InputError(f"{where} has more than one column called {repeated[0]!r}. Give each its own name.")
    return names


@contextmanager
def _explained(source: Source) -> Iterator[None]:
    where = source if isinstance(source, str | os.PathLike) else "The frame"
    try:
        yield
    except UnicodeError as error:
        raise InputError(f"{where} is not UTF-8 text ({error}). Save it again in UTF-8.") from error
    except (OSError, pa.ArrowException) as error:
        raise InputError(
            f"{where} cannot be read: {str(error).rstrip('.')}. Check that it is whole and readable, "
            "and that its name ends as its format does."
        ) from error

"""The file formats, and the readers of those whose columns have types."""

import glob
from collections.abc import Callable, Iterator
from functools import lru_cache
from pathlib import Path

import pyarrow.parquet

from dpipe.errors import InputError
from dpipe.ingest.blocks import PIECE_BYTES, piece_rows
from dpipe.ingest.delimited import open_delimited
from dpipe.ingest.estimate import count_lines
from dpipe.ingest.table import Arrays, Note, Request, Table
from dpipe.ingest.workbook import open_workbook

Format = Callable[[Path, Request], Table]


def open_parquet(path: Path, _: Request) -> Table:
    with pyarrow.parquet.ParquetFile(path) as file:
        # pandas saves a frame's unnamed index under such a name. It is no column of the user's.
        header = [name for name in file.schema_arrow.names if not name.startswith("__index_level_")]
        groups = [file.metadata.row_group(index) for index in range(file.num_row_groups)]
    row_bytes = max((group.total_byte_size // max(1, group.num_rows) for group in groups), default=0)
    rows = max(1, min(piece_rows(len(header)), PIECE_BYTES // (row_bytes + 1)))

    def pieces(_: Note) -> Iterator[Arrays]:
        # Buffered reads, because a row group may be the whole file.
        with pyarrow.parquet.ParquetFile(path, buffer_size=1 << 16, pre_buffer=False) as file:
            for piece in file.iter_batches(rows, use_threads=False):
                yield [piece.column(name) for name in header]

    return Table(header, pieces, lambda: sum(group.num_rows for group in groups))


def open_json_lines(path: Path, _: Request) -> Table:
    status = path.stat()
    return _scan_json_lines(path, (status.st_ino, status.st_size, status.st_ctime_ns))


@lru_cache(maxsize=64)
def _scan_json_lines(path: Path, state: tuple[int, ...]) -> Table:
    """The whole file settles the columns and their types, since a key may first appear on its last line."""
    import duckdb

    config: dict[str, str | bool | int | float | list[str]] = {
        "autoinstall_known_extensions": False,
        "autoload_known_extensions": False,
        "threads": 1,
        "temp_directory": "",
    }
    literal = glob.escape(str(path.resolve()))  # DuckDB takes every path for a pattern
    read = "from read_json($path, format='newline_delimited', records=true, hive_partitioning=false, {})"

    def unreadable(error: Exception) -> InputError:
        problem = str(error).split("\n")[0].split("Error: ", 1)[-1].rstrip(". ")
        return InputError(f"{path} cannot be read: {problem}. Put one JSON object on each line, in UTF-8.")

    detect = read.format("sample_size=-1, map_inference_threshold=-1, field_appearance_threshold=0")
    try:
        with duckdb.connect(config=config) as connection:
            found = connection.execute(f"describe {detect}", {"path": literal}).fetchall()
    except duckdb.Error as error:
        raise unreadable(error) from error
    # Dates, mixed columns and nested values stay text, as typed.
    types = {name: kind if kind in ("BIGINT", "DOUBLE", "BOOLEAN") else "VARCHAR" for name, kind, *_ in found}

    def pieces(_: Note) -> Iterator[Arrays]:
        try:
            with duckdb.connect(config=config) as connection:
                rows = connection.sql(read.format("columns=$types"), params={"path": literal, "types": types})
                for piece in rows.to_arrow_reader(min(2048, piece_rows(len(types)))):
                    yield piece.columns
        except duckdb.Error as error:
            raise unreadable(error) from error

    return Table(list(types), pieces, lambda: count_lines(path))


FORMATS: dict[str, Format] = {
    ".csv": open_delimited,
    ".tsv": open_delimited,
    ".txt": open_delimited,
    ".data": open_delimited,
    ".parquet": open_parquet,
    ".pq": open_parquet,
    ".jsonl": open_json_lines,
    ".ndjson": open_json_lines,
    **dict.fromkeys([".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"], open_workbook),
}


def format_of(path: Path) -> Format | None:
    return FORMATS.get(Path(path.name.removesuffix(".gz")).suffix.lower())

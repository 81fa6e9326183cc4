"""The file formats. Each gives a `Table`: its header at once, and its rows on demand."""

import csv
import glob
import io
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from dpipe.errors import InputError
from dpipe.ingest.blocks import PIECE_BYTES, piece_rows

SEPARATORS = ",;\t|"
# Arrow parses this much at a time, reads a few dozen such blocks ahead, and fits a row into two.
LONGEST_ROW_BYTES = 1 << 20


@dataclass(frozen=True)
class Table:
    header: Sequence[object]
    pieces: Callable[[], Iterator[Sequence[pa.Array]]]
    # Spreadsheets save a blank row as separators alone.
    pads_blank_rows: bool = False


def open_delimited(path: Path) -> Table:
    """Only the header chooses the separator, so that a ragged row cannot change how the others are read."""
    with io.TextIOWrapper(pa.input_stream(path), encoding="utf-8-sig", newline="") as file:
        top = file.read(LONGEST_ROW_BYTES).lstrip("\r\n")
    headers = {separator: _first_row(top, separator) for separator in SEPARATORS}
    tabbed = ".tsv" in path.name.lower() and len(headers["\t"]) > 1
    separator = "\t" if tabbed else max(SEPARATORS, key=lambda candidate: len(headers[candidate]))
    header = headers[separator]
    if not header and top:
        raise InputError(f"{path}: the header has a quote that is never closed. Close it, or remove it.")
    below = top.partition("\n")[2].lstrip("\r\n")
    if len(header) == 1 and any(len(_first_row(below, candidate)) > 1 for candidate in SEPARATORS):
        raise InputError(f"{path} starts with a title, {header[0][:60]!r}. Make the header its first line.")
    return Table(header, lambda: _read_delimited(path, separator, len(header)), pads_blank_rows=True)


def _first_row(text: str, separator: str) -> list[str]:
    try:
        return next(csv.reader(io.StringIO(text, newline=""), delimiter=separator), [])
    except csv.Error:
        return []


def _read_delimited(path: Path, separator: str, width: int) -> Iterator[Sequence[pa.Array]]:
    names = [str(index) for index in range(width)]
    rows, last_cell = 0, None
    try:
        with pyarrow.csv.open_csv(
            path,
            # With one thread, Arrow's errors have the number of the line.
            pyarrow.csv.ReadOptions(column_names=names, block_size=LONGEST_ROW_BYTES, use_threads=False),
            pyarrow.csv.ParseOptions(delimiter=separator, newlines_in_values=True),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()), null_values=[""], strings_can_be_null=True
            ),
        ) as reader:
            for piece in filter(len, reader):
                yield (piece if rows else piece[1:]).columns
                rows, last_cell = rows + len(piece), piece.column(width - 1)[-1].as_py()
    except pa.ArrowInvalid as error:
        raise _explain(path, str(error)) from error
    # Arrow lets an open quote in the last column swallow the rest of the file.
    if last_cell and "\n" in last_cell and not _ends_with_quote(path):
        raise InputError(f"{path}, row {rows - 1}: a quote is never closed. Close it, or remove it.")


def _ends_with_quote(path: Path) -> bool:
    end = b""
    with pa.input_stream(path) as file:
        while data := file.read(LONGEST_ROW_BYTES):
            end = data.rstrip() or end
    return end.endswith(b'"')


def _explain(path: Path, problem: str) -> InputError:
    if ragged := re.search(r"Row #(\d+): Expected (\d+) columns, got (\d+): (.{0,60})", problem):
        line, expected, found, text = ragged.groups()
        return InputError(
            f"{path}, line {line} has {found} cells where the header has {expected}: {text!r}. "
            "Give every row a cell for each column, quote cells that hold the separator, "
            "and remove any title above the header or note below the table."
        )
    if "straddl" in problem:
        return InputError(
            f"{path} has a row longer than {LONGEST_ROW_BYTES >> 20} MB. "
            "Look for a quote that is never closed, or remove the column of long text."
        )
    return InputError(f"{path} cannot be read: {problem}. Save it again as CSV in UTF-8.")


def open_parquet(path: Path) -> Table:
    with pyarrow.parquet.ParquetFile(path) as file:
        # pandas saves a frame's unnamed index under such a name. It is no column of the user's.
        header = [name for name in file.schema_arrow.names if not name.startswith("__index_level_")]
        groups = [file.metadata.row_group(index) for index in range(file.num_row_groups)]
    row_bytes = max((group.total_byte_size // max(1, group.num_rows) for group in groups), default=0)
    rows = max(1, min(piece_rows(len(header)), PIECE_BYTES // (row_bytes + 1)))

    def pieces() -> Iterator[Sequence[pa.Array]]:
        # Buffered reads, because a row group may be the whole file.
        with pyarrow.parquet.ParquetFile(path, buffer_size=1 << 16, pre_buffer=False) as file:
            for piece in file.iter_batches(rows, use_threads=False):
                yield [piece.column(name) for name in header]

    return Table(header, pieces)


def open_json_lines(path: Path) -> Table:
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

    def pieces() -> Iterator[Sequence[pa.Array]]:
        try:
            with duckdb.connect(config=config) as connection:
                rows = connection.sql(read.format("columns=$types"), params={"path": literal, "types": types})
                for piece in rows.to_arrow_reader(min(2048, piece_rows(len(types)))):
                    yield piece.columns
        except duckdb.Error as error:
            raise unreadable(error) from error

    return Table(list(types), pieces)


FORMATS: dict[str, Callable[[Path], Table]] = {
    ".csv": open_delimited,
    ".tsv": open_delimited,
    ".txt": open_delimited,
    ".parquet": open_parquet,
    ".pq": open_parquet,
    ".jsonl": open_json_lines,
    ".ndjson": open_json_lines,
}


def format_of(path: Path) -> Callable[[Path], Table] | None:
    return FORMATS.get(Path(path.name.removesuffix(".gz")).suffix.lower())

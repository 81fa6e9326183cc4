"""The file formats, and the reader of Parquet."""

import base64
from bisect import bisect_right
from collections.abc import Callable, Iterator
from itertools import accumulate
from pathlib import PurePosixPath

import pyarrow as pa
import pyarrow.parquet

from dpipe.ingest.blocks import PIECE_BYTES, piece_rows
from dpipe.ingest.formats.delimited import open_delimited
from dpipe.ingest.formats.json_lines import open_json_lines
from dpipe.ingest.formats.streams import open_file
from dpipe.ingest.formats.table import Arrays, Request, RowGroups, Table
from dpipe.ingest.formats.workbook import open_workbook
from dpipe.location import Location

Format = Callable[[Location, Request], Table]


def open_parquet(location: Location, _: Request) -> Table:
    with open_file(location) as raw:
        file = pyarrow.parquet.ParquetFile(raw)
        schema = file.schema_arrow
        lost = _lost_types(file)
        groups = [file.metadata.row_group(index) for index in range(file.num_row_groups)]
    if any(
        (field.metadata or {}).get(b"ARROW:extension:name", b"").startswith(b"pandas.") for field in schema
    ):
        _register_pandas_types()
    # pandas saves a frame's unnamed index under such a name. It is no column of the user's.
    places = [place for place, name in enumerate(schema.names) if not name.startswith("__index_level_")]
    header = [schema.names[place] for place in places]
    row_bytes = max((group.total_byte_size // max(1, group.num_rows) for group in groups), default=0)
    rows = max(1, min(piece_rows(len(header)), PIECE_BYTES // (row_bytes + 1)))

    starts = list(accumulate((group.num_rows for group in groups), initial=0))

    def pieces(wanted: range) -> Iterator[Arrays]:
        first = bisect_right(starts, wanted.start) - 1
        row = starts[first]
        # Buffered reads, because a row group may be the whole file.
        with open_file(location) as raw:
            file = pyarrow.parquet.ParquetFile(raw, buffer_size=1 << 16, pre_buffer=False)
            for whole in file.iter_batches(rows, range(first, len(starts) - 1), use_threads=False):
                if len(piece := whole[max(0, wanted.start - row) : wanted.stop - row]):
                    yield [
                        piece.column(at).cast(lost[at]) if at in lost else piece.column(at) for at in places
                    ]
                if (row := row + len(whole)) >= wanted.stop:
                    return

    return Table(
        header, lambda _: pieces(range(starts[-1])), lambda: starts[-1], row_groups=RowGroups(starts, pieces)
    )


def _lost_types(file: pyarrow.parquet.ParquetFile) -> dict[int, pa.DataType]:
    """Find the categories of durations or times, which Arrow would read without their unit or zone."""
    written = (file.metadata.metadata or {}).get(b"ARROW:schema")
    if written is None:
        return {}
    schema = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(written)))
    if schema.names != file.schema_arrow.names:
        return {}
    return {
        place: kind.value_type
        for place, kind in enumerate(schema.types)
        if pa.types.is_dictionary(kind) and pa.types.is_temporal(kind.value_type)
    }


def _register_pandas_types() -> None:
    """Arrow knows periods and intervals only once pandas has converted one."""
    import pandas as pd

    pa.array(pd.array([], "period[D]"))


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


def format_of(location: Location) -> Format | None:
    return FORMATS.get(PurePosixPath(location.name.removesuffix(".gz")).suffix.lower())

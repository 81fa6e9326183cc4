"""A table's size, judged from its first rows, so that a plan can be checked before any work."""

import os
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.compute
import pyarrow.parquet

from dpipe.ingest.columns import read_numbers
from dpipe.ingest.formats import format_of, open_parquet
from dpipe.ingest.sources import Source, read_source

SAMPLE_BYTES = 8 << 20


@dataclass(frozen=True)
class Estimate:
    rows: int
    row_bytes: int
    # How many distinct words the first rows have, for each column that is not all numbers.
    words: dict[str, int]


def estimate(source: Source) -> Estimate:
    first = next(read_source(source), None)
    if first is None:
        return Estimate(0, 0, {})
    words = {
        name: len(pyarrow.compute.unique(column))
        for name, column in zip(first.column_names, first.columns, strict=True)
        if read_numbers(column)[1].any()
    }
    return Estimate(_rows(source), first.nbytes // max(1, len(first)), words)


def _rows(source: Source) -> int:
    if not isinstance(source, str | os.PathLike):
        return len(source)
    path = Path(source).expanduser()
    if format_of(path) is open_parquet:
        return int(pyarrow.parquet.read_metadata(path).num_rows)
    with pa.OSFile(str(path)) as file:
        text = pa.input_stream(file, "gzip" if path.suffix == ".gz" else None)
        return int(text.read(SAMPLE_BYTES).count(b"\n") * file.size() / file.tell())

"""Estimating a text file's number of rows from its start, so that a plan can be checked before any work."""

from pathlib import Path

import pyarrow as pa

SAMPLE_BYTES = 8 << 20


def count_lines(path: Path) -> int:
    with pa.OSFile(str(path)) as file:
        stream = pa.input_stream(file, "gzip" if path.suffix == ".gz" else None)
        data = stream.read(SAMPLE_BYTES)
        return int(max(data.count(b"\n"), data.count(b"\r")) * file.size() / file.tell())

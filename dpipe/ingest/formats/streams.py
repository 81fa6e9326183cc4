"""A user's file as Arrow reads it."""

import pyarrow as pa

from dpipe.location import LocalLocation, Location

SAMPLE_BYTES = 8 << 20
GZIP_START = b"\x1f\x8b"


def open_file(location: Location) -> pa.NativeFile:
    if isinstance(location, LocalLocation):
        return pa.OSFile(location.address)
    return pa.PythonFile(location.open(), "r")


def open_text(location: Location) -> pa.NativeFile:
    return _unzipped(open_file(location), location)


def count_lines(location: Location) -> int:
    """Estimate a text file's number of rows from its start, so that a plan can be checked before any work."""
    with open_file(location) as file:
        stream = _unzipped(file, location)
        data = stream.read(SAMPLE_BYTES)
        return int(max(data.count(b"\n"), data.count(b"\r")) * location.stat().size / file.tell())


def _unzipped(file: pa.NativeFile, location: Location) -> pa.NativeFile:
    # A file that was uploaded with the content encoding gzip keeps its plain name.
    is_zipped = file.read(2) == GZIP_START or location.suffix == ".gz"
    file.seek(0)
    return pa.CompressedInputStream(file, "gzip") if is_zipped else file

"""Searching every decompressed byte of some files for values, in each form that they could take."""

import io
import struct
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numcodecs.zstd import decompress

from dpipe.ingest.columns import hash_words

ZSTD = b"\x28\xb5\x2f\xfd"


def forms_of(value):
    """Bytes are searched for as they are."""
    if isinstance(value, bytes):
        return [value]
    if isinstance(value, str):
        return [value.encode(), value.encode("utf-32-le"), hash_words(pa.array([value])).tobytes()]
    # Its first digits, however it is rounded for display.
    return [repr(value)[:8].encode(), struct.pack("<d", value), np.float32(value).tobytes()]


def files_in(*folders):
    """Hidden ones too."""
    paths = (path for folder in folders for path in Path(folder).rglob("*") if path.is_file())
    return {str(path): path.read_bytes() for path in paths}


def holders(files, values):
    """For each value that some of the files hold, their names."""
    texts = {name: _decompressed(data) for name, data in files.items()}
    found = {
        value: [name for name, text in texts.items() if any(form in text for form in forms)]
        for value, forms in ((value, forms_of(value)) for value in values)
    }
    return {value: names for value, names in found.items() if names}


def _decompressed(data):
    if data.startswith(ZSTD):
        return bytes(decompress(data[:-4]))
    if data.startswith(b"PAR1") and data.endswith(b"PAR1"):
        return data + repr(pq.read_table(io.BytesIO(data)).to_pydict()).encode()
    return data

"""Arrays that are written without Zarr have the very files that Zarr would write."""

import numpy as np
import pytest
import zarr
from zarr.codecs import Crc32cCodec, ZstdCodec

from dpipe_storage.arrays import create_group, write_array
from dpipe_storage.descriptions import NUMBER_TYPES, sealed
from dpipe_storage.store import Store


def assert_same_files(ours, theirs):
    (theirs / "zarr.json").write_bytes(sealed((theirs / "zarr.json").read_bytes()))
    files = [{path.name: path.read_bytes() for path in folder.iterdir()} for folder in (ours, theirs)]
    assert files[0] == files[1]


@pytest.mark.parametrize("dtype", sorted(NUMBER_TYPES))
@pytest.mark.parametrize(
    ("shape", "chunks", "compress"),
    [((5, 3), (5, 3), False), ((5, 3), (2, 3), False), ((5,), (5,), True), ((0, 3), (1, 3), False)],
)
def test_an_array_is_as_zarr_writes_it(tmp_path, dtype, shape, chunks, compress):
    values = np.arange(np.prod(shape)).reshape(shape[::-1]).astype(dtype).T
    names = ["row", "column"][: len(shape)]
    write_array(Store.at(tmp_path), "ours", values, names, chunk_rows=chunks[0], compress=compress)
    zarr.create_array(
        tmp_path / "theirs",
        data=np.ascontiguousarray(values),
        chunks=chunks,
        compressors=[ZstdCodec(level=1), Crc32cCodec()] if compress else [Crc32cCodec()],
        chunk_key_encoding={"name": "default", "separator": "."},
        dimension_names=names,
        config={"write_empty_chunks": True},
    )
    assert_same_files(tmp_path / "ours", tmp_path / "theirs")


def test_a_group_is_as_zarr_writes_it_and_is_written_once(tmp_path):
    create_group(Store.at(tmp_path), "ours", {"level": 2, "epsilon": 0.5})
    zarr.create_group(tmp_path / "theirs", attributes={"level": 2, "epsilon": 0.5})
    assert_same_files(tmp_path / "ours", tmp_path / "theirs")
    with pytest.raises(FileExistsError):
        create_group(Store.at(tmp_path), "ours")

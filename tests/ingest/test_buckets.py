"""Users' tables in a bucket, on the mock of S3."""

import gzip
import io
import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest

import dpipe
from dpipe.ingest.sources.gather import gather
from dpipe.location import Location
from dpipe.synthetic import write_demo_tables
from dpipe_storage.backends import retries
from tests.s3 import mock_s3

FRAME = pd.DataFrame({"size": [1, 2, 3], "action": ["a", "b", "a"]})
LAKE = [
    "lake/day=1/part-0.csv",
    "lake/day=1/part-1.csv",
    "lake/day=1/.hidden.csv",
    "lake/day=10/deep/part-0.csv",
    "lake/day=2/part-0.csv",
    "lake/_temporary/part-0.csv",
    "lake/top.csv",
    "lake-2/other.csv",
]


@pytest.fixture(scope="module")
def bucket(tmp_path_factory):
    with mock_s3(tmp_path_factory.mktemp("cache")) as server:
        yield server


@pytest.fixture
def server(bucket, monkeypatch):
    monkeypatch.setattr(retries, "LONGEST_WAIT_SECONDS", 0.001)
    bucket.objects.clear()
    bucket.sent_bytes = 0
    bucket.interfere = lambda method, key: None
    return bucket


def read(source):
    return pa.Table.from_batches(source.pieces())


def large_table(server, name):
    frame = pd.DataFrame(np.random.default_rng(len(name)).random((100_000, 4)), columns=list("abcd"))
    table = pa.table(frame)
    if name.endswith(".csv"):
        pyarrow.csv.write_csv(table, file := io.BytesIO())
    else:
        pyarrow.parquet.write_table(table, file := io.BytesIO(), row_group_size=25_000)
    server.put(name, file.getvalue())
    return len(file.getvalue())


@pytest.mark.parametrize("name", ["t.csv", "t.csv.gz", "t.parquet", "t.jsonl", "t.xlsx", "a b+c%20é#@.csv"])
def test_a_table_in_a_bucket_is_the_same_as_on_disk(server, tmp_path, name):
    path = tmp_path / name
    if name.endswith(".jsonl"):
        FRAME.to_json(path, orient="records", lines=True)
    else:
        {".parquet": FRAME.to_parquet, ".xlsx": FRAME.to_excel}.get(path.suffix, FRAME.to_csv)(
            path, index=False
        )
    server.put(f"in/{name}", path.read_bytes())
    (local,), (remote,) = gather(path), gather(f"s3://bucket/in/{name}")
    assert remote.columns == ["size", "action"]
    remote = pickle.loads(pickle.dumps(remote))
    assert (remote.name, remote.digest(), read(remote)) == (local.name, local.digest(), read(local))
    assert remote.estimate_rows() == local.estimate_rows()


def test_text_that_was_zipped_on_upload_is_read(server):
    server.put("t.csv", gzip.compress(b"size,action\n1,a\n"))
    assert read(gather("s3://bucket/t.csv")[0]).to_pylist() == [{"size": "1", "action": "a"}]


@pytest.mark.parametrize(
    "pattern",
    [
        "lake",
        "lake/",
        "lake/*.csv",
        "lake/*/*.csv",
        "lake/**/part-0.csv",
        "lake/day=?",
        "lake/day=1*",
        "l*/*",
        "**",
    ],
)
def test_folders_and_patterns_give_the_tables_that_they_give_on_disk(server, tmp_path, pattern):
    for key in LAKE:
        server.put(key, data := f"size,action\n{len(key)},a\n".encode())
        server.put(f"{key.rpartition('/')[0]}/", b"")
        Location.at(tmp_path / key).write_bytes(data)
    local, remote = gather(f"{tmp_path}/{pattern}"), gather(f"s3://bucket/{pattern}")
    assert [(each.name, read(each)) for each in remote] == [(each.name, read(each)) for each in local]


def test_parquet_is_read_by_ranges(server):
    size = large_table(server, "large.parquet")
    (source,) = gather("s3://bucket/large.parquet")
    assert (source.columns, source.estimate_rows()) == (list("abcd"), 100_000)
    assert server.sent_bytes < size / 8
    with source.data.open() as file:
        assert len(pyarrow.parquet.ParquetFile(file).read_row_group(1)) == 25_000
    assert server.sent_bytes < size / 2


@pytest.mark.parametrize("name", ["once.parquet", "once.csv"])
def test_every_pass_together_fetches_each_byte_once(server, name):
    size = large_table(server, name)
    (source,) = gather(f"s3://bucket/{name}")
    source.estimate_rows()
    assert len(read(source)) == 100_000
    source.digest()
    assert server.sent_bytes == size


def test_a_table_that_is_replaced_is_never_read_as_a_mixture_or_from_the_cache(server):
    server.put("t.csv", b"size,action\n1,old\n")
    (stale,) = gather("s3://bucket/t.csv")
    server.put("t.csv", b"size,action\n1,new\n")
    with pytest.raises(dpipe.StoreError, match="changed while it was read"):
        read(stale)
    assert read(gather("s3://bucket/t.csv")[0])["action"].to_pylist() == ["new"]
    server.put("t.csv", b"size,action\n1,end\n")
    assert read(gather("s3://bucket/t.csv")[0])["action"].to_pylist() == ["end"]


def test_a_torn_block_in_the_cache_is_fetched_again(server, tmp_path, monkeypatch):
    monkeypatch.setenv("DPIPE_CACHE", str(tmp_path))
    server.put("file", b"whole")
    assert Location.at("s3://bucket/file").read_bytes() == b"whole"
    (copy,) = (tmp_path / "objects").iterdir()
    copy.write_bytes(bytes(9))
    assert Location.at("s3://bucket/file").read_bytes() == b"whole"


@pytest.mark.parametrize("name", ["refused.parquet", "refused.csv"])
def test_a_failure_of_the_bucket_is_not_blamed_on_the_table(server, name):
    large_table(server, name)
    (source,) = gather(f"s3://bucket/{name}")
    assert source.columns
    server.interfere = lambda method, key: 403
    with pytest.raises(dpipe.StoreError, match="refuses the credentials"):
        read(source)


def test_credentials_that_reach_only_the_named_folder_are_enough(server):
    server.put("team/lake/t.parquet", FRAME.to_parquet())
    server.interfere = lambda method, key: None if key.startswith("team/lake") else 403
    assert len(read(gather("s3://bucket/team/lake")[0])) == 3


def test_a_table_with_a_log_is_refused_in_a_bucket_too(server):
    server.put("lake/day=1/t.parquet", FRAME.to_parquet())
    server.put("lake/.hoodie/hoodie.properties", b"")
    with pytest.raises(dpipe.InputError, match="s3://bucket/lake is a Hudi table"):
        gather("s3://bucket/lake/day=1/t.parquet")


@pytest.mark.parametrize(
    "url", ["s3://key:hush@bucket/t.csv", "az://box/t.csv?sv=1&sig=hush", "https://hush.invalid/t.csv"]
)
def test_a_url_with_a_secret_is_refused_without_repeating_it(server, url):
    with pytest.raises(dpipe.InputError, match="Credentials go in the environment") as error:
        gather(url)
    assert "hush" not in str(error.value)


def test_the_demos_tables_can_go_to_a_bucket(server):
    tables = write_demo_tables(Location.at("s3://bucket/demo"), rows=(20, 5))
    assert [len(read(*gather(each))) for each in (tables.base, tables.held_out)] == [20, 5]
    assert b"[ordered]" in Location.at(tables.schema).read_bytes()

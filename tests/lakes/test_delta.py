"""Delta tables, against the rows that the deltalake package itself reads from them."""

import json
import struct
import sys
import zlib

import pandas as pd
import pytest
from deltalake import DeltaTable, Field, Schema, convert_to_deltalake, write_deltalake

import dpipe
from dpipe.ingest.sources.gather import gather
from tests.lakes.rows import changes, corrected, rows
from tests.s3 import mock_s3

pytestmark = pytest.mark.slow

PAST = pd.concat([rows(30, day).assign(day=f"2024-01-0{day}") for day in (1, 2)], ignore_index=True)


@pytest.fixture
def table(tmp_path):
    return tmp_path / "table"


def live(table):
    return DeltaTable(table).to_pandas(engine="datafusion")


def commit(table, *actions):
    """Log what Spark would, and the deltalake package cannot."""
    entry = table / "_delta_log" / f"{DeltaTable(table).version() + 1:020}.json"
    entry.write_text("\n".join(map(json.dumps, actions)))


def logged(table, kind):
    lines = (table / "_delta_log" / f"{0:020}.json").read_text().splitlines()
    return next(action[kind] for action in map(json.loads, lines) if kind in action)


@pytest.mark.parametrize(("id", "partition_by"), [("key", "day"), (None, None)])
def test_an_add_takes_what_has_changed(table, begin, holds, id, partition_by):
    write_deltalake(table, PAST, partition_by=partition_by)
    DeltaTable(table).delete("key = '1-0'")
    store = begin(table, id=id)

    def added():
        done = dpipe.add(store, table)
        assert holds(store, live(table))
        return changes(done)

    assert added() == (0, 0, 0)
    write_deltalake(table, rows(8, 3).assign(day="2024-01-02"), mode="append")
    assert added() == (8, 0, 0)
    before = DeltaTable(table).version()
    DeltaTable(table).update({"action": "'stop'"}, predicate="key in ('1-1', '3-1')")
    DeltaTable(table).delete("key in ('2-5', '2-6', '2-7')")
    assert added() == (0, 2, 3)
    write_deltalake(table, rows(2, 4).assign(day="2024-01-02"), mode="append")
    assert added() == (2, 0, 0)
    assert DeltaTable(table).optimize.compact()["numFilesRemoved"] > 1
    DeltaTable(table).create_checkpoint()
    assert added() == (0, 0, 0)
    DeltaTable(table).restore(before)
    assert added() == (3, 2, 2)
    DeltaTable(table).delete("day = '2024-01-01'")
    assert added() == (0, 0, 29)


def test_equal_rows_that_are_appended_are_new_but_an_export_is_not_doubled(table, begin, holds):
    write_deltalake(table, PAST)
    store = begin(live(table))
    assert changes(dpipe.add(store, table)) == (0, 0, 0)
    write_deltalake(table, PAST[:20], mode="append")
    assert changes(dpipe.add(store, table)) == (20, 0, 0)
    assert changes(dpipe.add(store, table, restore=True)) == (0, 0, 0)
    write_deltalake(table, corrected(PAST), mode="overwrite")
    dpipe.add(store, table)
    assert holds(store, corrected(PAST))


def test_a_new_column_and_odd_partitions(table, begin, holds):
    write_deltalake(table, PAST.assign(day=["a b/c=%41", None, "é"] * 20), partition_by="day")
    write_deltalake(table, rows(5, 3).assign(day="x", wind=2.5), mode="append", schema_mode="merge")
    assert holds(begin(table), live(table).drop(columns="wind"))


def delete_by_vector(table, deleted):
    """Delete three rows of the table's first file, and return that file's entry."""
    # A count of 32-bit bitmaps, the first one's key, and its one container with those rows.
    bitmap = struct.pack("<IQI", 1681511377, 1, 0) + struct.pack("<IIHHI3H", 12346, 1, 0, 2, 16, *deleted)
    data = b"\x01" + struct.pack(">I", len(bitmap)) + bitmap + struct.pack(">I", zlib.crc32(bitmap))
    (table / "deletion_vector_00000000-0000-0000-0000-000000000000.bin").write_bytes(data)
    vector = {"storageType": "u", "pathOrInlineDv": "0" * 20, "offset": 1, "sizeInBytes": len(bitmap)}
    features = {"readerFeatures": ["deletionVectors", "columnMapping"]}
    features["writerFeatures"] = features["readerFeatures"]
    file = logged(table, "add")
    commit(
        table,
        {"protocol": {"minReaderVersion": 3, "minWriterVersion": 7, **features}},
        {"remove": {"path": file["path"], "dataChange": True}},
        {"add": file | {"deletionVector": vector | {"cardinality": 3}}},
    )
    return file


def test_a_deletion_vector_spares_a_file_of_the_same_name(table, begin, holds):
    days = {"1": rows(30, 1), "2": rows(30, 2)}
    for day, frame in days.items():
        (table / f"day={day}").mkdir(parents=True)
        frame.to_parquet(table / f"day={day}/part-0.parquet")
    convert_to_deltalake(table, partition_by=Schema([Field("day", "integer")]), partition_strategy="hive")
    store = begin(table, id="key")
    day = delete_by_vector(table, [0, 7, 20])["partitionValues"]["day"]
    days[day] = days[day].drop(index=[0, 7, 20])
    assert changes(dpipe.add(store, table)) == (0, 0, 3)
    assert holds(store, *days.values())


def test_a_deletion_vector_in_an_odd_partition(table, begin):
    write_deltalake(table, PAST.assign(day="a b/c=%41 é"), partition_by="day")
    store = begin(table, id="key")
    delete_by_vector(table, [0, 7, 20])
    assert changes(dpipe.add(store, table)) == (0, 0, 3)


def test_deletion_vectors_and_mapped_columns(table, begin, holds):
    write_deltalake(table, PAST)
    store = begin(table)
    deleted = [0, 7, 40]
    file = delete_by_vector(table, deleted)
    metadata = logged(table, "metaData")
    assert changes(dpipe.add(store, table)) == (0, 0, 3)
    assert holds(store, kept := pd.read_parquet(table / file["path"]).drop(index=deleted))

    schema = json.loads(metadata["schemaString"])
    for number, field in enumerate(schema["fields"], 1):
        field["metadata"] = {
            "delta.columnMapping.id": number,
            "delta.columnMapping.physicalName": field["name"],
        }
    schema["fields"][0]["name"] = "pace"
    del schema["fields"][1]
    mapping = {"delta.columnMapping.mode": "name", "delta.columnMapping.maxColumnId": "5"}
    commit(table, {"metaData": metadata | {"schemaString": json.dumps(schema), "configuration": mapping}})
    assert list(next(gather(table)[0].pieces()).to_pydict().items())[:2] == [
        ("pace", list(kept["speed"])),
        ("key", list(kept["key"])),
    ]


def test_a_table_in_a_bucket(tmp_path, table, begin, holds):
    def upload():
        for file in filter(lambda path: path.is_file(), table.rglob("*")):
            server.put(f"table/{file.relative_to(table)}", file.read_bytes())

    write_deltalake(table, PAST, partition_by="day")
    with mock_s3(tmp_path) as server:
        upload()
        store = begin("s3://bucket/table")
        DeltaTable(table).delete("key = '1-0'")
        upload()
        assert changes(dpipe.add(store, "s3://bucket/table/")) == (0, 0, 1)
    assert holds(store, live(table))


def test_what_cannot_be_read_rightly_is_refused(table, begin, monkeypatch):
    write_deltalake(table, PAST, partition_by="day")
    with pytest.raises(dpipe.InputError, match="Name that folder itself"):
        begin(table / "day=2024-01-01")
    next(table.glob("day=*/*.parquet")).unlink()
    with pytest.raises(dpipe.InputError, match="lacks its file"):
        begin(table)
    commit(table, {"add": logged(table, "add") | {"path": f"file://{table.parent}/other.parquet"}})
    with pytest.raises(dpipe.InputError, match="outside its folder"):
        begin(table)
    (table / "_delta_log" / f"{1:020}.json").write_text("{")
    with pytest.raises(dpipe.InputError, match="cannot be read"):
        begin(table)
    monkeypatch.setitem(sys.modules, "deltalake", None)
    with pytest.raises(dpipe.InputError, match=r"dpipe\[delta\]"):
        begin(table)

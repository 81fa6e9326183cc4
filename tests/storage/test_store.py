import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, make_dataclass
from typing import Annotated

import numpy as np
import pytest

from dpipe.ingest.schema.roles import roles_of
from dpipe.stages.options import kept_settings
from dpipe_storage.arrays import read_array, write_array
from dpipe_storage.events import Add, Configure, Publish
from dpipe_storage.log import append, read_state
from dpipe_storage.mapped import Lists, Rows, map_chunk
from dpipe_storage.outputs import output_of
from dpipe_storage.records import FORMAT_3, Since
from dpipe_storage.store import Store, StoreError

BATCH = {"folder": "a", "name": "a", "digest": "", "rows": 1, "columns": ["x"], "types": ["int"]}
BATCH["block_rows"] = 1


@pytest.fixture
def store(tmp_path):
    return Store.create(tmp_path / "store")


def test_rows_read_as_the_array_that_was_written(store):
    values = np.random.default_rng(0).random((10_000, 5), np.float32)
    values[4096:8192] = 0
    write_array(store, "a", values, ["row", "column"], chunk_rows=4096)
    rows, ids = Rows.of_array(store, "a"), np.random.default_rng(1).integers(10_000, size=300)
    np.testing.assert_array_equal(rows.take(ids), values[ids])
    for start, stop in [(0, 10_000), (4096, 8192), (4000, 4100), (7, 7)]:
        np.testing.assert_array_equal(rows.between(start, stop), values[start:stop])


def test_lists_keep_the_order_asked_for_across_shards(store):
    for name, starts, values in [("s0", [0, 2, 2], [1, 2]), ("s1", [0, 1, 4], [3, 4, 5, 6])]:
        write_array(store, f"{name}/starts", np.array(starts), ["edge"])
        write_array(store, f"{name}/values", np.array(values), ["value"])
    lists = Lists(*(Rows.of_shards(store, ["s0", "s1"], name, [0, 2, 4]) for name in ("starts", "values")))
    lengths, values = lists.take(np.array([3, 0, 1, 2, 0]))
    assert (lengths.tolist(), values.tolist()) == ([3, 2, 0, 1, 2], [4, 5, 6, 1, 2, 3, 1, 2])


@pytest.mark.parametrize("read", [map_chunk, read_array])
@pytest.mark.parametrize("damage", ["delete", "flip", "truncate"])
def test_a_damaged_chunk_is_an_error_that_names_it(store, read, damage):
    write_array(store, "fragile", np.arange(50_000), ["row"])
    chunk = store.path("fragile/c.0")
    data = bytearray(chunk.read_bytes())
    data[1234] ^= 1
    chunk.unlink()
    if damage != "delete":
        chunk.write_bytes(data if damage == "flip" else data[:1000])
    with pytest.raises(StoreError, match="fragile"):
        read(store, "fragile")


def test_racing_writers_each_get_one_entry(store):
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(lambda i: append(store, lambda _: Publish(f"v{i}", 0, {})), range(24)))
    assert sorted(version.published.record for version in read_state(store).versions) == sorted(
        f"v{i}" for i in range(24)
    )
    store.path("log/00000005.json").unlink()
    store.path("log-copy/00000005.json").unlink()
    with pytest.raises(StoreError, match="00000005"):
        read_state(store)


def test_an_output_is_built_once_and_a_failed_one_leaves_nothing(store):
    def fail(folder):
        write_array(store, f"{folder}/half", np.arange(3), ["row"])
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        output_of(store, "stage", [1], str, fail)
    assert not list(store.path("stages").iterdir())
    folder = output_of(store, "stage", [1], str, str)
    assert output_of(store, "stage", [1], str, fail) == folder != output_of(store, "stage", [2], str, str)


def test_a_newer_format_is_refused(tmp_path):
    (tmp_path / "dpipe.json").write_text('{"format": 999}')
    with pytest.raises(StoreError, match="Upgrade dpipe"):
        Store.open(tmp_path)


def test_a_record_that_is_altered_or_newer_is_refused(store):
    store.write("record.json", {"high": 10})
    text = store.path("record.json").read_text()
    for old, new, message in [
        ('"high": 10', '"high": 11', "checksum"),
        ('"format": 2', '"format": 99', "Upgrade"),
    ]:
        store.path("record.json").write_text(text.replace(old, new))
        with pytest.raises(StoreError, match=message):
            store.read("record.json", dict)


@pytest.mark.parametrize(
    ("event", "named"),
    [
        ({"type": "compact"}, "'compact'"),
        ({"type": "serve", "version": 1, "replaces": None, "share": 0.1}, "'share'"),
        ({"type": "withdraw", "withdrawn": {"folder": "a", "count": 1, "until": 9}}, "'until'"),
        ({"type": "add", "roles": {}, "batches": [BATCH | {"types": ["tensor"]}]}, "'tensor'"),
        ({"type": "add", "roles": {}, "batches": [BATCH | {"notations": [["x", {"era": 1}]]}]}, "'era'"),
    ],
)
def test_an_unknown_kind_or_field_is_refused_by_name(store, event, named):
    store.write("log/00000001.json", {"time": "2030-01-01T00:00:00Z", "event": event})
    with pytest.raises(StoreError, match=f"00000001.json is too new.*{named}.*Upgrade dpipe"):
        read_state(store)


@pytest.mark.parametrize(
    ("settings", "named"), [({"patience": 3}, "'patience'"), ({"kernel": "cauchy"}, "'cauchy'")]
)
def test_an_unknown_option_is_refused_by_name(store, settings, named):
    state = append(store, lambda _: Configure(settings))
    with pytest.raises(StoreError, match=f"too new.*{named}"):
        kept_settings(store, state)


@pytest.mark.parametrize(
    ("roles", "named"), [({"secret": ["x"]}, "'secret'"), ({"kinds": {"x": "tensor"}}, "'tensor'")]
)
def test_an_unknown_role_of_a_column_is_refused_by_name(store, roles, named):
    state = append(store, lambda _: Add((), roles))
    with pytest.raises(StoreError, match=f"too new.*{named}"):
        roles_of(state)


def test_a_first_writer_that_fails_does_not_harm_another(tmp_path):
    with Store.creating(tmp_path / "new") as store:
        with pytest.raises(KeyboardInterrupt), Store.creating(tmp_path / "new"):
            raise KeyboardInterrupt
        write_array(store, "batches/batch-1/a", np.arange(3), ["row"])
    assert Store.open(tmp_path / "new").has("batches/batch-1/a")


@dataclass(frozen=True)
class Grown:
    old: int = 0
    new: Annotated[tuple[int, ...], FORMAT_3] = ()


@pytest.mark.parametrize(
    ("record", "format", "written"), [(Grown(), 2, {"old": 0}), (Grown(new=(1,)), 3, {"old": 0, "new": [1]})]
)
def test_a_record_has_the_lowest_format_that_can_read_it(store, record, format, written):
    output_of(store, "stage", [], list[Grown], lambda _: [record])
    (path,) = store.path("stages").glob("*.json")
    sealed = json.loads(path.read_text())
    assert (sealed["format"], sealed["record"]["result"]) == (format, [written])
    assert output_of(store, "stage", [], list[Grown], None) == [record]
    path.write_text(json.dumps(sealed | {"format": format ^ 1}))
    with pytest.raises(StoreError, match="checksum"):
        store.read(f"stages/{path.name}", dict)


def test_a_record_of_a_later_format_is_refused_by_the_name_of_its_new_field(store):
    later = make_dataclass("Later", [("old", int), ("newer", Annotated[int, Since(4)], 0)])
    store.write("record.json", later(1, 2))
    with pytest.raises(StoreError, match=r"too new.*'newer'"):
        store.read("record.json", Grown)

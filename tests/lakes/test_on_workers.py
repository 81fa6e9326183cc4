"""Reading tables by file and row group, on workers or in one process."""

import os
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import dpipe
from dpipe.cluster.clients import connect
from dpipe.cluster.connection import IN_PROCESS
from dpipe.ingest.changes.disjoint import find_disjoint
from dpipe.ingest.profiles.profile import Profile
from dpipe.ingest.sources.gather import gather
from dpipe.ingest.tasks import in_turn
from dpipe.ingest.write import write_batch
from dpipe.living.verify import verify
from dpipe_storage.experiences.rows import Experiences
from dpipe_storage.log import read_state
from dpipe_storage.store import Store
from tests.lakes.rows import append, corrected, rewrite, rows
from tests.living import QUICK, stored


@pytest.fixture
def small_parts(monkeypatch):
    monkeypatch.setattr("dpipe.ingest.sources.source.RANGE_CELLS", 1)
    monkeypatch.setattr("dpipe.ingest.sources.source.LEAST_RANGE_ROWS", 4096)


def test_a_file_is_the_same_by_row_groups_as_whole(tmp_path, small_parts):
    count = 13_000
    frame = pd.DataFrame(
        {
            "x": np.arange(count) / 4,
            "restarts": np.arange(count) % 8192,
            # Only the last part shows which is the day, and that a word is among the numbers.
            "at": ["01/02/2024"] * (count - 1) + ["25/02/2024"],
            "size": ["1"] * (count - 1) + ["many"],
            "network": [f"{row % 5 + 2}G" for row in range(count)],
        }
    )
    store = Store.create(tmp_path / "store")
    batches = []
    for group_rows, parts in [(1500, 3), (count, 1)]:
        frame.to_parquet(tmp_path / "t.parquet", row_group_size=group_rows)
        (source,) = gather(tmp_path / "t.parquet")
        assert len(source.ranges()) == parts
        batches.append(write_batch(store, source))
    parted, whole = batches
    assert replace(parted, folder=whole.folder, digest=whole.digest) == whole
    assert dict(parted.notations)["at"].dates == "day-first"
    assert Experiences(store, [parted]).take(np.arange(count)) == frame.to_dict("records")
    profiles = [store.read(f"{batch.folder}/profiles.json", list[Profile]) for batch in batches]
    assert profiles[0] == profiles[1]
    assert profiles[0][3].text["other"].row == count


@pytest.mark.parametrize("task_hashes", [25, 100])
@pytest.mark.parametrize(("id", "expected"), [(None, [0, 2, 4, 5]), ("key", [0])])
def test_only_tables_that_share_nothing_with_earlier_ones_skip_the_comparison(
    tmp_path, monkeypatch, id, expected, task_hashes
):
    monkeypatch.setattr("dpipe.ingest.changes.disjoint.TASK_HASHES", task_hashes)
    monkeypatch.setattr("dpipe.ingest.blocks.EXTENT_ROWS", 8)
    old = rows(30).assign(key=[f"{row:03}" for row in range(30)])
    frames = [
        rows(20, 1),
        pd.concat([rows(20, 2), old[-1:]]),
        pd.concat([rows(20, 3), rows(20, 3)[:1]]),
        pd.concat([rows(20, 4), rows(20, 1)[7:8]]),
        pd.concat([rows(5, 5), rows(1, 6).assign(key="17")]),
        pd.concat([rows(5, 7), rows(1, 8).assign(key=None)]),
    ]
    store = Store.create(tmp_path)
    first, *tables = (write_batch(store, gather(frame)[0]) for frame in [old, *frames])
    found = find_disjoint(store, [first], tables, id, first.columns, ["speed", "load"], in_turn)
    assert found == {tables[place].folder for place in expected}


def contents(store):
    batches = read_state(Store.open(store)).contents.batches
    experiences = Experiences(Store.open(store), batches)
    names, numbers = experiences.source(np.arange(len(experiences)))
    return stored(store).to_dict("list"), names, numbers.tolist()


def die_once_while_writing(folder):
    """Runs on each worker. The first to write a block of each kind of task dies with it half done."""
    from dpipe.ingest import write

    def dying(function, name, *arguments):
        try:
            Path(folder, name).touch(exist_ok=False)
        except FileExistsError:
            return function(*arguments)
        function(*arguments)
        os._exit(1)

    write.BatchWriter.finish = lambda self, finish=write.BatchWriter.finish: dying(finish, "blocks", self)
    write.write_profiles = partial(dying, write.write_profiles, "profiles")


def forbid_rows(monkeypatch):
    def refuse(*_, **__):
        raise AssertionError("The driver has read rows.")

    for name in ("sources.source.Source._made_plain", "sources.source.open_file", "blocks._from_blocks"):
        monkeypatch.setattr(f"dpipe.ingest.{name}", refuse)


@pytest.mark.slow
def test_workers_store_and_decide_as_one_process_does_though_they_die(tmp_path, monkeypatch, small_parts):
    lake = tmp_path / "lake"
    for day in range(3):
        append(lake / f"day={day}", rows(200, day), 2)
    rows(100, 3).to_csv(lake / "day=2/late.csv", index=False)
    rows(8500, 4).assign(speed=lambda frame: frame.speed.round(1), load=0.5).to_parquet(
        lake / "day=0/large.parquet", row_group_size=1000
    )
    alone, shared = tmp_path / "alone", tmp_path / "shared"
    asked = rows(50, 9).assign(day=1)
    expected = dpipe.fit(alone, lake, "action", id="key", client=IN_PROCESS, **QUICK).decide_many(asked)

    with connect(workers=2) as client:
        client.run(die_once_while_writing, tmp_path)
        with monkeypatch.context() as patch:
            forbid_rows(patch)
            base = dpipe.fit(shared, lake, "action", id="key", client=client, **QUICK)
        assert (tmp_path / "blocks").exists()
        pd.testing.assert_frame_equal(
            *(each.drop(columns="state") for each in (base.decide_many(asked), expected))
        )

        rewrite(lake / "day=1", corrected(rows(200, 1), 50)[:190], 3)
        append(lake / "day=3", rows(100, 5))
        done = dpipe.add(alone, lake)
        with monkeypatch.context() as patch:
            forbid_rows(patch)
            assert dpipe.add(shared, lake, client=client) == done

        append(tmp_path / "sheets", corrected(rows(200, 2), 50)[["key", "action"]], 2)
        updated = dpipe.add(alone, tmp_path / "sheets", update=True)
        with monkeypatch.context() as patch:
            forbid_rows(patch)
            assert dpipe.add(shared, tmp_path / "sheets", update=True, client=client) == updated
    assert updated["replaced"] == 4
    assert (done["added"], done["replaced"], done["removed"]) == (100, 4, 10)
    assert contents(shared) == contents(alone)
    assert verify(str(shared))["sound"]
    assert not list(shared.glob("batches/*.pending"))


@pytest.mark.slow
@pytest.mark.skipif(not Path("/proc/self/cwd").exists(), reason="needs a path that differs between processes")
def test_the_driver_reads_frames_and_files_that_workers_lack(tmp_path, begin, client, holds, monkeypatch):
    store = begin(rows(20))
    mine, theirs = tmp_path / "driver", tmp_path / "worker"
    (file,) = append(mine, rows(30, 1))
    append(theirs, rows(40, 2))[0].rename(theirs / file.name)
    rows(10, 3).to_csv(mine / "only.csv", index=False)
    monkeypatch.chdir(mine)
    home = client.run(os.getcwd)
    client.run(os.chdir, theirs)
    try:
        paths = [f"/proc/self/cwd/{name}" for name in (file.name, "only.csv")]
        dpipe.add(store, [*paths, rows(5, 4)], client=client)
    finally:
        client.run(os.chdir, next(iter(home.values())))
    assert holds(store, rows(20), rows(30, 1), rows(10, 3), rows(5, 4))


@pytest.mark.slow
def test_a_bad_file_among_many_leaves_nothing_behind(tmp_path, begin, client):
    store = begin(rows(20))
    before = set(store.rglob("*"))
    append(tmp_path / "new", rows(300, 1), 6)
    (tmp_path / "new/part-3.csv").write_text(
        "speed,load,key,action\n" + "1,2,a,go\n" * 99 + "1,2,b,go,go,go\n1,2,c,go\n"
    )
    with pytest.raises(dpipe.InputError, match=r"part-3\.csv"):
        dpipe.add(store, tmp_path / "new", client=client)
    assert set(store.rglob("*")) == before

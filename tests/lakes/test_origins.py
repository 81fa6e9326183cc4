"""Lakes that have moved, lag behind, or only look alike."""

import shutil

import pytest
from deltalake import write_deltalake

import dpipe
from tests.lakes.rows import append, changes, corrected, rewrite, rows

pytestmark = pytest.mark.slow

FIRST = rows(60, 1)
SECOND = rows(60, 2)


@pytest.mark.parametrize("id", ["key", None])
def test_a_copy_of_the_lake_is_followed_and_one_that_lags_is_refused(tmp_path, begin, holds, id):
    append(tmp_path / "lake/day=1", FIRST)
    append(tmp_path / "lake/day=2", SECOND)
    store = begin(tmp_path / "lake", id=id)
    copy = shutil.copytree(tmp_path / "lake", tmp_path / "copy")
    assert changes(dpipe.add(store, copy / "day=1")) == (0, 0, 0)
    rewrite(copy / "day=2", corrected(SECOND)[:55])
    assert changes(dpipe.add(store, copy / "day=2")) == (0, 6, 5)
    with pytest.raises(dpipe.InputError, match="older copy"):
        dpipe.add(store, tmp_path / "lake")
    assert holds(store, FIRST, corrected(SECOND)[:55])
    dpipe.add(store, tmp_path / "lake", restore=True)
    assert holds(store, FIRST, SECOND)


def test_a_moved_lake_that_cannot_be_known_yet_is_named(tmp_path, begin, holds, caplog):
    append(tmp_path / "lake/day=1", FIRST)
    append(tmp_path / "lake/day=2", SECOND)
    store = begin(tmp_path / "lake", id="key")
    moved = (tmp_path / "lake").rename(tmp_path / "moved")
    rewrite(moved / "day=2", corrected(SECOND)[:55])
    assert changes(dpipe.add(store, moved / "day=2")) == (0, 6, 0)
    assert "If the lake has moved, add all of it" in caplog.text
    assert changes(dpipe.add(store, moved)) == (0, 0, 5)
    assert holds(store, FIRST, corrected(SECOND)[:55])


def test_two_lakes_with_the_same_names_keep_their_own_files(tmp_path, begin, holds):
    frames = {"north": FIRST.drop(columns="key").round(0), "south": SECOND.drop(columns="key").round(0)}
    for name, frame in frames.items():
        (tmp_path / name / "day=1").mkdir(parents=True)
        frame.to_parquet(tmp_path / name / "day=1/part-0.parquet")
    store = begin([tmp_path / name for name in frames])
    for name in frames:
        for repeats in (None, "keep"):
            assert changes(dpipe.add(store, tmp_path / name, repeats=repeats)) == (0, 0, 0)
    assert holds(store, *frames.values())


def test_an_older_copy_of_a_delta_table_is_refused(tmp_path, begin, holds):
    write_deltalake(tmp_path / "table", FIRST)
    backup = shutil.copytree(tmp_path / "table", tmp_path / "backup")
    write_deltalake(tmp_path / "table", SECOND, mode="append")
    store = begin(tmp_path / "table", id="key")
    with pytest.raises(dpipe.InputError, match=r"version 0 .* version 1"):
        dpipe.add(store, backup)
    assert holds(store, FIRST, SECOND)
    assert changes(dpipe.add(store, backup, restore=True)) == (0, 0, 60)
    assert changes(dpipe.add(store, backup)) == (0, 0, 0)
    assert changes(dpipe.add(store, tmp_path / "table")) == (60, 0, 0)


@pytest.mark.parametrize("id", ["key", None])
def test_a_delta_table_that_is_made_again_removes_rows_only_when_asked(tmp_path, begin, holds, caplog, id):
    table = tmp_path / "table"
    write_deltalake(table, FIRST)
    store = begin(table, id=id)
    table.rename(tmp_path / "dropped")
    write_deltalake(table, corrected(FIRST)[:55])
    assert changes(dpipe.add(store, table)) == (0, 6, 0)
    assert "dropped and made again" in caplog.text
    assert changes(dpipe.add(store, table, remove_missing=True)) == (0, 0, 5)
    with pytest.raises(dpipe.InputError, match="another has replaced"):
        dpipe.add(store, tmp_path / "dropped")
    assert holds(store, corrected(FIRST)[:55])

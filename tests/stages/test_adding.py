import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import dpipe
from dpipe.query.info import describe
from tests.living import copy_of, fit_here, numbered, stored
from tests.tables import mixed


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("adding")
    mixed(100).to_csv(folder / "past.csv", index=False)
    return fit_here(folder / "plain", folder / "past.csv"), fit_here(
        folder / "keyed", numbered(100), id="key"
    )


@pytest.fixture
def plain(fitted, tmp_path):
    return copy_of(fitted[0], tmp_path)


@pytest.fixture
def keyed(fitted, tmp_path):
    return copy_of(fitted[1], tmp_path / "keyed")


def saved(frame, path):
    frame.to_csv(path, index=False)
    return path


def test_the_same_file_twice_adds_nothing(plain, tmp_path):
    path = saved(mixed(20, seed=1), tmp_path / "new.csv")
    assert [dpipe.add(plain, [path, path])["added"] for _ in range(2)] == [20, 0]
    assert describe(plain)["experiences"] == 120


@pytest.mark.parametrize(
    ("edition", "name"),
    [
        (lambda old, new: [old, new], "past.csv"),
        (lambda old, new: [old, new], "another name.csv"),
        (lambda old, new: [new, old], "past.csv"),
        (lambda old, new: [old[80:], new], "past.csv"),
        (lambda old, new: [pd.concat([old, new]).sort_values("x1")], "past.csv"),
        (lambda old, new: [new], "past.csv"),
    ],
    ids=["grown", "renamed", "newest first", "a window", "sorted", "all new"],
)
def test_a_changed_file_adds_only_its_new_rows(plain, tmp_path, edition, name):
    held = mixed(100)
    for seed in (1, 2):
        new = mixed(15, seed=seed)
        table = pd.concat(edition(held, new), ignore_index=True)
        assert dpipe.add(plain, saved(table, tmp_path / name))["added"] == 15
        held = pd.concat([held, new])
    assert sorted(stored(plain)["x0"].astype(float)) == pytest.approx(sorted(held["x0"]))
    first = dpipe.open(plain).decide(new.iloc[3].to_dict()).precedents[0]
    assert table["x0"][first.row - 1] == new["x0"][3]


def test_rows_that_repeat_by_nature_are_not_taken_for_an_edition(tmp_path):
    def day(seed):
        return mixed(300, seed)[["weather", "night", "action", "gear"]]

    store = fit_here(tmp_path / "store", saved(day(0), tmp_path / "today.csv"))
    assert dpipe.add(store, saved(day(1), tmp_path / "today.csv"))["added"] == 300
    assert dpipe.add(store, saved(pd.concat([day(1), day(2)[:40]]), tmp_path / "today.csv"))["added"] == 40
    assert dpipe.add(store, saved(day(0).sort_values("gear"), tmp_path / "today.csv"))["added"] == 0


def test_a_known_id_replaces_its_experience_and_an_unchanged_row_does_not(keyed):
    table = numbered(100)
    table.loc[[3, 50], "gear"] = "sledge"
    added = dpipe.add(keyed, [pd.concat([table, numbered(5, 1)]), numbered(5, 1)[:1].assign(gear="skis")])
    assert added == {"added": 5, "replaced": 3, "experiences": 105}
    gear = stored(keyed).set_index("key")["gear"]
    assert gear.index.is_unique and gear[["0-3", "0-50", "1-0"]].tolist() == ["sledge", "sledge", "skis"]


def test_a_later_table_may_correct_itself_but_the_first_may_not(keyed, tmp_path):
    twice = pd.concat([numbered(30, 1), numbered(30, 1)[:1].assign(gear="skis")])
    assert dpipe.add(keyed, twice)["added"] == 30
    assert stored(keyed).set_index("key")["gear"]["1-0"] == "skis"
    with pytest.raises(dpipe.InputError, match=r"row 1: the id '1-0'.*--group key"):
        fit_here(tmp_path / "new", twice, id="key")
    assert not (tmp_path / "new").exists()


def test_ids_and_whole_tables_are_withdrawn(keyed, caplog):
    dpipe.add(keyed, numbered(10, 1))
    assert dpipe.withdraw(keyed, ["0-7", "1-2", "gone"]) == {"withdrawn": 2, "unknown": 1, "experiences": 108}
    assert "'gone'" in caplog.text
    assert dpipe.withdraw(keyed, "0-7", tables="frame (2)")["withdrawn"] == 9
    assert set(stored(keyed)["key"]) == set(numbered(100)["key"]) - {"0-7"}
    with pytest.raises(dpipe.InputError, match="--restore"):
        dpipe.add(keyed, numbered(100)[7:8])
    assert dpipe.add(keyed, numbered(100)[7:8], restore=True)["added"] == 1


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda table: table.drop(columns="x1"), "lacks 'x1'"),
        (lambda table: table.drop(columns="gear"), "lacks 'gear'"),
        (lambda table: table.assign(x2="broken"), "row 1, column 'x2' has 'broken'"),
    ],
)
def test_a_table_that_cannot_be_read_is_refused_by_name_and_leaves_nothing(plain, spoil, message):
    def files():
        return sorted(path for path in plain.rglob("*") if "indexes" not in path.parts)

    before = files()
    with pytest.raises(dpipe.InputError, match=message):
        dpipe.add(plain, [mixed(20, seed=1), spoil(mixed(400, seed=2))])
    assert files() == before


def test_a_further_column_is_stored_and_taken_up_by_the_next_fit(plain, caplog):
    dpipe.add(plain, mixed(20, seed=1).assign(remark=np.arange(20) % 3))
    assert "'remark'" in caplog.text and stored(plain)["remark"].count() == 20
    assert "remark" in describe(fit_here(plain))["features"]


@pytest.mark.slow
def test_appends_from_two_processes_each_read_back_once(keyed):
    script = """
import sys, dpipe
from tests.living import numbered
print(flush=True), input()
for rows, seed in [(7, int(sys.argv[2])), (13, 9), (5, int(sys.argv[2]) + 2)]:
    dpipe.add(sys.argv[1], numbered(rows, seed))
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    writers = [subprocess.Popen([sys.executable, "-c", script, keyed, seed], **pipes) for seed in "12"]
    for writer in writers:
        writer.stdout.readline()
    for writer in writers:
        writer.stdin.write(b"\n")
        writer.stdin.flush()
    assert [(writer.communicate(), writer.returncode)[1] for writer in writers] == [0, 0]
    tables = [numbered(*size) for size in [(100, 0), (7, 1), (7, 2), (13, 9), (5, 3), (5, 4)]]
    assert sorted(stored(keyed)["key"]) == sorted(pd.concat(tables)["key"])


def test_tiny_tables_of_common_rows_under_one_name_are_all_added(tmp_path):
    table = mixed(340)[["weather", "night", "action", "gear"]]
    store, last = fit_here(tmp_path / "store", saved(table[:300], tmp_path / "today.csv")), None
    for start, rows in [*((300 + day, 1) for day in range(8)), *((308 + 4 * day, 4) for day in range(8))]:
        path = saved(table[start : start + rows], tmp_path / "today.csv")
        assert dpipe.add(store, path)["added"] == (0 if path.read_text() == last else rows)
        last = path.read_text()


@pytest.mark.parametrize("kind", ["plain", "keyed"])
def test_a_withdrawn_table_comes_back_mended_or_restored_but_not_resent(request, kind, tmp_path):
    store = request.getfixturevalue(kind)
    first = (mixed if kind == "plain" else numbered)(50, 1)
    for table, name, restore in [
        (first, "d.csv", False),
        (first, "d.csv (2)", True),
        (first.assign(gear="rain"), "d.csv (3)", False),
    ]:
        assert dpipe.add(store, saved(table, tmp_path / "d.csv"), restore=restore)["added"] == 50
        assert dpipe.withdraw(store, tables=name)["withdrawn"] == 50
        assert dpipe.add(store, tmp_path / "d.csv")["added"] == 0
        with pytest.raises(dpipe.InputError, match="--restore"):
            dpipe.add(store, saved(table, tmp_path / "renamed.csv"))


def test_a_link_that_is_made_but_reported_as_taken_loses_nothing(keyed, monkeypatch):
    def link(source, target, link=os.link):
        link(source, target)
        raise FileExistsError

    monkeypatch.setattr(os, "link", link)
    assert dpipe.add(keyed, numbered(5, 1))["added"] == 5 and len(stored(keyed)) == 105


def test_a_mistaken_id_is_refused_before_it_replaces_anything(plain, keyed):
    with pytest.raises(dpipe.InputError, match="ids are in 'key'"):
        dpipe.add(keyed, numbered(3, 1), id="x0")
    with pytest.raises(dpipe.InputError, match="'weather' cannot be the id: 97"):
        dpipe.add(plain, mixed(1, 1), id="weather")


def test_a_table_is_withdrawn_with_its_editions_but_not_its_namesakes(plain, tmp_path, caplog):
    for table in (mixed(40, 1)[:30], mixed(40, 1), mixed(20, 2)):
        dpipe.add(plain, saved(table, tmp_path / "today.csv"))
    assert dpipe.withdraw(plain, tables=str(tmp_path / "today.csv"))["withdrawn"] == 40
    assert "not withdrawn with it: 'today.csv (3)'" in caplog.text


def test_a_table_in_a_subfolder_is_withdrawn_by_its_stored_name(plain, tmp_path):
    (tmp_path / "logs/march").mkdir(parents=True)
    saved(mixed(10, 1), tmp_path / "logs/day.csv")
    saved(mixed(20, 2), tmp_path / "logs/march/day.csv")
    dpipe.add(plain, tmp_path / "logs")
    assert dpipe.withdraw(plain, tables="march/day.csv")["withdrawn"] == 20


def test_withdrawn_rows_raise_no_suspicion(tmp_path):
    frame, store = numbered(100), tmp_path / "store"
    frame.loc[:6, "x1"] = 9999
    assert any("9999" in w for w in describe(fit_here(store, frame, id="key"))["warnings"])
    dpipe.withdraw(store, list(frame.key[:6]))
    assert not any("often" in w for w in describe(fit_here(store))["warnings"])

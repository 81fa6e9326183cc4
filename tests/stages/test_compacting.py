"""A store that compacts does all that a twin which never compacts does, at a cost that does not grow."""

import shutil
from collections import Counter
from contextlib import contextmanager
from datetime import timedelta
from unittest.mock import patch

import pandas as pd
import pytest

import dpipe
from dpipe.cluster.connection import IN_PROCESS
from dpipe.living import compacting, upkeep
from dpipe.living.export import experiences_of
from dpipe.living.ingest import ingest
from dpipe.living.mend import mend
from dpipe.living.verify import verify
from dpipe.progress import Progress
from dpipe.query.info import describe
from dpipe.settings import Columns
from dpipe.stages import refit as refitting
from dpipe_storage.backends.folder import Folder
from dpipe_storage.log import read_state
from dpipe_storage.store import Store
from tests.living import copy_of, fit_here, halves, refit_here, stored
from tests.s3 import mock_s3

ASKED = halves(40, seed=99).drop(columns="action")


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    return fit_here(tmp_path_factory.mktemp("compact") / "store", halves(60), ("action",), id="key")


@pytest.fixture
def store(fitted, tmp_path):
    return copy_of(fitted, tmp_path)


@contextmanager
def merging(fan_in):
    with patch.object(compacting, "FAN_IN", fan_in):
        yield


def contents(store):
    return read_state(Store.open(store)).contents


def prune_days_later(store, keep=9):
    with patch("dpipe_storage.prune.UNFINISHED", timedelta(0)):
        upkeep.prune(str(store), keep, grace_minutes=0)


def answers(base):
    precedents = [base.decide(row).precedents for row in ASKED[:4].to_dict("records")]
    return base.decide_many(ASKED).drop(columns="state").to_dict(), list(map(repr, precedents))


def changes(folder, id):
    """Each step takes a store. The tables differ in their format, their columns' types and their columns."""

    def file(name, table):
        table.to_csv(folder / name, index=False)
        return folder / name

    def add(source, **options):
        return lambda store: dpipe.add(store, source, **options)

    def withdraw(*ids, **options):
        return lambda store: dpipe.withdraw(store, ids, **options)

    def sheet(name, table, x):
        key = {"key": [f"{table}-0"]} if id else {"source": [f"{table}.csv"], "row": [1]}
        return add(file(name, pd.DataFrame(key | {"x1": [x]})), update=True)

    days = {day: file(f"{day}.csv", halves(3, day)) for day in range(1, 7)}
    wrong = halves(45, 20).assign(action=lambda table: table["action"].map({"go": "wait", "wait": "go"}))
    yield from map(add, days.values())
    yield add(halves(2, 7).assign(x1=[0, 1], extra=[True, False]))
    yield add(halves(1, 8).assign(action="stop"))
    yield add(halves(1, 9).assign(action="look", extra="no"))
    yield from (sheet(f"sheet-{day}.csv", day, day / 7) for day in (1, 2, 3))
    yield add(file("wrong.csv", wrong))
    yield from (add(halves(1, seed)) for seed in (10, 11, 12))
    yield lambda store: describe(store)["held_back"]
    yield add(days[2])
    yield add(file("again.csv", pd.concat([halves(3, 4), halves(3, 5), halves(1, 13)])))
    yield withdraw(tables="6.csv")
    yield add(days[6])
    yield withdraw(tables=["sheet-1.csv", "sheet-3.csv"])
    yield from (withdraw(f"0-{row}") for row in range(3 if id else 0))
    yield lambda store: refit_here(store).outcome
    yield lambda store: dpipe.accept(store)
    yield from (sheet(f"late-{day}.csv", day, day / 9) for day in (4, 5, 1))
    yield withdraw(tables=["wrong.csv", "late-5.csv"])
    yield lambda store: pd.concat(piece.to_pandas() for piece in experiences_of(str(store), 2)).to_csv(
        index=False
    )
    yield lambda store: upkeep.rollback(str(store), 1)
    yield lambda store: [each["experiences"] for each in describe(store)["versions"]]


@pytest.mark.slow
@pytest.mark.parametrize("id", ["key", None])
def test_a_compacted_store_does_what_its_twin_does_and_repeats_every_state(id, tmp_path):
    store = fit_here(tmp_path / "store", halves(60), ("action",), **{"id": id} if id else {})
    twin = shutil.copytree(store, tmp_path / "twin")
    decided = {}
    for index, step in enumerate(changes(tmp_path, id)):
        with merging(10**6):
            expected = step(twin)
        with merging(3):
            assert step(store) == expected
            compacting.compact(Store.open(store))
        if index % 4 == 1:
            base = dpipe.open(store)
            decided[base.state] = answers(base)
            assert decided[base.state] == answers(dpipe.open(twin))
    assert 2 * len(contents(store).batches) < len(contents(twin).batches)
    assert len(contents(store).retirements) < len(contents(twin).retirements)
    assert stored(store).to_csv() == stored(twin).to_csv()
    assert verify(str(store))["sound"]

    prune_days_later(store)
    assert {path.name for path in store.glob("batches/batch-*")} == {
        batch.folder.removeprefix("batches/") for batch in contents(store).batches
    }
    for state, expected in decided.items():
        assert answers(dpipe.open(store, at=state)) == expected
    assert verify(str(store))["sound"]


def test_an_open_reader_outlasts_a_compaction_and_a_prune(store):
    with merging(3):
        for seed in (1, 2):
            dpipe.add(store, halves(2, seed))
        reader = dpipe.open(store)
        dpipe.add(store, halves(2, 3))
    upkeep.prune(str(store), grace_minutes=0)
    assert len(list(store.glob("batches/batch-*"))) == 5, "a running fit may still need the small ones"
    prune_days_later(store)
    assert len(list(store.glob("batches/batch-*"))) == 2
    row = halves(2, 2).iloc[1].to_dict()
    (own,) = (each for each in reader.decide(row).precedents if not each.distance)
    assert (own.source, own.row, own.experience, own.values) == ("frame (3)", 2, 63, row)
    assert [each.values for each in reader.similar(row, where={"key": [row["key"], "3-0"]})] == [row]

    (listed,) = store.glob("batches/*/tables.json")
    written = listed.read_bytes()
    listed.unlink()
    assert mend(str(store))["sound"] and listed.read_bytes() == written


@pytest.mark.slow
def test_a_fit_keeps_its_own_rows_though_they_are_merged_with_later_ones_while_it_runs(store):
    def correct(row):
        dpipe.add(store, halves(60)[row : row + 1].assign(x1=0.5))

    def runner(name, stage):
        if name == "cells":
            correct(2)
        return stage()

    with merging(3):
        correct(0)
        correct(1)
        expected = stored(store)
        assert refitting.refit(str(store), True, IN_PROCESS, Progress(), runner).outcome == "served"
    assert (len(contents(store).batches), len(contents(store).retirements)) == (2, 1)
    prune_days_later(store)
    fitted = pd.concat([piece.to_pandas() for piece in experiences_of(str(store), 2)], ignore_index=True)
    pd.testing.assert_frame_equal(fitted, expected)
    assert (describe(store)["added_since"], describe(store)["retired_since"]) == (1, 1)
    assert dpipe.open(store).decide(ASKED.iloc[0]).precedents and verify(str(store))["sound"]


def test_a_counter_that_restarts_in_each_table_is_still_left_out(tmp_path):
    tables = [halves(30, seed).assign(line=range(30)) for seed in range(3)]
    store = fit_here(tmp_path / "store", tables[0], ("action",), id="key")
    with merging(2):
        for table in tables[1:]:
            dpipe.add(store, table)
    assert len(contents(store).batches) == 2
    assert ingest(str(store), [], Columns(), Progress()).schema.ignored == {"line": "a row counter"}


def test_a_whole_number_too_large_for_a_float_keeps_its_digits(store):
    with merging(2):
        for seed, extra in ((1, 2**60 + 1), (2, 0.5)):
            dpipe.add(store, halves(1, seed).assign(extra=extra))
    assert len(contents(store).batches) == 2
    assert stored(store)["extra"][-2:].tolist() == [str(2**60 + 1), "0.5"]


def test_a_store_that_uses_nothing_new_stays_in_the_second_format(store):
    dpipe.add(store, halves(61)[58:].assign(x1=0.5))
    dpipe.withdraw(store, "0-1")
    upkeep.prune(str(store))
    records = [path for path in store.rglob("*.json") if path.name != "zarr.json"]
    assert {Store.open(store).format_of(path) for path in records if path.name != "dpipe.json"} == {2}


@pytest.mark.slow
@pytest.mark.parametrize("place", ["folder", "bucket"])
def test_adding_and_opening_touch_no_more_files_after_many_adds(store, place, tmp_path, monkeypatch):
    """A listing counts once for each name in it. With a fan-in of 3, these adds make several tiers."""
    touched = Counter()

    def counting(kind, name):
        real = getattr(kind, name)

        def call(*arguments):
            found = real(*arguments)
            touched["files"] += 1 + (len(found) if name in ("names", "walk") and place == "folder" else 0)
            return found

        monkeypatch.setattr(kind, name, call)

    with mock_s3(tmp_path / "cache") as server, merging(3):
        if place == "bucket":
            for path in filter(lambda path: path.is_file(), store.rglob("*")):
                server.put(f"store/{path.relative_to(store)}", path.read_bytes())
            store = "s3://bucket/store"
            server.interfere = lambda method, key: touched.update(["files"])
        else:
            for name in ("has", "open", "names", "walk", "put", "create", "remove"):
                counting(Folder, name)
        costs = []
        for seed in range(1, 49 if place == "folder" else 19):
            touched.clear()
            dpipe.add(store, halves(1, seed))
            dpipe.open(store).decide(ASKED.iloc[0])
            costs.append(touched["files"])
    third = len(costs) // 3
    assert sum(costs[-third:]) < 1.25 * sum(costs[third:-third])

import os
import time
from datetime import timedelta

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import dpipe
from dpipe.living import upkeep
from dpipe.living.export import experiences_of, map_of, write_table
from dpipe.living.verify import verify
from dpipe.progress import Progress
from dpipe.query.info import describe
from dpipe_storage import log
from dpipe_storage.store import Store
from tests.living import copy_of, fit_here, numbered, refit_here, stored

SITUATION = {"x0": 0.9, "x1": 0.5, "x2": 0.5, "weather": "rain", "night": "no"}


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    """A full fit, and two versions that have grown from it, each by rows of which some were corrected."""
    store = fit_here(tmp_path_factory.mktemp("upkeep") / "store", numbered(200), id="key", shard_rows=120)
    for seed in (1, 2):
        dpipe.add(store, [numbered(10, seed).assign(x1=0.5)[:5], numbered(10, seed)])
        assert not refit_here(store).full
    return store


@pytest.fixture
def store(fitted, tmp_path):
    return copy_of(fitted, tmp_path)


def states(store):
    return [each["state"] for each in describe(store)["versions"]]


def flip(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


def test_rollback_goes_back_step_by_step_or_to_any_kept_version(store):
    assert [upkeep.rollback(str(store), None)["version"] for _ in range(2)] == [2, 1]
    with pytest.raises(dpipe.InputError, match="no earlier version"):
        upkeep.rollback(str(store), None)
    assert dpipe.open(store).decide(numbered(10, 2).iloc[0].to_dict()).precedents[0].values["key"] == "2-0"
    assert upkeep.rollback(str(store), 3) == {"version": 3, "replaced": 1}


def test_a_rollback_that_is_logged_succeeds_though_the_store_then_goes_away(store, monkeypatch):
    def append_and_go(*arguments):
        state = log.append(*arguments)
        store.rename(store.with_name("gone"))
        return state

    monkeypatch.setattr(upkeep, "append", append_and_go)
    assert upkeep.rollback(str(store), 1) == {"version": 1, "replaced": 3}


def test_prune_waits_for_readers_and_then_gives_them_a_named_error(store):
    lingering, late, expected = (
        dpipe.open(store, 1),
        dpipe.open(store, 2),
        dpipe.open(store).decide(SITUATION),
    )
    assert upkeep.prune(str(store), keep=1) == {
        "versions": [1, 2],
        "freed_bytes": 0,
        "waiting": [1, 2],
        "erased": 0,
    }
    assert lingering.decide(SITUATION).version == 1
    assert upkeep.prune(str(store), keep=1, grace_minutes=0)["freed_bytes"] > 0
    for read in (
        lambda: late.decide(SITUATION),
        lambda: dpipe.open(store, 1),
        lambda: upkeep.rollback(str(store), 2),
    ):
        with pytest.raises(dpipe.PrunedError, match="pruned"):
            read()
    late.refresh()
    assert late.decide(SITUATION) == expected
    assert states(store) == ["pruned", "pruned", "served"] and verify(str(store))["sound"]
    assert len(list(store.glob("stages/spectrum-*/"))) == len(list(store.glob("stages/spectrum-*.json"))) == 1


def test_prune_spares_what_is_served_and_recent_unfinished_work(store):
    upkeep.rollback(str(store), 1)
    ages = {f"stages/cells-{16 * 'a'}-00000000": 0, f"stages/cells-{16 * 'a'}-11111111": 2}
    ages["batches/batch-22222222"] = 2
    for name, age in ages.items():
        (store / name).mkdir()
        (store / name / "c.0").write_bytes(b"left by a crash")
        os.utime(store / name / "c.0", (time.time() - age * 86400,) * 2)
    upkeep.prune(str(store), keep=0, grace_minutes=0)
    assert states(store) == ["served", "pruned", "pruned"] and verify(str(store))["sound"]
    assert [(store / name).exists() for name in ages] == [True, False, False]


@pytest.mark.slow
def test_a_fit_whose_stages_are_pruned_meanwhile_is_never_served(store):
    class Prunes(Progress):
        def finished(self, stage, seconds):
            if stage == "publish":
                upkeep.prune(str(store), keep=0, grace_minutes=0)

    fit_here(store)
    upkeep.rollback(str(store), 3)
    with pytest.raises(dpipe.PrunedError, match="Run it again"):
        fit_here(store, progress=Prunes())
    assert dpipe.open(fit_here(store)).version == 5 and verify(str(store))["sound"]


def test_verify_names_any_file_that_is_lost_or_altered(store, monkeypatch):
    monkeypatch.setattr("dpipe_storage.prune.UNFINISHED", timedelta(0))
    upkeep.prune(str(store), keep=1, grace_minutes=0)
    files = sorted(path for path in store.glob("*/**/*") if path.is_file() and "indexes" not in path.parts)
    # One of each name in each kind of folder.
    kinds = {(path.relative_to(store).parts[0], path.name[:1]): path for path in files}
    random = np.random.default_rng(0)
    for path in [*kinds.values(), *random.choice(files, 12)]:
        key, data = path.relative_to(store).as_posix(), path.read_bytes()
        for damage in [path.unlink, lambda path=path: flip(path)]:
            damage()
            problems = verify(str(store))["problems"]
            path.write_bytes(data)
            assert any(key == each["key"] or key.startswith(each["key"] + "/") for each in problems), key
            assert problems[0]["rebuildable"] != (key.startswith("batches/") and path.name.startswith("c."))
            assert problems[0]["key"] == key or not path.name.startswith("c.")


@pytest.mark.parametrize("array", ["numbers", "neighbors", "psi", "node"])
@pytest.mark.slow
def test_a_full_refit_mends_a_damaged_version(store, array):
    expected = dpipe.open(fit_here(store)).decide(SITUATION).action
    for chunk in store.glob(f"stages/**/{array}/c.*"):
        flip(chunk)
    assert any(4 in each["versions"] for each in verify(str(store))["problems"])
    assert refit_here(store, full=True).outcome == "served"
    upkeep.prune(str(store), keep=1, grace_minutes=0)
    assert verify(str(store))["sound"] and dpipe.open(store).decide(SITUATION).action == expected


def test_checkpoints_change_no_state_and_a_damaged_one_is_passed_over(store, monkeypatch):
    monkeypatch.setattr(log, "ENTRIES_PER_CHECKPOINT", 2)
    for number in (1, 2, 3):
        upkeep.rollback(str(store), number)
    upkeep.prune(str(store), keep=1, grace_minutes=0)
    state = log.read_state(Store.open(store))
    flip(max(store.glob("checkpoints/*")))
    assert log.read_state(Store.open(store)) == state


@pytest.mark.parametrize("read", [pd.read_parquet, pd.read_csv])
def test_exports_hold_the_experiences_that_stand_and_their_map(store, tmp_path, read):
    path = tmp_path / f"out.{read.__name__.removeprefix('read_')}"
    assert write_table(experiences_of(str(store), None), str(path), Progress()) == 220
    expected = pd.concat([numbered(200), numbered(10, 1), numbered(10, 2)])
    pd.testing.assert_frame_equal(read(path), expected.reset_index(drop=True), check_dtype=False)
    write_table(map_of(str(store), None, None, 3), str(path), Progress())
    assert read(path)["key"].tolist() == expected["key"].tolist()
    np.testing.assert_allclose(read(path).filter(like="psi_"), dpipe.open(store).map(0.5, 3)[:])


def test_exported_text_stays_text_in_a_spreadsheet(store, tmp_path):
    dpipe.add(store, numbered(3, 3).assign(weather=["=1+1", "-2.5", "@home"]))
    write_table(experiences_of(str(store), None), str(tmp_path / "out.csv"), Progress())
    assert pd.read_csv(tmp_path / "out.csv")["weather"][-3:].tolist() == ["'=1+1", "-2.5", "'@home"]
    assert stored(store)["weather"].iloc[-3] == "=1+1"


@pytest.mark.parametrize("version", [None, 3])
def test_a_withdrawn_row_is_absent_from_an_exported_map(store, version):
    def exported():
        return pa.Table.from_batches(map_of(str(store), version, None, 1)).to_pandas()

    before = exported()
    dpipe.withdraw(store, ["0-7", "2-0"])
    expected = before[~before["key"].isin(["0-7", "2-0"])].reset_index(drop=True)
    assert len(expected) == len(before) - 2
    pd.testing.assert_frame_equal(exported(), expected)

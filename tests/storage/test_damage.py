"""Damage is found and mended, nothing wrong is served meanwhile, and a prune deletes nothing in use."""

import shutil
from contextlib import suppress
from datetime import timedelta

import numpy as np
import pandas as pd
import pytest
import zarr

import dpipe
from dpipe.living import upkeep
from dpipe.living.mend import mend
from dpipe.living.verify import verify
from dpipe_storage.arrays import read_array, write_array
from dpipe_storage.store import Store
from tests.living import copy_of, fit_here, halves, refit_here, stored

TABLE = halves(100)


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    store = fit_here(tmp_path_factory.mktemp("damage") / "store", TABLE, ("action",), id="key")
    dpipe.withdraw(store, "0-0")
    return store


@pytest.fixture
def store(fitted, tmp_path):
    return copy_of(fitted, tmp_path)


def decisions(store):
    return dpipe.open(store).decide_many(TABLE)


def problems(store):
    return [each["key"] for each in verify(str(store))["problems"]]


def prune_days_later(store, monkeypatch):
    monkeypatch.setattr("dpipe_storage.prune.UNFINISHED", timedelta(0))
    upkeep.prune(str(store), keep=1, grace_minutes=0)


def test_the_loss_of_the_logs_last_file_is_found_and_undoes_no_withdrawal(store, fitted):
    (last := max(store.glob("log/*"))).unlink()
    assert problems(store) == [f"log/{last.name}"]
    pd.testing.assert_frame_equal(decisions(store), decisions(fitted))
    assert mend(str(store))["sound"] and len(stored(store)) == 99


def test_without_its_copy_too_the_loss_is_found_and_a_prune_keeps_the_trace(store, monkeypatch):
    for folder in ("log", "log-copy"):
        max(store.glob(f"{folder}/*")).unlink()
    prune_days_later(store, monkeypatch)
    assert [key.rpartition("-")[0] for key in problems(store)] == ["batches/retired"]


def test_lost_profiles_are_made_again_as_they_were(store):
    (path,) = store.glob("batches/batch-*/profiles.json")
    written = path.read_bytes()
    path.unlink()
    assert mend(str(store))["sound"]
    assert path.read_bytes() == written


def test_the_loss_of_a_batchs_own_description_is_found_and_mended(store):
    (path,) = store.glob("batches/batch-*/zarr.json")
    path.unlink()
    assert problems(store) == [path.relative_to(store).as_posix()]
    assert mend(str(store))["sound"] and path.exists()


@pytest.mark.parametrize("folder", ["batches", "stages"])
def test_a_flipped_bit_in_any_description_is_found_and_mended(store, fitted, folder):
    expected, random = decisions(fitted), np.random.default_rng(0)
    paths = sorted(store.glob(f"{folder}/**/zarr.json"))
    for path in paths:
        data = bytearray(path.read_bytes())
        data[random.integers(len(data))] ^= 1 << random.integers(8)
        path.write_bytes(data)
    assert problems(store) and set(problems(store)) == {path.relative_to(store).as_posix() for path in paths}
    with suppress(dpipe.StoreError):
        pd.testing.assert_frame_equal(decisions(store), expected)
    if folder == "stages":
        refit_here(store, full=True)
    assert mend(str(store))["sound"]
    pd.testing.assert_frame_equal(stored(store), stored(fitted))


def test_a_prune_leaves_files_that_dpipe_did_not_name(store, monkeypatch):
    notes = [store / folder / "notes" / "readme.txt" for folder in ("batches", "stages", "versions")]
    for path in notes:
        path.parent.mkdir()
        path.write_text("mine")
    prune_days_later(store, monkeypatch)
    assert all(path.exists() for path in notes)


def test_a_prune_of_a_copy_that_lacks_its_log_deletes_nothing(store, monkeypatch):
    for folder in ("log", "log-copy"):
        shutil.rmtree(store / folder)
    files = sorted(store.rglob("*"))
    with suppress(dpipe.StoreError):
        prune_days_later(store, monkeypatch)
    assert sorted(store.rglob("*")) == files


@pytest.mark.parametrize("pipeline", ["BatchedCodecPipeline", "FusedCodecPipeline"])
def test_a_lost_chunk_never_reads_as_zeros(tmp_path, pipeline):
    if not hasattr(zarr.core.codec_pipeline, pipeline):
        pytest.skip(f"this Zarr has no {pipeline}")
    store = Store.create(tmp_path / "store")
    write_array(store, "a", np.arange(1, 7), ["row"], chunk_rows=2, compress=True)
    store.path("a/c.1").unlink()
    chosen = zarr.config.set({"codec_pipeline.path": f"zarr.core.codec_pipeline.{pipeline}"})
    with chosen, pytest.raises(dpipe.StoreError, match=r"a/c\.1"):
        read_array(store, "a")

"""A store keeps the options of its fits."""

import json
import tarfile
from dataclasses import asdict, replace
from pathlib import Path

import pytest
from typer.testing import CliRunner

import dpipe
from dpipe.living import upkeep
from dpipe.progress import Progress
from dpipe.settings import Settings
from dpipe.stages.options import settings_for
from dpipe.version.record import read_version
from dpipe_app.cli.main import app
from dpipe_storage.log import read_state
from dpipe_storage.store import Store
from tests.living import copy_of, fit_here, refit_here
from tests.tables import mixed, served

UNUSUAL = Settings(
    epsilons=(0.5,),
    levels=(1, 2),
    neighbors=9,
    components=6,
    method="paper",
    metric="balanced",
    guide=False,
    whole_actions=True,
    kernel="laplacian",
    alpha=0.5,
    materialize=True,
    seed=3,
    max_products=9000,
    shard_rows=500,
    disk_limit="5GB",
)


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    return fit_here(tmp_path_factory.mktemp("options") / "store", mixed(60), **asdict(UNUSUAL))


@pytest.fixture
def store(fitted, tmp_path):
    return copy_of(fitted, tmp_path)


@pytest.mark.parametrize(
    ("options", "changes"),
    [
        ("", {}),
        (
            "--metric score --guide --no-materialize --auto-actions --levels auto --shard-rows auto",
            {"metric": "score", "guide": True, "materialize": False}
            | dict.fromkeys(["whole_actions", "levels", "shard_rows"]),
        ),
    ],
)
def test_the_command_changes_only_the_options_that_it_is_given(store, tmp_path, options, changes):
    mixed(5, 1).to_csv(tmp_path / "new.csv", index=False)
    arguments = ["fit", str(store), str(tmp_path / "new.csv"), "--no-prefect", "--json", *options.split()]
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert json.loads(result.stdout)["version"] == 2
    assert served(store).version.settings == replace(UNUSUAL, **changes)


@pytest.mark.slow
def test_python_keeps_them_too_and_none_is_the_automatic_choice(store):
    dpipe.fit(store, mixed(5, 1), levels=None, workers=1)
    assert served(store).version.settings == replace(UNUSUAL, levels=None)


def test_a_rollback_brings_back_that_versions_options(store):
    fit_here(store)
    assert settings_for(str(store), {}).metric == "score"
    upkeep.rollback(str(store), 1)
    assert settings_for(str(store), {}) == UNUSUAL


def test_the_options_outlast_a_damaged_record(store):
    next(store.glob("versions/*")).unlink()
    refit_here(store, full=True)
    assert served(store).version.settings == UNUSUAL


def test_a_first_fit_that_failed_keeps_its_options_and_paper_ends_a_kept_wavelets(tmp_path):
    class Stops(Progress):
        def finished(self, stage, seconds):
            if stage == "cells":
                raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fit_here(tmp_path, mixed(30), method="auto", wavelets=True, metric="exact", progress=Stops())
    kept = settings_for(str(tmp_path), {})
    assert (kept.wavelets, kept.metric) == (True, "exact")
    assert settings_for(str(tmp_path), {"method": "paper"}) == replace(kept, method="paper", wavelets=False)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"wavelets": True}, "--method auto"),
        ({"metrik": "score"}, "metrik"),
        ({"guide": "no"}, "True or False"),
    ],
)
def test_a_setting_that_cannot_hold_is_refused(fitted, given, message):
    with pytest.raises(dpipe.InputError, match=message):
        settings_for(str(fitted), given)


def test_a_released_store_keeps_its_options(tmp_path):
    with tarfile.open(Path(__file__).parents[1] / "storage/released/format-1-paper.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    store = Store.open(next(tmp_path.rglob("dpipe.json")).parent)
    settings = read_version(store, read_state(store))[1].settings
    assert settings.method == "paper" and settings_for(store.root, {}) == settings

import io
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import dpipe
from dpipe.living.upkeep import prune
from dpipe.query.info import describe
from dpipe.query.serving.opening import open_version
from dpipe_storage.store import Store
from tests.living import copy_of, fit_here, halves, refit_here

SITUATION = {"x0": 0.8, "x1": 0.3}


def version_of(store):
    return open_version(Store.open(store), None).version


def features_of(frame):
    return frame[list(SITUATION)].to_numpy()


@pytest.fixture(scope="module")
def table():
    return halves(400)


@pytest.fixture(scope="module")
def unlabelled(table, tmp_path_factory):
    store = tmp_path_factory.mktemp("unlabelled") / "store"
    return fit_here(store, table.assign(action=None), ("action",), id="key", method="auto", shard_rows=150)


def test_a_fit_without_an_action_has_the_maps_of_one_with_it(table, tmp_path):
    without = dpipe.open(fit_here(tmp_path / "without", table.drop(columns="action"), (), id="key"))
    labelled = dpipe.open(fit_here(tmp_path / "with", table, ("action",), id="key"))
    np.testing.assert_allclose(without.eigenvalues(0.5), labelled.eigenvalues(0.5), atol=1e-5)
    np.testing.assert_allclose(without.embed(table[:5]), without.map()[:5], atol=1e-6)
    with pytest.raises(dpipe.InputError, match="fitted without an action"):
        without.decide(SITUATION)

    dpipe.add(tmp_path / "without", halves(20, seed=1).drop(columns="action"))
    assert not refit_here(tmp_path / "without").full
    assert len(dpipe.open(tmp_path / "without").map()) == 420


def test_deciding_says_which_action_is_missing(unlabelled, table):
    base = dpipe.open(unlabelled)
    for ask in (
        lambda: base.decide(SITUATION),
        lambda: base.decide_many(table),
        lambda: dpipe.map_scores(unlabelled),
    ):
        with pytest.raises(dpipe.InputError, match="'action' was empty in every row"):
            ask()
    assert describe(unlabelled)["score"] is None


def test_later_actions_keep_the_graph_and_the_maps(unlabelled, table, tmp_path):
    store = copy_of(unlabelled, tmp_path)
    before = version_of(store)
    coordinates = dict(zip(table["key"], np.asarray(dpipe.open(store).map()), strict=True))
    for start in (0, 100):
        dpipe.add(store, table[start : start + 100])
        done = refit_here(store)
        assert (done.outcome, done.kept_geometry) == ("served", True)
    after = version_of(store)
    assert (after.graph, after.maps) == (before.graph, before.maps)
    prune(str(store), 1, 0)

    base = dpipe.open(store)
    keys = [*table["key"][200:], *table["key"][:200]]
    np.testing.assert_array_equal(np.asarray(base.map()), [coordinates[key] for key in keys])
    fresh = halves(300, seed=2)
    assert (base.decide_many(fresh)["action"] == fresh["action"]).mean() > 0.95
    assert describe(store)["labelled_experiences"] == 200


@pytest.mark.slow
def test_later_actions_keep_a_learned_distance_and_its_folds(table, tmp_path):
    is_known = (table.index < 150) & (table["x0"] < 0.85)
    few = table.assign(action=table["action"].where(is_known))
    store = fit_here(tmp_path / "store", few, ("action",), id="key", method="auto")
    weights = dpipe.open(store).weights
    edges = open_version(Store.open(store), None).node_index.situations["weighted"].index("fold_edges")
    assert weights["x0"] > weights["x1"]
    dpipe.add(store, table.assign(action=table["action"].where(table["x0"] < 0.85, "run"))[~is_known])
    assert refit_here(store).kept_geometry
    base = dpipe.open(store)
    assert base.weights == weights
    np.testing.assert_array_equal(base._served.node_index.situations["weighted"].index("fold_edges"), edges)
    assert base.decide({"x0": 0.97, "x1": 0.5}).action == {"action": "run"}


def test_a_fit_that_names_the_action_later_keeps_the_graph(table, tmp_path):
    store = fit_here(tmp_path / "store", table.drop(columns="action"), (), id="key")
    before = version_of(store)
    fit_here(store, table[:200], ("action",))
    assert version_of(store).graph == before.graph
    assert dpipe.open(store).decide(SITUATION).action == {"action": "go"}


def test_similar_gives_the_nearest_rows_that_stand(unlabelled, table, tmp_path):
    store = copy_of(unlabelled, tmp_path)
    low, high = features_of(table).min(axis=0), features_of(table).max(axis=0)

    def nearest(rows, count):
        distances = np.linalg.norm((features_of(rows) - list(SITUATION.values())) / (high - low), axis=1)
        return list(rows["key"].iloc[distances.argsort()[:count]]), np.sort(distances)[:count]

    gone, _ = nearest(table, 12)
    late = halves(60, seed=3).assign(action=None)
    dpipe.withdraw(store, gone)
    dpipe.add(store, late)
    keys, distances = nearest(pd.concat([table[~table["key"].isin(gone)], late]), 10)
    found = dpipe.open(store).similar(SITUATION)
    assert [each.values["key"] for each in found] == keys
    assert set(keys) & set(late["key"])
    np.testing.assert_allclose([each.distance for each in found], distances, rtol=1e-4)


@pytest.mark.parametrize("level", [1, 64])
def test_similar_in_a_map_goes_by_the_diffusion_distance(unlabelled, level):
    base = dpipe.open(unlabelled)
    own = base.embed(pd.DataFrame([SITUATION]), level=level, raw=True)
    distances = np.linalg.norm(np.asarray(base.map(level=level, raw=True)) - own, axis=1)
    found = base.similar(SITUATION, 7, level=level)
    assert [each.experience for each in found] == distances.argsort()[:7].tolist()
    np.testing.assert_allclose([each.distance for each in found], np.sort(distances)[:7], rtol=1e-4)


@pytest.mark.parametrize("options", [{"count": 0}, {"count": 2.5}, {"level": 0}, {"epsilon": 0.5}])
def test_similar_refuses_wrong_options(unlabelled, options):
    with pytest.raises(dpipe.InputError, match="Give"):
        dpipe.open(unlabelled).similar(SITUATION, **options)


@pytest.mark.slow
def test_the_commands_work_without_an_action(unlabelled, table, tmp_path):
    def run(*arguments):
        command = [sys.executable, "-c", "from dpipe_app.cli.main import main; main()", *map(str, arguments)]
        return subprocess.run(command, capture_output=True, text=True)

    store = copy_of(unlabelled, tmp_path)
    table[:2].to_csv(tmp_path / "new.csv", index=False)
    listed = pd.read_csv(io.StringIO(run("similar", store, tmp_path / "new.csv", "--count", 3).stdout))
    assert list(listed.columns[:4]) == ["situation", "rank", "distance", "key"]
    assert listed.query("rank == 1")["key"].tolist() == list(table["key"][:2])
    assert "cannot decide" in run("info", store).stdout
    for command in ("decide", "evaluate"):
        refused = run(command, store, tmp_path / "new.csv")
        assert (refused.returncode, "cannot decide" in refused.stderr) == (2, True)
    for command in ("groups", "wavelets"):
        assert run(command, store, "--no-prefect", "--workers", 1).returncode == 0
    assert run("verify", store).returncode == 0

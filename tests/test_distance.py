"""The learned distance and the guide, through the public interface."""

import numpy as np
import pandas as pd
import pytest

import dpipe
from dpipe.query.info import describe
from dpipe_app.cli.summary import summarise_version
from tests import plain
from tests.tables import frame_of, mixed, served

pytestmark = pytest.mark.slow

QUICK = {"epsilons": [1.0], "levels": [1], "components": 4}


def buried(rows, seed=0):
    """The action follows two of twenty numbers, and one of the two has a long tail."""
    points = np.random.default_rng(seed).random((rows, 20))
    table = frame_of(points, action=np.where((points[:, 3] > 0.3) & (points[:, 7] > 0.4), "go", "wait"))
    return table.assign(x7=np.exp(20 * table.x7))


@pytest.fixture(scope="module")
def store(fit):
    return fit(buried(1200), **QUICK)


def test_the_features_that_matter_are_found_and_beat_the_plain_vote(store, client):
    weights, scores = dpipe.open(store).weights, dpipe.evaluate(store, buried(1000, 1), client=client)
    assert set(list(weights)[:2]) == {"x3", "x7"} and list(weights.values())[2] < 0.3
    assert scores["score"] > 0.97 and scores["euclidean_score"] < 0.8
    assert list(describe(store)["held_out"]["steps"]) == [
        "majority",
        "euclidean",
        "weighted",
        "guided",
        "diffusion",
        "served",
    ]
    assert "which is more than noise" in summarise_version(describe(store))


def test_a_weighted_vote_is_of_the_nearest_in_the_weights_that_are_shown(fit, tmp_path):
    (tmp_path / "schema.toml").write_text("[distance]\nx1 = 0.25\nweather = 0.5\nnight = 0\n")
    table, new = mixed(300).drop(columns="gear"), mixed(20, seed=1)
    base = dpipe.open(fit(table, schema=tmp_path / "schema.toml", method="paper", **QUICK))
    assert base.weights == {"x0": 1, "x2": 1, "weather": 0.5, "x1": 0.25, "night": 0}
    gaps = {
        name: (weight * plain.distances(table, new, [name])) ** 2 for name, weight in base.weights.items()
    }
    for row, situation in enumerate(new.to_dict("records")):
        squared, precedents = sum(gaps.values())[row], next(base.refine(situation)).precedents
        assert [p.experience for p in precedents] == list(squared.argsort()[: len(precedents)])
        last = precedents[-1]
        assert last.distance == pytest.approx(squared[last.experience] ** 0.5, rel=1e-4)
        shares = {name: gap[row, last.experience] / squared[last.experience] for name, gap in gaps.items()}
        assert last.differences == pytest.approx({name: s for name, s in shares.items() if s}, abs=1e-4)


def test_a_feature_of_weight_zero_reaches_neither_the_distance_nor_the_guide(fit, tmp_path):
    (tmp_path / "schema.toml").write_text("[distance]\nx3 = 0\n")
    base, new = dpipe.open(fit(buried(400), schema=tmp_path / "schema.toml", **QUICK)), buried(100, 1)
    pd.testing.assert_frame_equal(base.decide_many(new), base.decide_many(new.assign(x3=1 - new.x3)))


def test_the_guide_can_be_turned_off(fit):
    store = fit(buried(400), guide=False, **QUICK)
    info = describe(store)
    assert info["distance"]["guide"] is None and "guided" not in info["held_out"]["steps"]
    assert "trust" not in info["rounds"][-1] and set(list(info["distance"]["weights"])[:2]) == {"x3", "x7"}


def test_a_stored_experience_is_placed_by_a_guide_that_never_saw_it(fit):
    table = buried(600).assign(action=np.random.default_rng(1).choice(["go", "wait"], 600))
    opened = served(fit(table, **QUICK))
    node_index, right = opened.node_index, {"stored": [], "served": []}
    situations = node_index.situations["euclidean"]
    members, points = situations.rows("members").chunk(0), situations.shard(0)
    for fold in range(10):
        rows = members[:, 2] == fold
        for name, guide in {"stored": fold, "served": None}.items():
            right[name] += list(
                node_index.placer.values[node_index.placer.chances(points[rows], guide).argmax(axis=1)]
                == members[rows, 3]
            )
    assert np.mean(right["stored"]) < 0.56 and np.mean(right["served"]) > 0.7


def test_shards_names_and_the_order_of_columns_change_no_decision(fit):
    table, new, names = mixed(700), mixed(200, seed=1), {"go": "zed", "wait": "abe"}
    one = dpipe.open(fit(table, ["action", "gear"], **QUICK)).decide_many(new)
    other = table.replace(names).iloc[:, ::-1]
    other = dpipe.open(fit(other, ["action", "gear"], shard_rows=150, **QUICK)).decide_many(new)
    pd.testing.assert_frame_equal(one.replace(names).drop(columns="state"), other.drop(columns="state"))


@pytest.mark.parametrize("alpha", [0, 0.5, 1])
@pytest.mark.parametrize("kernel", ["gaussian", "local", "laplacian"])
def test_kernels_and_alpha_have_the_dense_eigenvalues_and_embedding(fit_paper, kernel, alpha):
    table, new, features = mixed(120), mixed(10, seed=1), ["x0", "x1", "x2", "weather", "night"]
    table = pd.concat([table, table[:30]])
    base = dpipe.open(
        fit_paper(
            table, ignore="gear", kernel=kernel, alpha=alpha, epsilons=[0.7], neighbors=500, components=6
        )
    )
    distance, apart = (plain.distances(table, rows, features) for rows in (table, new))

    def affinities(d):
        scaled = d / np.sqrt(np.outer(d.max(axis=1), distance.max(axis=1))) if kernel == "local" else d
        return np.exp(-((scaled / 0.7) ** (1 if kernel == "laplacian" else 2)))

    density = affinities(distance).sum(axis=1) ** alpha
    expected = plain.eigenvalues(affinities(distance) / np.outer(density, density))[1:7]
    np.testing.assert_allclose(base.eigenvalues(0.7), expected, atol=1e-5)
    step = affinities(apart) / density
    np.testing.assert_allclose(
        base.embed(new, 0.7, 2), step / step.sum(axis=1, keepdims=True) @ base.map(0.7, 1)[:], atol=1e-5
    )


def test_cosine_distance_goes_by_direction(fit_paper):
    points = np.random.default_rng(0).normal([0, 1, -2], [1, 2, 3], (200, 3))
    base = dpipe.open(fit_paper(frame_of(points, action=points.argmax(axis=1)), distance="cosine", **QUICK))
    asked = np.array([0.02, -0.05, 0.01])
    precedents = next(base.refine(dict(zip(["x0", "x1", "x2"], asked, strict=True)))).precedents
    cosines = points @ asked / np.linalg.norm(points, axis=1)
    assert [p.experience for p in precedents] == list((-cosines).argsort()[: len(precedents)])


def test_a_feature_of_weight_zero_never_decides_even_if_it_gives_the_action_away(fit, tmp_path):
    points = np.random.default_rng(0).random((800, 3))
    (schema := tmp_path / "schema.toml").write_text("[distance]\nx0 = 0")
    table = frame_of(points, action=points[:, 0] > 0.5)
    base = dpipe.open(fit(table, schema=schema, **QUICK))
    assert list(base.decide_many(table).action) == list(base.decide_many(table.assign(x0=0.0)).action)

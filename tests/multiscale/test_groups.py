"""The partition against dense `eigh` on a graph built here, and against planted clusters."""

import numpy as np
import pandas as pd
import pytest
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist
from sklearn.metrics import adjusted_rand_score

import dpipe
from benchmarks.groups import nested
from dpipe.cluster.connection import Cluster
from dpipe.extensions.groups import fiedler, partition
from tests.living import copy_of, fit_here, refit_here
from tests.multiscale.running import groups_here
from tests.tables import blobs, frame_of

pytestmark = pytest.mark.slow

EPSILON = 0.3


def fit_points(folder, points, **options):
    table = frame_of(points, action=np.where(points[:, 0] > np.median(points[:, 0]), "go", "wait"))
    return fit_here(folder / "store", table, ("action",), **{"epsilons": (EPSILON,)} | options)


def dense_weights(points, alpha=0.0):
    """With a row for every copy."""
    distinct, nodes = np.unique(
        (points - points.min(0)) / np.ptp(points, axis=0), axis=0, return_inverse=True
    )
    squared = cdist(distinct, distinct, "sqeuclidean")
    near = squared <= np.sort(squared, axis=1)[:, [15]]
    weights = (np.exp(-squared / EPSILON**2) * (near | near.T))[np.ix_(nodes, nodes)]
    return weights / np.outer(*[weights.sum(axis=1) ** alpha] * 2)


def assert_cut_as_by_eigh(groups, weights):
    cuts = [group for group in groups.tree.values() if group.cut]
    assert len(cuts) >= 7
    for group in cuts:
        rows = np.flatnonzero(groups.labels(group.depth) == group.number)
        own = weights[np.ix_(rows, rows)]
        assert connected_components(own)[0] == 1
        values, vectors = np.linalg.eigh(own / np.sqrt(np.outer(own.sum(1), own.sum(1))))
        assert 1 - group.cut.eigenvalue == pytest.approx(1 - values[-2], rel=1e-3)
        first, vector = groups.labels(group.depth + 1)[rows] == 2 * group.number, vectors[:, -2]
        clear = np.abs(vector) > 0.01 * vector.std()
        assert len(set((first == (vector > 0))[clear])) == 1
        assert first.sum() == groups.tree[2 * group.number].size >= len(rows) / 2


@pytest.fixture(scope="module")
def points():
    points = np.random.default_rng(0).random((500, 3))
    return np.concatenate([points, points[:60], points[:20]])


@pytest.fixture(scope="module")
def store(points, tmp_path_factory):
    return fit_points(tmp_path_factory.mktemp("groups"), points, shard_rows=200)


def test_each_piece_is_cut_by_its_own_eigenvector(store, points):
    groups = groups_here(store, depth=6)
    assert_cut_as_by_eigh(groups, dense_weights(points))
    assert all(bool(group.cut) == (group.size >= 20 and group.depth < 6) for group in groups.tree.values())


def test_density_normalisation_is_that_of_the_maps(points, tmp_path):
    groups = groups_here(fit_points(tmp_path, points, alpha=1.0), depth=3)
    assert_cut_as_by_eigh(groups, dense_weights(points, alpha=1.0))


def assert_haar_functions(groups, weights, steps):
    cuts = [number for number, group in groups.tree.items() if group.cut]
    plain = np.column_stack([groups.haar(number, smoothed=False) for number in cuts])
    basis = np.column_stack([np.full(len(plain), len(plain) ** -0.5), plain])
    np.testing.assert_allclose(basis.T @ basis, np.eye(len(cuts) + 1), atol=1e-12)
    assert ((plain[:, 0] > 0) == (groups.labels(1) == 2)).all()
    walk = np.linalg.matrix_power(weights / weights.sum(axis=1, keepdims=True), steps)
    np.testing.assert_allclose(np.column_stack([groups.haar(n) for n in cuts]), walk @ plain, atol=1e-6)


def test_haar_functions_are_orthonormal_and_smoothed_by_the_walk(store, points):
    assert_haar_functions(groups_here(store, smoothing=2), dense_weights(points), 2)


def test_a_team_of_workers_finds_the_same(store, points, client):
    groups = dpipe.groups(store, depth=4, smoothing=4, client=client)
    assert len(groups._hierarchy.shards) == 2
    assert_cut_as_by_eigh(groups, dense_weights(points))
    assert_haar_functions(groups, dense_weights(points), 4)


@pytest.mark.parametrize(("gap", "by", "least"), [(5, "eigenvector", 0.9), (12, "components", 1.0)])
def test_planted_nested_clusters_are_recovered(gap, by, least, tmp_path, client):
    table, cluster = nested(1600, gap)
    store = fit_here(tmp_path / "store", table, ("action",), epsilons=(1.5,), shard_rows=600)
    groups = dpipe.groups(store, depth=3, client=client)
    assert groups.tree[4].cut.by == by
    for depth in (1, 2, 3):
        assert adjusted_rand_score(cluster >> 3 - depth, groups.labels(depth)) >= least


def test_a_crumb_goes_with_the_nearer_side_and_takes_no_cut(tmp_path):
    random = np.random.default_rng(0)
    line = random.random(2000)
    points = np.column_stack([line, line + 0.05 * random.random(2000)])
    crumb = 1.5 + 0.001 * random.random((17, 2))
    groups = groups_here(fit_points(tmp_path, np.concatenate([points, crumb])), depth=1)
    labels = groups.labels()
    assert groups.tree[3].size > 700
    assert set(labels[2000:]) == set(labels[:2000][line > 0.7]) != set(labels[:2000][line < 0.3])


def test_the_dimension_is_that_of_each_group(tmp_path):
    random = np.random.default_rng(0)
    curve = np.outer(random.random(400), np.ones(4))
    sheet = 3 + random.random((600, 2)) @ np.array([[1, 1, 0, 0], [0, 0, 1, 1]])
    tree = groups_here(fit_points(tmp_path, np.concatenate([curve, sheet])), depth=1).tree
    assert [tree[2].dimension, tree[3].dimension] == pytest.approx([2, 1], rel=0.1)


def test_a_tiny_base_is_cut_down_to_its_situations(tmp_path):
    points = np.array([[0.0, 0], [1, 1], [3, 2], [7, 3], [8, 5]]).repeat(2, axis=0)
    groups = groups_here(fit_points(tmp_path, points, epsilons=(1.0,)), min_size=2)
    assert adjusted_rand_score(np.arange(5).repeat(2), groups.labels()) == 1
    assert list(groups_here(tmp_path / "store").tree) == [1]


def test_a_cut_that_did_not_converge_says_so(store, monkeypatch):
    monkeypatch.setattr(partition, "first_eigenvectors", lambda *given: fiedler.first_eigenvectors(*given, 3))
    assert not groups_here(store, depth=1, min_size=3).tree[1].cut.converged


def test_groups_belong_to_one_version_and_skip_withdrawn_rows(tmp_path):
    table, cluster = nested(400, 12)
    store = fit_here(tmp_path / "store", table.assign(key=range(400)), ("action",), id="key", epsilons=(1.5,))
    groups_here(store, depth=1)
    dpipe.withdraw(store, [0, 5])
    refit_here(store)
    with pytest.raises(dpipe.StoreError, match=r"Version 2 .* has no groups"):
        dpipe.open_groups(store, 2)
    assert len(dpipe.open_groups(store, 1).labels()) == 400
    labels = groups_here(store, depth=1).labels()
    assert adjusted_rand_score(np.delete(cluster, [0, 5]) >> 2, labels) == 1


def test_groups_are_described_in_the_users_units_and_words(tmp_path, monkeypatch):
    monkeypatch.setattr("dpipe.extensions.groups.traits.TRAITS", 20)
    random, late = np.random.default_rng(0), np.arange(300) >= 200
    days = np.where(late, 560, 0) + 7 * random.integers(-2, 3, 300) + 5 * late
    hours = np.where(late, 14.5, 23.5) + np.tile([-1, 1], 150)
    table = pd.DataFrame(
        {
            "price": np.where(late, 5000, 1200) + np.tile([-50.0, 50.0], 150),
            "noise": random.random(300),
            "level": np.where(late, "high", np.tile(["low", "medium"], 150)),
            "night": np.where(late, "no", "yes"),
            "weather": np.where(late, "hail", np.tile(["rain", "rain", "rain", "snow"], 75)),
            "seen": pd.Timestamp("2022-01-10") + pd.to_timedelta(24 * days + hours, "h"),
            "action": np.where(late, "wait", np.tile(["go", "go", "go", "wait", None], 60)),
        }
    )
    tree = groups_here(fit_here(tmp_path / "store", table, ("action",), epsilons=(2.0,)), depth=1).tree
    said = {(trait.feature, trait.here, trait.sibling) for trait in tree[2].features}
    assert said >= {
        ("price", "around 1,200", "around 5,000"),
        ("level", "between low and medium", "around high"),
        ("night", "yes in 100%", "yes in 0%"),
        ("weather", "rain in 75%", "rain in 0%"),
        ("seen", "around January", "around July"),
        ("seen", "between Monday and Tuesday", "around Saturday"),
        ("seen", *(f"around {table.seen[rows].mean().date()}" for rows in (~late, late))),
        ("seen", "around 23:30", "around 14:30"),
    }
    assert "noise" not in {feature for feature, *_ in said}
    [usual] = tree[2].actions
    assert (usual.part, usual.value, usual.share, usual.known) == ("action", "go", 0.75, 160)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"depth": 9}, "--depth is 9"),
        ({"min_size": 1}, "--min-size is 1"),
        ({"smoothing": 1.5}, "--smoothing is 1.5"),
        ({"epsilon": 0.7}, "Use one of 0.3"),
        ({"cluster": Cluster((2, 100_000_000), lambda: None)}, "Raise --memory-limit"),
    ],
)
def test_mistakes_are_refused_with_their_mend(store, options, message):
    with pytest.raises((dpipe.InputError, dpipe.StoreError), match=message):
        groups_here(store, **options)


def test_a_damaged_array_is_named_and_a_rerun_mends_it(store, tmp_path):
    store = copy_of(store, tmp_path)
    groups = groups_here(store, depth=2)
    labels = groups.labels()
    (store / groups._hierarchy.shards.folders[0] / "group" / "c.0").write_bytes(b"damaged")
    with pytest.raises(dpipe.StoreError, match="checksum"):
        groups.labels()
    assert (groups_here(store, depth=2).labels() == labels).all()


def test_a_flag_with_empty_cells_is_not_described_as_a_count(tmp_path):
    table = blobs([40, 40]).assign(lit=["yes"] * 40 + ["no"] * 30 + [None] * 10)
    tree = groups_here(fit_here(tmp_path / "store", table, ("action",)), depth=1).tree
    said = {trait.here for number in (2, 3) for trait in tree[number].features if trait.feature == "lit"}
    assert said == {f"around {mean}, if yes is 1 and empty 0.57" for mean in ("1.00", "0.14")}

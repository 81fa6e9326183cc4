"""Stored maps against dense linear algebra, through the public interface."""

import itertools

import numpy as np
import pandas as pd
import pytest
import xarray

import dpipe
from dpipe.query.info import describe
from tests import plain
from tests.tables import blobs, frame_of, mixed

pytestmark = pytest.mark.slow

FEATURES = ["x0", "x1", "x2", "weather", "night"]


@pytest.fixture(scope="module")
def repeated():
    distinct = mixed(200)
    return pd.concat([distinct, distinct.sample(100, replace=True, random_state=0)], ignore_index=True)


@pytest.fixture(scope="module")
def full_kernel(fit_paper, repeated):
    options = {"epsilons": [1.0, 0.5], "neighbors": 1000, "components": 300, "shard_rows": 60}
    return fit_paper(repeated, ["action", "gear"], materialize=True, **options)


@pytest.mark.parametrize("epsilon", [1.0, 0.5])
def test_full_kernel_with_duplicates_has_the_dense_eigenvalues(full_kernel, repeated, epsilon):
    weights = plain.affinities(plain.distances(repeated, repeated, FEATURES), epsilon)
    found = dpipe.open(full_kernel).eigenvalues(epsilon)
    assert len(found) > 100
    np.testing.assert_allclose(found, plain.eigenvalues(weights)[1 : len(found) + 1], atol=1e-5)


@pytest.mark.parametrize("level", [1, 8])
def test_map_distances_are_diffusion_distances(full_kernel, repeated, level):
    weights = plain.affinities(plain.distances(repeated, repeated, FEATURES), 0.5)
    expected = plain.diffusion_distances(weights, level)
    found = plain.pairwise(np.asarray(dpipe.open(full_kernel).map(0.5, level)))
    np.testing.assert_allclose(found, expected, atol=1e-5 * expected.max())


def test_materialized_coordinates_are_the_map(full_kernel):
    group = f"{describe(full_kernel)['maps']}/epsilon=0.5/level=8"
    stored = xarray.open_zarr(group, consolidated=False)["coordinates"].to_numpy()
    np.testing.assert_allclose(stored, dpipe.open(full_kernel).map(0.5, 8)[:], rtol=1e-6, atol=1e-30)


@pytest.mark.parametrize("key", [3, -1, slice(5, 50, 7), [7, 2, 7], (slice(4), 1), ([1, 2], [0, 1]), ..., []])
def test_a_lazy_map_indexes_like_an_array(full_kernel, key):
    lazy = dpipe.open(full_kernel).map(1.0, 1)
    np.testing.assert_array_equal(lazy[key], np.asarray(lazy)[key])
    with pytest.raises(IndexError):
        lazy[300]


def test_the_default_is_48_maps_of_a_neighbour_graph(fit_paper):
    table = mixed(400)
    base = dpipe.open(fit_paper(table, ["action", "gear"], levels=None, shard_rows=90))
    assert base.levels == [1, 2, 4, 8, 16, 32, 64, 128]
    np.testing.assert_allclose(
        np.array(base.epsilons) / base.epsilons[0], [1, 0.7, 0.64, 0.5, 0.36, 0.25], rtol=0.01
    )
    distance = plain.distances(table, table, FEATURES)
    for epsilon in base.epsilons:
        expected = plain.eigenvalues(plain.affinities(distance, epsilon, 15))
        # One trivial pair for each combination of words.
        np.testing.assert_allclose(base.eigenvalues(epsilon), expected[6:38], atol=1e-5)


def test_embedding_is_one_step_of_the_walk(full_kernel, repeated):
    base, new = dpipe.open(full_kernel), mixed(20, seed=1)
    weights = plain.affinities(plain.distances(repeated, new, FEATURES), 1.0)
    expected = weights / weights.sum(axis=1, keepdims=True) @ base.map(1.0, 7)[:]
    np.testing.assert_allclose(base.embed(new, 1.0, 8), expected, atol=1e-5 * np.abs(expected).max())


@pytest.mark.parametrize("nudge", [1e-9, 1e-4])
def test_a_nudged_situation_embeds_beside_the_stored_one(spirals_store, nudge):
    from tests.tables import spirals

    base, table = dpipe.open(spirals_store), spirals()[:100]
    stored = base.map(base.epsilons[0], 4)[:100]
    moved = base.embed(table.assign(x0=table.x0 + nudge), base.epsilons[0], 4)
    errors = np.linalg.norm(moved - stored, axis=1) / np.linalg.norm(stored, axis=1)
    assert errors.max() < (1e-5 if nudge < 1e-6 else 0.05)


@pytest.mark.parametrize(("sizes", "neighbors"), [([50] * 3, 15), ([4] * 200, 3)])
def test_components_are_counted_and_maps_stay_full(fit_paper, sizes, neighbors):
    store = fit_paper(blobs(sizes), neighbors=neighbors, components=8, shard_rows=100)
    base, widest = dpipe.open(store), describe(store)["spectra"][0]
    assert (widest["components"], widest["coordinates"]) == (len(sizes), 8)
    assert base.eigenvalues(base.epsilons[0]).max() < 1 - 1e-4


def test_a_grid_of_categories_keeps_its_repeated_eigenvalues(fit_paper):
    table = pd.DataFrame(itertools.product("abcd", "abc", "abc"), columns=["u", "v", "w"])
    table["action"] = np.where(table.u == "a", "go", "wait")
    base = dpipe.open(fit_paper(table, epsilons=[1.0], neighbors=100, components=10))
    expected = plain.eigenvalues(plain.affinities(plain.distances(table, table, "uvw"), 1.0))
    # The clusters hold 4 and 3 eigenvalues, and then 4 that a count of 10 would cut.
    np.testing.assert_allclose(base.eigenvalues(1.0), expected[1:8], atol=1e-6)
    assert expected[8] == pytest.approx(expected[11])


@pytest.mark.parametrize("rows", [2, 3, 5])
def test_a_few_equidistant_rows_give_as_many_coordinates_as_exist(fit_paper, rows):
    base = dpipe.open(fit_paper(frame_of(np.eye(rows), action=list("ababa")[:rows])))
    coordinates = base.map(base.epsilons[0], 1)[:]
    assert coordinates.shape == (rows, rows - 1)
    assert np.linalg.matrix_rank(coordinates) == rows - 1
    assert base.decide({"x0": 1, "x1": 0}).action["action"] in "ab"


def test_a_degenerate_epsilon_is_skipped_and_none_left_is_an_error(fit_paper, client):
    store = fit_paper(mixed(200), ignore="gear", epsilons=[1e-6, 0.8])
    assert dpipe.open(store).epsilons == [0.8]
    assert [skipped["epsilon"] for skipped in describe(store)["skipped_epsilons"]] == [1e-6]
    with pytest.raises(dpipe.FitError, match="--epsilons between"):
        dpipe.fit(store, epsilons=[1e-6], client=client)
    assert dpipe.open(store).version == 1


def test_a_solver_out_of_budget_leaves_the_served_version(fit_paper, client):
    store = fit_paper(
        frame_of(np.random.default_rng(0).random((3000, 2)), action=["a", "b"] * 1500), epsilons=[0.1]
    )
    with pytest.raises(dpipe.FitError, match=r"(?s)residual.*--max-products"):
        dpipe.fit(store, epsilons=[0.2], max_products=5, client=client)
    assert dpipe.open(store).epsilons == [0.1]


def test_workers_and_shards_change_nothing(fit_paper):
    table, asked = mixed(2600).drop(columns=["weather", "night"]), mixed(200, seed=1)
    options = {"epsilons": [0.2], "components": 8}
    one = fit_paper(table, ["action", "gear"], client=None, workers=1, **options)
    seven = fit_paper(table, ["action", "gear"], shard_rows=372, **options)
    assert (describe(one)["graph"]["shards"], describe(seven)["graph"]["shards"]) == (1, 7)
    one, seven = dpipe.open(one), dpipe.open(seven)
    np.testing.assert_allclose(one.eigenvalues(0.2), seven.eigenvalues(0.2), atol=1e-6)
    np.testing.assert_allclose(one.map(0.2, 1)[:], seven.map(0.2, 1)[:], atol=1e-2 * one.map(0.2, 1)[:].std())
    # Within the solver's tolerance a near tie may go either way, which moves the calibration a little.
    decided = (base.decide_many(asked).drop(columns="state") for base in (one, seven))
    pd.testing.assert_frame_equal(*decided, atol=2e-3)

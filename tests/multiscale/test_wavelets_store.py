"""Trees of stored versions, and the round that regresses on them."""

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

import dpipe
from dpipe.extensions.wavelets import growing
from dpipe.rounds.round import Round
from dpipe.selection.choose import choose
from dpipe.stages.evaluate import selecting
from tests.living import fit_here, refit_here
from tests.multiscale.running import wavelets_here

pytestmark = pytest.mark.slow


def square(rows, seed=0):
    x, y = np.random.default_rng(seed).random((2, rows))
    return pd.DataFrame({"x": x, "y": y, "action": np.where(x > y, "left", "right")})


TABLE = pd.concat([square(200), square(200)[:20]], ignore_index=True)


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return fit_here(tmp_path_factory.mktemp("wavelets") / "store", TABLE, ("action",), shard_rows=80)


def test_the_tree_is_of_the_operator_that_the_maps_are_of(tmp_path):
    store = fit_here(tmp_path / "store", TABLE, ("action",), alpha=0.5, kernel="local", epsilons=(1.0,))
    with pytest.raises(dpipe.StoreError, match="has no wavelets"):
        dpipe.open_wavelets(store)
    built, expected = wavelets_here(store), dpipe.open(store).eigenvalues(1.0)
    assert (built.info["graph"], built.info["vertices"]) == ("direct", 200)
    found = np.linalg.eigvalsh(built.tree.levels[5].power.toarray())[::-1]
    assert np.allclose(found[1 : 1 + len(expected)], expected**32, atol=1e-4)


def test_a_signal_comes_back_from_a_tree_built_on_workers(store, client):
    built, signal = dpipe.wavelets(store, client=client), TABLE[["x", "y"]].to_numpy()
    coefficients = built.forward(signal)
    assert np.allclose(built.inverse(coefficients), signal, rtol=0, atol=1e-10)
    assert np.square(coefficients[20:]).sum() < 0.01 * np.square(coefficients[1:]).sum()
    with pytest.raises(dpipe.InputError, match="220 in all"):
        built.forward(signal[1:])
    with pytest.raises(dpipe.InputError, match="of 200 rows"):
        built.tree.diffuse(1, np.ones(5))
    for level in (-1, 99, 1.5):
        with pytest.raises(dpipe.InputError, match="level is"):
            built.tree.scaling_functions(level)


def test_no_cell_joins_two_components(tmp_path):
    table = pd.concat([square(70), square(130, 1).assign(x=lambda rows: rows.x + 9)])
    built = wavelets_here(fit_here(tmp_path / "store", table, ("action",)), cells=16)
    assert not set(built.vertices[:70]) & set(built.vertices[70:])
    assert built.tree.levels[-1].size == 2


def test_a_coarsened_graph_sums_the_affinities_between_cells(store):
    built, points = wavelets_here(store, cells=30), TABLE[["x", "y"]].to_numpy()
    assert (built.info["graph"], built.info["vertices"]) == ("coarsened", 30)
    points = (points - points.min(axis=0)) / np.ptp(points, axis=0)
    distances = cdist(points, points)
    joined = distances <= np.sort(distances[:, :200], axis=1)[:, 15:16]
    cells = np.eye(30)[built.vertices]
    weights = cells.T @ (np.exp(-((distances / 0.5) ** 2)) * (joined | joined.T)) @ cells
    roots = np.sqrt(weights.sum(axis=1))
    assert np.allclose(built.tree.levels[0].power.toarray(), weights / np.outer(roots, roots), atol=1e-5)
    means = TABLE.x.groupby(built.vertices).transform("mean")
    assert np.allclose(built.inverse(built.forward(TABLE.x)), means)
    assert means.corr(TABLE.x) > 0.95


@pytest.mark.parametrize(
    ("limit", "value", "reason"),
    [
        ("MOST_REACH", 200, None),
        ("MOST_REACH", 50, "fill in"),
        ("MOST_ENTRIES", 20_000, "fill in"),
        ("MOST_SPARSE_VERTICES", 150, "over 150 nodes"),
    ],
)
def test_it_says_whether_it_coarsened_and_why(store, monkeypatch, limit, value, reason):
    # A size of its own keeps each case from finding another's tree.
    monkeypatch.setattr(growing, "MOST_DENSE_VERTICES", 40 + value % 37)
    monkeypatch.setattr(growing, limit, value)
    info = wavelets_here(store).info
    assert reason in info["reason"] if reason else info["graph"] == "direct"
    assert (info["vertices"] < 200) == bool(reason)


@pytest.mark.parametrize("option", [{"precision": 2.0}, {"epsilon": 0.123}, {"cells": 10**6}])
def test_bad_options_are_refused(store, option):
    with pytest.raises(dpipe.InputError, match=next(iter(option))):
        dpipe.wavelets(store, **option)


def test_the_round_is_scored_blind_and_can_be_served_and_refitted(tmp_path, monkeypatch):
    def favouring(direct, diffusing, row_scores, units, **options):
        _, steps = choose(direct, diffusing, row_scores, units, **options)
        finest = max(row_scores, key=lambda round: round.functions)
        return (Round(kind="weighted", k=3), finest), steps | {"diffusion": finest, "served": finest}

    monkeypatch.setattr(selecting, "choose", favouring)
    table, fresh, store = square(300), square(100, seed=1), tmp_path / "store"
    table["coin"] = np.random.default_rng(2).choice(["heads", "tails"], 300)
    fit_here(store, table, ("action", "coin"), method="auto", guide=False, wavelets=True)
    served = dpipe.open(store)._served
    assert served.rounds[-1].kind == "wavelet"
    # With a function for each node, a held-out action that leaked would be given back.
    assert served.version.evaluation.scores.part_scores["coin"] < 0.8
    assert (dpipe.open(store).decide_many(fresh).action == fresh.action).mean() > 0.9
    assert dpipe.open(store).decide({"x": 0.9, "y": 0.1}).precedents
    dpipe.add(store, fresh[:10].assign(coin="heads"))
    assert refit_here(store).outcome == "served"

"""A few far values must not squeeze the rest of their column together."""

import numpy as np
import pandas as pd
import pytest

import dpipe
from dpipe.ingest.profiles.value_sample import ValueSample
from dpipe.ingest.sources.gather import gather
from dpipe.living.ingest import add
from dpipe.progress import Progress
from dpipe.query.info import describe
from dpipe.space.distance import Distance
from dpipe.space.encoder import Encoder
from dpipe.space.features.feature import Feature
from dpipe.space.schema import Schema
from tests.living import fit_here, refit_here
from tests.tables import frame_of, served

RANDOM = np.random.default_rng(0)
UNIFORM = RANDOM.random(5000)
FLOAT_MIN = -3.4028235e38


def bulk_of(*pieces):
    values = np.concatenate(pieces)
    bulk = ValueSample().plus(values).bulk(len(values))
    return bulk and (bulk.low, bulk.high)


@pytest.mark.parametrize(
    ("usual", "far"),
    [
        (UNIFORM, [FLOAT_MIN] * 6),
        (UNIFORM, [-1e12]),
        (UNIFORM, [-999] * 4000),
        (UNIFORM, [-1e30, 50, 1e4, 1e9]),
        (UNIFORM, 1e6 * (1 + UNIFORM[:100])),
        (1.7e9 + UNIFORM, [0, 2**31 - 1]),
        (np.arange(500) % 2, [FLOAT_MIN] * 6),
        (np.arange(500) % 5, [9999] * 150),
        (UNIFORM[:12], [1e6]),
    ],
    ids=["six", "one", "most", "all sizes", "wrong unit", "offset", "flag", "rating", "few rows"],
)
def test_the_range_is_that_of_the_usual_values(usual, far):
    assert bulk_of(usual, far) == pytest.approx((usual.min(), usual.max()), abs=0.05 * np.ptp(usual))


@pytest.mark.parametrize(
    "values",
    [
        RANDOM.normal(size=5000),
        RANDOM.lognormal(0, 1.5, 5000),
        np.r_[np.zeros(5000), 1e6, 1e6],
        np.r_[np.zeros(5000), 1e-3, 100, 250, 900],
        np.r_[np.zeros(5000), RANDOM.lognormal(5, 1, 50)],
        np.r_[UNIFORM[:700], 1000 + UNIFORM[:300]],
    ],
    ids=["normal", "heavy tail", "rare flag", "rare amounts", "mostly zero", "two clusters"],
)
def test_an_honest_column_keeps_its_whole_range(values):
    assert bulk_of(values) is None


def test_the_sample_does_not_depend_on_order_or_pieces():
    values = RANDOM.integers(700, size=3000).astype(float)
    pieces = [ValueSample().plus(piece) for piece in np.array_split(np.sort(values), 7)]
    assert ValueSample.join(pieces) == ValueSample().plus(values)


def test_far_values_keep_their_order_and_their_angles():
    features = Feature("a", "number", 0, 10, extremes=(-1e6, 900)), Feature("b", "number", 0, 10)
    raw = np.c_[[-1e6, -500, 0, 5, 10, 60, 900, 2000], np.full(8, 7.0)]
    encoder = Encoder(Schema(features, ()))
    points = [encoder.encode_one({"a": a, "b": b})[0] for a, b in raw]
    scaled = np.array([point.numbers[0, 0] for point in points])
    assert (np.diff(scaled) > 0.1).all()
    assert scaled[[0, 2, 3, 4, 6]].tolist() == [-1, 0, 0.5, 1, 2]
    cosine = Distance((1.0, 1.0), cosine=tuple(feature.bounds for feature in features))
    found = np.concatenate([cosine(point).numbers for point in points])
    np.testing.assert_allclose(found, raw / np.linalg.norm(raw, axis=1, keepdims=True), atol=1e-5)


def table(rows, seed):
    points = np.random.default_rng(seed).random((rows, 3))
    return frame_of(points, action=np.array(list("abc"))[(3 * points[:, 0]).astype(int)])


def right(store, asked):
    return (dpipe.open(store).decide_many(asked).action == asked.action).mean()


@pytest.mark.parametrize(
    ("method", "far"),
    [
        ("paper", [FLOAT_MIN] * 6),
        ("paper", [-1e12]),
        pytest.param("auto", [FLOAT_MIN] * 6, marks=pytest.mark.slow),
        pytest.param("auto", [-1e12], marks=pytest.mark.slow),
    ],
)
def test_the_column_that_matters_still_counts(tmp_path, method, far):
    past = table(600, 0)
    past.loc[: len(far) - 1, ["x0", "action"]] = far[0], "alarm"
    past.loc[20:24, "x0"] = None
    store = fit_here(tmp_path / "store", past, ["action"], method=method)
    assert right(store, table(300, 1)) > 0.9
    # The paper's vote is not graded, so six rows lose it wherever they lie.
    assert len(far) == 1 or method == "paper" or right(store, past[: len(far)]) == 1
    assert 0.4 < served(store).version.schema.features[0].mean < 0.6
    assert any(f"--missing={far[0]:.15g}" in warning for warning in describe(store)["warnings"])


def test_added_and_asked_far_values_spoil_no_other_row(tmp_path):
    store = fit_here(tmp_path / "store", table(600, 0), ["action"])
    late, asked = table(40, 2), table(300, 1)
    late.loc[:5, "x0"] = FLOAT_MIN
    asked.loc[0, "x0"] = -1e12
    add(str(store), gather(late), None, Progress())
    assert right(store, asked) > 0.9
    assert dpipe.open(store).decide(asked.drop(columns="action").iloc[0].to_dict()).unused == ("x0",)
    assert refit_here(store).outcome == "served"
    assert right(store, asked) > 0.9


def test_a_date_that_means_never_leaves_the_others_apart(tmp_path):
    days = np.random.default_rng(0).integers(300, size=600)
    dates = (pd.Timestamp("2024-01-01") + pd.to_timedelta(days, "D")).strftime("%Y-%m-%d")
    rows = table(600, 0)[["x1"]].assign(due=dates, action=np.where(days < 150, "early", "late"))
    rows.loc[:3, "due"] = "9999-12-31"
    assert right(fit_here(tmp_path / "store", rows[:450], ["action"]), rows[450:]) > 0.9

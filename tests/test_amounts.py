import numpy as np
import pandas as pd
import pytest

import dpipe
from dpipe.cluster.connection import IN_PROCESS
from dpipe.ingest.sources.gather import gather
from dpipe.learn.models import find_says
from dpipe.progress import Progress
from dpipe.query.info import describe
from dpipe.rounds.medians import MIDDLE, medians_of
from dpipe.rounds.votes import Ballots, Values
from dpipe.selection.calibrate import conformal_margin
from dpipe.space.parts.scale import codes_at
from dpipe.stages.scoring import score_table
from tests.living import copy_of, fit_here, refit_here
from tests.tables import frame_of, served

BANDS = {"A": (5, 8), "B": (10, 13), "C": (15, 20)}


def prices(rows, seed=0):
    """Synthetic. The noise is ten times as large where x1 is above a half."""
    random = np.random.default_rng(seed)
    points = random.random((rows, 3))
    noise = np.where(points[:, 1] > 0.5, 10, 1) * random.normal(size=rows)
    keys = [f"{seed}-{row}" for row in range(rows)]
    return frame_of(points, price=(200 + 100 * points[:, 0] + noise).round(2), key=keys)


def loans(rows, seed=0):
    """Synthetic. The features leave the grade in doubt, and the grade bounds the rate."""
    random = np.random.default_rng(seed)
    points = random.random((rows, 2))
    grades = np.array(list(BANDS))[np.digitize(points[:, 0] + 0.2 * random.normal(size=rows), [0.35, 0.65])]
    low, high = np.array([BANDS[grade] for grade in grades]).T
    return frame_of(points, grade=grades, rate=(low + (high - low) * points[:, 1]).round(2))


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return fit_here(
        tmp_path_factory.mktemp("amounts") / "store", prices(1200), ("price",), id="key", method="auto"
    )


def test_the_weighted_median_is_that_of_repeated_amounts():
    random = np.random.default_rng(0)
    positions = random.integers(-8, 8, (30, 6)) / 4
    copies = np.array([random.multinomial(50, np.ones(6) / 6) for _ in positions])
    copies[3] = 0
    nodes = np.zeros(positions.shape, int)
    slots = np.arange(positions.size)
    ballots = Ballots(
        Values((1,)), nodes, copies, slots, copies.ravel(), codes_at(positions).reshape(-1, 1), slots
    )
    medians = medians_of(ballots, np.ones(positions.shape), 0)
    assert medians.has_voters.tolist() == [row != 3 for row in range(30)]
    half = round(25 * MIDDLE)
    for row in np.flatnonzero(medians.has_voters):
        repeated = np.sort(positions[row].repeat(copies[row]))
        centre = repeated[25 - half : 25 + half].mean()
        assert medians.centres[row] == pytest.approx(centre, abs=1e-9)
        assert medians.deviations[row] == pytest.approx(np.abs(repeated - centre).mean())


def test_a_conformal_range_needs_nine_rows_and_takes_the_right_rank():
    assert conformal_margin(np.ones(8), np.ones(8)).factor is None
    margin = conformal_margin(np.arange(1.0, 100), np.ones(99))
    assert margin.factor * (1 + margin.floor) == pytest.approx(90)


def test_measurements_are_decided_with_ranges_that_cover_and_follow_the_noise(store):
    fresh = prices(3000, seed=1)
    decided = dpipe.open(store).decide_many(fresh)
    assert list(decided.columns[:4]) == ["price", "price_low", "price_high", "unfamiliar"]
    # No method can err by less than the noise does: 4.4.
    assert (decided["price"] - fresh["price"]).abs().mean() < 5.2
    assert 0.87 < fresh["price"].between(decided["price_low"], decided["price_high"]).mean() < 0.93
    widths = (decided["price_high"] - decided["price_low"]).groupby(fresh["x1"] > 0.5).median()
    assert widths[True] > 1.5 * widths[False]


def test_one_decision_is_the_table_s_and_rests_on_its_precedents(store):
    base = dpipe.open(store)
    fresh = prices(20, seed=2)
    for situation, row in zip(fresh.to_dict("records"), base.decide_many(fresh).itertuples(), strict=True):
        decision = base.decide(situation, min_confidence=0.99)
        assert decision.action == {"price": row.price}
        assert decision.to_dict()["ranges"] == {"price": [row.price_low, row.price_high]}
        assert (decision.confidence, decision.alternatives) == ({}, [])
        theirs = [float(precedent.values["price"]) for precedent in decision.precedents]
        assert min(theirs) <= row.price <= max(theirs)
        assert sum(precedent.share for precedent in decision.precedents) == pytest.approx(1)
    assert base.decide(situation, accept=lambda action: False).action == {"price": None}


def test_an_unfamiliar_situation_gets_the_range_of_most_amounts(store):
    decision = dpipe.open(store).decide({"x0": 9, "x1": 9, "x2": 9})
    low, high = decision.ranges["price"]
    assert decision.unfamiliar
    assert prices(1200)["price"].between(low, high).mean() >= 0.9


def test_the_scores_are_scikit_learn_s(store):
    from sklearn.metrics import mean_absolute_error, r2_score

    fresh = prices(500, seed=3)
    decided = dpipe.open(store).decide_many(fresh)
    scores = score_table(str(store), gather(fresh), IN_PROCESS, Progress())
    truth = fresh["price"]
    median = np.full(500, prices(1200)["price"].quantile(0.5, interpolation="lower"))
    assert scores["amounts"]["price"] == pytest.approx(
        {
            "mean_absolute_error": mean_absolute_error(truth, decided["price"]),
            "r2": r2_score(truth, decided["price"]),
            "median": median[0],
            "error_of_median": mean_absolute_error(truth, median),
            "r2_of_median": r2_score(truth, median),
            "coverage": truth.between(decided["price_low"], decided["price_high"]).mean(),
            "mean_width": (decided["price_high"] - decided["price_low"]).mean(),
        }
    )
    deviation = (prices(1200)["price"] - median[0]).abs().mean()
    assert scores["score"] == pytest.approx(1 - mean_absolute_error(truth, decided["price"]) / deviation)


def test_late_amounts_vote_beyond_the_fitted_range_and_are_fitted(store, tmp_path):
    store = copy_of(store, tmp_path)
    late = prices(60, seed=4).assign(x0=lambda rows: 3 + rows["x0"] / 10, price=5000.0)
    dpipe.add(store, late)
    situation = late.iloc[0].to_dict()
    assert dpipe.open(store).decide(situation).action["price"] == pytest.approx(5000, rel=0.05)
    dpipe.withdraw(store, list(late["key"]))
    dpipe.add(store, prices(100, seed=5))
    done = refit_here(store)
    assert (done.outcome, done.full) == ("served", False)


def test_a_table_in_another_unit_is_held_back(store, tmp_path):
    cents = prices(200, seed=6).assign(price=lambda rows: 100 * rows["price"])
    assert dpipe.add(copy_of(store, tmp_path), cents)["held_back"]


@pytest.mark.parametrize("method", ["paper", pytest.param("auto", marks=pytest.mark.slow)])
def test_the_rate_agrees_with_the_grade(method, tmp_path):
    table = loans(900)
    table.loc[::7, "rate"] = None
    base = dpipe.open(fit_here(tmp_path / "store", table, ("grade", "rate"), method=method))
    decided = base.decide_many(loans(1000, seed=1))
    low, high = np.array([BANDS[grade] for grade in decided["grade"]]).T
    assert decided["rate"].between(low, high).mean() > 0.995
    complete = dpipe.open(fit_here(tmp_path / "complete", loans(300), ("grade", "rate")))
    others = [
        each.action
        for x0 in np.linspace(0, 1, 20)
        for each in complete.decide({"x0": x0, "x1": 0.5}).alternatives
    ]
    assert others
    assert all(BANDS[other["grade"]][0] <= other["rate"] <= BANDS[other["grade"]][1] for other in others)


@pytest.mark.slow
def test_many_amounts_at_one_situation_are_tallied_in_bounded_room(tmp_path):
    random = np.random.default_rng(0)
    kinds = random.integers(4, size=8000)
    table = pd.DataFrame(
        {"kind": np.array(list("abcd"))[kinds], "wait": 10 * kinds + random.exponential(size=8000)}
    )
    store = fit_here(tmp_path / "store", table, ("wait",), components=2)
    assert len(served(store).node_index.situations["weighted"].rows("tallies").chunk(0)) <= 4 * 10 * 15
    assert dpipe.open(store).decide({"kind": "c"}).action["wait"] == pytest.approx(20 + np.log(2), abs=0.08)


@pytest.mark.slow
@pytest.mark.parametrize(
    "change",
    [
        lambda price: 1e9 + price,
        lambda price: 1e-9 * price,
        lambda price: -price,
        lambda price: np.exp(price / 10 - 20),
        lambda price: price.where(price.index != 7, 1e15),
    ],
)
def test_any_scale_of_amounts_keeps_their_order(change, tmp_path):
    table = prices(600).drop(columns="key")
    base = dpipe.open(
        fit_here(tmp_path / "store", table.assign(price=change(table["price"])), ("price",), method="auto")
    )
    fresh = prices(300, seed=1)[10:]
    assert base.decide_many(fresh)["price"].corr(change(fresh["price"]), method="spearman") > 0.93


def test_whole_numbers_are_amounts_when_named(tmp_path):
    table = prices(300).drop(columns="key").assign(price=lambda rows: (rows["x0"] * 12).round().astype(int))
    assert describe(fit_here(tmp_path / "found", table, ("price",)))["parts"] == {"price": "category"}
    store = fit_here(tmp_path / "named", table, (), amount=("price",))
    assert describe(store)["parts"] == {"price": "amount"}
    decided = dpipe.open(store).decide_many(table)["price"]
    assert decided.dtype == int
    assert (decided - table["price"]).abs().mean() < 1


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (
            prices(300).astype(str).assign(price=lambda t: t["price"].where(t.index != 41, "lots")),
            {},
            "row 42.*'lots'",
        ),
        (prices(300), {"amount": ("x0",)}, "only a part of the action"),
    ],
)
def test_mistakes_are_named(table, options, message, tmp_path):
    with pytest.raises(dpipe.InputError, match=message):
        fit_here(tmp_path / "store", table, ("price",), **options)


def test_models_that_all_point_the_wrong_way_keep_their_default_says():
    truth = np.linspace(-9, 9, 50)
    says = find_says({"forest": -truth, "ridge": -2 * truth}, truth, {"forest": 0.1, "ridge": 0.3})
    assert says == {"forest": 0.25, "ridge": 0.75}


@pytest.mark.slow
def test_more_codes_do_not_turn_a_category_into_an_amount(tmp_path):
    table = (
        prices(480).drop(columns="key").assign(price=lambda rows: 1000 + 37 * (rows["x0"] * 48).astype(int))
    )
    store = fit_here(tmp_path / "store", table, ("price",))
    dpipe.add(store, table[:7].assign(x0=2 + np.arange(7), price=9000 + 100 * np.arange(7)))
    refit_here(store)
    assert describe(store)["parts"] == {"price": "category"}


def test_a_few_dozen_rates_are_an_amount(tmp_path):
    table = prices(200).drop(columns="key").assign(price=lambda rows: 5.31 + (rows["x0"] * 30).astype(int))
    assert describe(fit_here(tmp_path / "store", table, ("price",)))["parts"] == {"price": "amount"}

import shutil

import numpy as np
import pandas as pd
import pytest
from scipy.stats import betabinom, norm

import dpipe
from benchmarks import monitoring as streams
from dpipe.cluster.connection import IN_PROCESS
from dpipe.living.monitoring import significance
from dpipe.living.monitoring.significance import Rate
from dpipe.query.info import describe
from tests.living import QUICK, fit_here
from tests.production.clients import record


@pytest.mark.parametrize("wrong", [0, 3, 40])
def test_the_limit_of_a_rate_is_the_beta_binomials(wrong):
    limit = betabinom(500, wrong + 0.5, 200 - wrong + 0.5).isf(0.01)
    risen = [
        significance.rate_has_risen(Rate(wrong / 200, 200), Rate(k / 500, 500), 0.01)
        for k in (limit, limit + 1)
    ]
    assert risen == [False, True]


def test_copies_of_a_row_count_about_once():
    values = np.random.default_rng(0).random(100).repeat(10)
    assert 90 < streams.observed(values, 10).independent_rows <= 100


@pytest.mark.slow
@pytest.mark.parametrize(
    "alerts",
    [
        lambda random: streams.category_alerts(random, 300, 0.7),
        lambda random: streams.category_alerts(random, 3000, 0.97),
        lambda random: streams.category_alerts(random, 1000, 0.9, group=10),
        lambda random: streams.amount_alerts(random, 300),
        lambda random: streams.cost_alerts(random, 3000),
    ],
)
def test_under_one_steady_run_in_a_hundred_alerts(alerts):
    def any_alert(random):
        return alerts(random) or streams.situation_alerts(random, 300, rows=200)

    assert streams.share(any_alert, 1500) < 0.01


def test_a_fall_of_five_points_is_found_about_as_often_as_the_monitor_says():
    assert streams.share(lambda random: streams.category_alerts(random, 3000, 0.9, 0.05), 200) > 0.9
    before, after = (streams.observed(np.arange(rows) % 5 == 0) for rows in (500, 1000))
    fall = significance.detectable_fall(before, after, 1)
    assert 0.8 < streams.share(lambda random: streams.category_alerts(random, 500, 0.8, fall), 200) < 0.97


def test_a_fall_is_found_almost_as_often_as_the_best_test_would():
    best = streams.best_chance(1000, 0.8, 0.05)
    assert best == pytest.approx(
        norm.cdf(0.05 / np.sqrt(2 * 0.225 * 0.775 / 1000) - norm.isf(0.01)), abs=0.01
    )
    assert streams.share(lambda random: streams.category_alerts(random, 1000, 0.8, 0.05), 400) > best - 0.08


@pytest.mark.slow
def test_with_costs_it_alerts_on_the_mean_cost_though_the_accuracy_holds(tmp_path):
    def stream(rows, seed, *, cheap, dear):
        """Synthetic. `cheap` of the high risks are sound after all, and `dear` of the low ones are not."""
        random = np.random.default_rng(seed)
        risk = random.choice([0.0, 1.0], rows) + 0.3 * random.random(rows)
        is_flipped = random.random(rows) < np.where(risk > 0.5, cheap, dear)
        return pd.DataFrame({"risk": risk, "loan": np.where((risk > 0.5) ^ is_flipped, "refuse", "grant")})

    schema = tmp_path / "schema.toml"
    schema.write_text("[costs.loan]\nrefuse = { grant = 20 }\ngrant = { refuse = 2 }\n")
    store = tmp_path / "store"
    past = stream(3000, 0, cheap=0.25, dear=0)
    base = dpipe.fit(store, past, "loan", schema=schema, client=IN_PROCESS, **QUICK)
    table = stream(500, 1, cheap=0, dear=0.2)
    is_wrong = base.decide_many(table)["loan"] != table["loan"]
    dpipe.confirm(store, table.assign(id=record(store, table.to_dict("records"))))
    found = dpipe.monitor(store)
    loan = found["parts"]["loan"]
    assert loan["mean_cost"] == pytest.approx((is_wrong * np.where(table["loan"] == "refuse", 20, 2)).mean())
    promised = describe(store)["held_out"]["costs"]["served"]["mean"]
    assert loan["promised"]["mean_cost"] == pytest.approx(promised)
    assert "accuracy" not in loan["alerts"]
    assert any(alert.startswith("The mean cost of 'loan' has risen") for alert in found["alerts"])


TOPICS = ["my card has not come", "the payment was taken twice", "please close my account", "I lost my phone"]


def customers(rows, seed, *, changed=False):
    """Synthetic, with every kind of feature. `asked` tells the time, and `age` never changes."""
    random = np.random.default_rng(seed)
    risk = random.random(rows)
    topics = random.choice(TOPICS, rows, p=[0.55, 0.15, 0.15, 0.15] if changed else None)
    days = pd.to_timedelta(random.random((2, rows)).ravel() * 300, "D").round("D")
    is_flipped = random.random(rows) < 0.02
    return pd.DataFrame(
        {
            "risk": risk,
            "age": random.integers(18, 80, rows),
            "income": random.lognormal(0.5 * changed, 1, rows),
            "debt": np.where(random.random(rows) < (0.3 if changed else 0.05), np.nan, random.random(rows)),
            "region": random.choice(["north", "south", "isles" if changed else "east"], rows),
            "shop": [f"shop {number}" for number in random.integers(400, size=rows)],
            "joined": (pd.Timestamp("2020-01-01") + days[:rows] * (0.6 if changed else 1)).strftime(
                "%Y-%m-%d"
            ),
            "asked": (pd.Timestamp("2024-01-01") + pd.Timedelta(days=300 * seed) + days[rows:]).strftime(
                "%Y-%m-%d"
            ),
            "message": [f"{topic}, order {random.integers(10**4)}" for topic in topics],
            "loan": np.where((risk > 0.5) ^ is_flipped, "no", "yes"),
            "limit": (1000 * (1 - risk) + 30 * random.normal(size=rows)).round(1),
        }
    )


@pytest.fixture(scope="module")
def lender(tmp_path_factory):
    store = tmp_path_factory.mktemp("lender") / "store"
    dpipe.fit(
        store,
        customers(1500, 0),
        ["loan", "limit"],
        text="message",
        amount="limit",
        client=IN_PROCESS,
        **QUICK,
    )
    return store


def run_stream(lender, folder, table):
    store = shutil.copytree(lender, folder / "store")
    ids = record(store, table.drop(columns=["loan", "limit"]).to_dict("records"))
    assert dpipe.confirm(store, table[["loan", "limit"]].assign(id=ids))["unknown"] == 0
    return store, dpipe.monitor(store)


@pytest.mark.slow
def test_a_steady_stream_has_no_alert_though_time_moves_on(lender, tmp_path):
    table = customers(600, 1)
    decided = dpipe.open(lender).decide_many(table)
    _, found = run_stream(lender, tmp_path, table)
    assert found["alerts"] == []
    assert found["parts"]["loan"]["accuracy"] == pytest.approx((decided["loan"] == table["loan"]).mean())
    limit = found["parts"]["limit"]
    assert limit["mean_absolute_error"] == pytest.approx((decided["limit"] - table["limit"]).abs().mean())
    assert limit["coverage"] == pytest.approx(
        table["limit"].between(decided["limit_low"], decided["limit_high"]).mean()
    )


@pytest.mark.slow
def test_each_kind_of_drift_and_of_worse_answers_is_named_and_reported(lender, tmp_path):
    table = customers(600, 1, changed=True)
    table.loc[::3, "loan"] = "no"
    table.loc[::3, "limit"] += 800
    store, found = run_stream(lender, tmp_path, table)
    assert {each["feature"]: each["change"] for each in found["drifted"]} == {
        "income": "higher",
        "debt": "more often empty",
        "region": "different",
        "joined": "lower",
        "message": "different",
    }
    assert "accuracy" in found["parts"]["loan"]["alerts"]
    assert found["parts"]["limit"]["alerts"] == ["mean_absolute_error", "coverage"]
    assert "has drifted: it is higher" in dpipe.write_report(store, tmp_path / "report.html").read_text()


@pytest.mark.slow
def test_a_fall_of_five_points_is_found_end_to_end(tmp_path):
    def stream(rows, seed, noise):
        random = np.random.default_rng(seed)
        points = random.random((rows, 2))
        is_high = (points[:, 0] > 0.5) ^ (random.random(rows) < noise)
        return pd.DataFrame({"a": points[:, 0], "b": points[:, 1], "action": np.where(is_high, "go", "wait")})

    store = fit_here(tmp_path / "store", stream(10_000, 0, 0.03), "action")
    for seed, noise, alerts in [(1, 0.03, False), (2, 0.083, True)]:
        table = stream(1000, seed, noise)
        dpipe.confirm(store, table.assign(id=record(store, table.to_dict("records"))))
        assert ("accuracy" in dpipe.monitor(store)["parts"]["action"]["alerts"]) == alerts

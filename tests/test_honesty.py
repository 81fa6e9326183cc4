"""Reported scores must not flatter."""

import numpy as np
import pandas as pd
import pytest

import dpipe
from dpipe.query.info import describe
from dpipe_app.cli.summary import summarise_version
from dpipe_storage.mapped import map_chunk
from tests.tables import frame_of, mixed, served, spirals

pytestmark = pytest.mark.slow


def reported(store):
    opened = served(store)
    folder, source = opened.version.evaluation.folder, opened.store
    experiences, codes = (map_chunk(source, f"{folder}/{name}") for name in ("experiences", "predictions"))
    return pd.Series(np.array(opened.values["action"])[codes[:, 0]], experiences)


@pytest.mark.parametrize("method", ["paper", "auto"])
def test_shuffled_actions_score_as_chance(fit, method):
    table = (
        mixed(4000)
        .drop(columns="gear")
        .assign(action=np.random.default_rng(1).permutation(list("abcd") * 1000))
    )
    info = describe(fit(table, method=method, epsilons=[0.5, 0.25]))
    low, high = info["held_out"]["interval"]
    # Three standard errors, since a 95% interval misses in one draw of the folds in twenty.
    assert abs(info["score"] - 0.25) < 0.75 * (high - low) and low < 0.25 and high < low + 0.1
    assert not info["selection"]["warnings"]
    assert "Diffusion helps" not in summarise_version(info)
    assert method == "paper" or not info["selection"]["diffusion_used"]


@pytest.mark.parametrize("method", ["paper", "auto"])
def test_the_reported_rows_actions_change_no_choice_and_no_prediction(fit, method):
    table, options = spirals(known=0.2), {"method": method, "levels": [4, 512], "shard_rows": 500}
    before = fit(table, **options)
    rows = reported(before).index
    table.loc[rows, "action"] = table.action[rows].map({"left": "right", "right": "left"})
    after = fit(table, **options)
    assert served(after).version.evaluation.choice == served(before).version.evaluation.choice
    pd.testing.assert_series_equal(reported(after), reported(before))
    assert describe(after)["score"] == pytest.approx(1 - describe(before)["score"])
    assert describe(before)["score"] > 0.8


def test_groups_are_held_out_whole(fit):
    random = np.random.default_rng(0)
    site = np.arange(200).repeat(10)
    points = random.random((200, 3))[site] + 1e-3 * random.random((2000, 3))
    table = frame_of(points, site=site, action=random.choice(list("ab"), 200)[site])
    forgotten = describe(fit(table, ignore="site", epsilons=[0.3]))
    assert forgotten["score"] > 0.95 and "--group site" in summarise_version(forgotten)
    grouped = fit(table, group="site", epsilons=[0.3])
    assert set(table.site[reported(grouped).index].value_counts()) == {10}
    low, high = describe(grouped)["held_out"]["interval"]
    # As wide as its 20 sites warrant, not its 200 rows.
    assert describe(grouped)["score"] < 0.8 and high - low > 0.3


def test_time_holds_out_the_latest_rows(fit):
    days = pd.Timestamp("2020-01-01") + pd.to_timedelta(np.random.default_rng(0).permutation(500), "D")
    table = mixed(500).assign(day=days.strftime("%Y-%m-%d"))
    store = fit(table, ignore="gear", time="day", epsilons=[0.5])
    assert set(reported(store).index) == set(table.day.sort_values().index[-50:])
    assert describe(store)["selection"]["rows"] == 50


def test_evaluate_scores_what_decide_serves_with_weights_and_unknown_parts(fit, client, tmp_path):
    (tmp_path / "schema.toml").write_text("[weights]\naction = 3\ngear = 1\n")
    table, new = mixed(500), mixed(300, seed=1)
    store = fit(table, ["action", "gear"], schema=tmp_path / "schema.toml", epsilons=[0.5])
    new.loc[::3, "gear"], new.loc[::5, "action"], new.loc[1, "action"] = None, None, "never seen"
    decided, scores = dpipe.open(store).decide_many(new), dpipe.evaluate(store, new, client=client)
    known = new[["action", "gear"]].notna()
    right, rows = decided[["action", "gear"]] == new[["action", "gear"]], known.any(axis=1)
    usual = new[["action", "gear"]] == table[["action", "gear"]].mode().iloc[0]
    assert (scores["rows"], scores["overlap"]) == (rows.sum(), 0)
    assert scores["score"] == pytest.approx(((right @ [3, 1]) / (known @ [3, 1]))[rows].mean())
    assert scores["majority_score"] == pytest.approx(((usual @ [3, 1]) / (known @ [3, 1]))[rows].mean())
    assert scores["exact_match"] == pytest.approx((right == known).all(axis=1)[rows].mean())


@pytest.mark.parametrize(("role", "expected"), [("ignore", 30), ("id", 50), ("group", 50)])
def test_evaluate_counts_and_warns_of_overlap(fit, client, caplog, role, expected):
    table = mixed(200).drop(columns="gear").assign(key=[f"k{i}" for i in range(200)])
    store = fit(table, epsilons=[0.5], shard_rows=60, **{role: "key"})
    fresh = mixed(70, seed=1).assign(key=[f"k{i}" for i in range(180, 250)])
    assert dpipe.evaluate(store, pd.concat([table[:30], fresh]), client=client)["overlap"] == expected
    assert f"holds {expected} of the 100 rows" in caplog.text


def test_the_summary_admits_no_gain_over_one_usual_action(fit):
    table = mixed(2000).assign(action=np.where(np.random.default_rng(1).random(2000) < 0.95, "No", "Up"))
    info = describe(fit(table, ignore="gear", epsilons=[0.5]))
    assert info["majority_score"] == pytest.approx(0.95, abs=0.03)
    assert "no useful gain" in summarise_version(info)

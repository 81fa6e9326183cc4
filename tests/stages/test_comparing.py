"""Comparing two versions, and the mean cost of one, against plain counts of their decisions."""

import numpy as np
import pandas as pd
import pytest

import dpipe
from dpipe.cluster.connection import IN_PROCESS
from dpipe.query.info import describe
from dpipe_app.cli.changes import summarise_gate
from dpipe_app.cli.comparing import summarise_comparison
from dpipe_app.cli.summary import summarise_scores, summarise_version
from tests.living import QUICK, fit_here, halves
from tests.report.pages import page_of


def with_amount(frame):
    return frame.assign(price=100 * frame.iloc[:, 0])


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """Version 1 has few rows, half of them wrong, and version 2 has many right ones more."""
    store = tmp_path_factory.mktemp("comparing") / "store"
    first = with_amount(halves(60))
    first.loc[::2, "action"] = "go"
    fit_here(store, first, ("action", "price"), id="key", amount=("price",))
    return fit_here(store, with_amount(halves(600, seed=1)), ("action", "price"), id="key", amount=("price",))


def test_a_table_shows_the_changes_and_scores_only_rows_that_neither_version_holds(store, tmp_path):
    asked = with_amount(pd.concat([halves(200, seed=2), halves(600, seed=1)[:50]], ignore_index=True))
    result = dpipe.compare(store, 1, 2, asked, output=tmp_path / "changed.csv")
    before, after = (dpipe.open(store, number).decide_many(asked) for number in (1, 2))
    action = result["parts"]["action"]
    is_changed = before.action != after.action
    assert (result["rows"], result["overlap"], action["scored"]) == (250, 50, 200)
    assert action["changed"] == sum(change["rows"] for change in action["changes"]) == is_changed.sum() > 10
    assert action["figures"] == pytest.approx(
        [(d.action == asked.action)[:200].mean() for d in (before, after)]
    )
    errors = [(decided.price - asked.price)[:200].abs().mean() for decided in (before, after)]
    assert result["parts"]["price"]["figures"] == pytest.approx(errors, rel=1e-3)
    listed = pd.read_csv(tmp_path / "changed.csv").set_index("key")
    assert len(listed) == result["changed"]
    assert listed.action_after[asked.key[is_changed]].tolist() == after.action[is_changed].tolist()
    assert summarise_comparison(result, "asked").count("so version 2 is better") == 2
    assert "so version 2 is better" in summarise_comparison(dpipe.compare(store, 2, 1, asked), "asked")


def test_the_changed_rows_are_json_lines_in_a_file_of_that_name(store, tmp_path):
    result = dpipe.compare(store, 1, 2, with_amount(halves(50, seed=2)), output=tmp_path / "changed.jsonl")
    listed = pd.read_json(tmp_path / "changed.jsonl", lines=True)
    assert len(listed) == result["changed"] > 0 and "action_after" in listed


def test_a_table_without_actions_shows_only_the_changes(store):
    result = dpipe.compare(store, 1, 2, halves(50, seed=2).drop(columns="action"))
    assert result["changed"] and result["parts"]["action"]["figures"] is None
    assert "No row can tell" in summarise_comparison(result, "asked")


def test_without_a_table_the_rows_are_hidden_from_both(store):
    result = dpipe.compare(store, 1, 2)
    held_out = describe(store)["held_out"]
    assert 0.85 * held_out["rows"] <= result["rows"] <= held_out["rows"]
    first, second = result["parts"]["action"]["figures"]
    assert first < second == pytest.approx(held_out["part_scores"]["action"], abs=0.03)
    assert dpipe.compare(store, 2, 2)["changed"] == 0


@pytest.mark.slow
def test_with_costs_the_summary_is_in_the_users_units(tmp_path):
    def noisy(rows, seed):
        frame = halves(rows, seed)
        return frame.assign(action=frame.action.where(np.random.default_rng(seed).random(rows) < 0.8, "wait"))

    (tmp_path / "schema.toml").write_text("[costs.action]\ngo = { wait = 40 }\nwait = { go = 2 }\n")
    store = tmp_path / "store"
    base = dpipe.fit(
        store, noisy(300, 0), "action", id="key", schema=tmp_path / "schema.toml", client=IN_PROCESS, **QUICK
    )
    asked = noisy(400, 1)
    decided = base.decide_many(asked).action
    cost = np.where(decided == asked.action, 0, np.where(asked.action == "go", 40, 2)).mean()
    scores = dpipe.evaluate(store, asked, client=IN_PROCESS)
    low, high = scores["costs"]["served"]["interval"]
    assert low < scores["costs"]["served"]["mean"] == pytest.approx(cost) and cost < high
    assert scores["costs"]["majority"]["mean"] == pytest.approx(2 * (asked.action == "wait").mean())
    summary = summarise_scores(scores, "asked")
    assert f"Mean cost of a decision on 400 rows of asked:\n  {cost:.3g}" in summary
    assert f"{scores['score']:.1%}" not in summary
    assert f"{describe(store)['score']:.1%}" not in summarise_version(describe(store))

    mean = describe(store)["held_out"]["costs"]["served"]["mean"]
    assert f"<b>{mean:.3g}</b>dpipe's mean cost" in page_of(store)

    dpipe.add(store, noisy(200, 2))
    refitted = dpipe.refit(store, client=IN_PROCESS)
    gated = 40 * (1 - refitted["refit"]["gate"]["candidate_score"])
    assert f"its mean cost is {gated:#.3g} against version 1's" in summarise_gate(refitted)
    later = dpipe.open(store).decide_many(asked).action
    later_cost = np.where(later == asked.action, 0, np.where(asked.action == "go", 40, 2)).mean()
    compared = dpipe.compare(store, 1, 2, asked)
    assert compared["parts"]["action"]["figures"] == pytest.approx([cost, later_cost])
    assert f"Its mean cost goes from {cost:.3g} to" in summarise_comparison(compared, "asked")

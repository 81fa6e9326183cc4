"""What a decision carries, and what a caller may ask of it."""

import re

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import balanced_accuracy_score

import dpipe
from dpipe.query.info import describe
from tests.living import fit_here
from tests.tables import frame_of, mixed

pytestmark = pytest.mark.slow

QUICK = {"epsilons": [1.0], "levels": [1], "components": 4}


@pytest.fixture(scope="module")
def store(fit):
    return fit(mixed(4000), ["action", "gear"], **QUICK)


def rare(rows, seed=0):
    """ "fix" is never the likelier action, but it is far likelier in one corner."""
    random = np.random.default_rng(seed)
    points = random.random((rows, 2))
    return frame_of(
        points, action=np.where(random.random(rows) < np.where(points[:, 0] > 0.8, 0.3, 0.01), "fix", "leave")
    )


def test_confidence_is_how_often_a_decision_is_right(store, client):
    new = mixed(6000, seed=1)
    decided, scores = dpipe.open(store).decide_many(new), dpipe.evaluate(store, new, client=client)
    for part in ("action", "gear"):
        confidence = decided[f"{part}_confidence"]
        gaps = (
            ((decided[part] == new[part]) - confidence)
            .groupby((10 * confidence).astype(int).clip(upper=9))
            .sum()
        )
        assert scores["calibration_errors"][part] == pytest.approx(gaps.abs().sum() / 6000, abs=1e-3)
        assert scores["calibration_errors"][part] < 0.03


def test_alternatives_are_ranked_and_accept_tries_them_in_order(store):
    base, situation = dpipe.open(store), {"x0": 0.55, "x1": 0.5, "x2": 0.5, "weather": "rain", "night": "no"}
    decision, tried = base.decide(situation), []
    merits = [sum(option.confidence.values()) for option in [decision, *decision.alternatives]]
    assert merits[0] > merits[1] > merits[-1]
    accepted = base.decide(situation, accept=lambda action: tried.append(action) or len(tried) == 3)
    assert tried == [decision.action, *(option.action for option in decision.alternatives[:2])]
    assert (accepted.action, accepted.confidence) == (tried[2], decision.alternatives[1].confidence)
    refused = base.decide(situation, accept=lambda action: False)
    assert refused.action == {"action": None, "gear": None} and refused.abstained == ("action", "gear")
    assert sum(precedent.share for precedent in decision.precedents) == pytest.approx(1)


def test_a_part_is_abstained_on_below_the_callers_confidence(store):
    base, new = dpipe.open(store), mixed(300, seed=2)
    decided = base.decide_many(new, min_confidence=0.9)
    assert (
        list(decided.action.isna()) == list(decided.action_confidence < 0.9)
        and 30 < decided.action.isna().sum() < 270
    )
    for situation, action in zip(new[:30].to_dict("records"), decided.action, strict=False):
        assert ("action" in base.decide(situation, min_confidence=0.9).abstained) == pd.isna(action)


def test_nested_parts_never_make_an_action_that_cannot_exist(fit):
    random = np.random.default_rng(0)
    # The commonest species is not of the commonest genus.
    species = random.choice(["a1", "b1", "b2", "b3"], 1500, p=[0.4, 0.2, 0.2, 0.2])
    table = frame_of(random.random((1500, 2)), genus=[name[0] for name in species], species=species)
    for whole, possible in [(None, True), (False, False)]:
        decided = dpipe.open(fit(table, ["genus", "species"], whole_actions=whole, **QUICK)).decide_many(
            table
        )
        assert (decided.species.str[0] == decided.genus).all() == possible


def test_the_frog_calls_are_nested_and_ask_for_their_group(fit, shared_table):
    table = pd.read_csv(shared_table("anuran_calls"))[::4]
    parts = ["Family", "Genus", "Species"]
    with pytest.raises(dpipe.InputError, match="--group RecordID"):
        fit(table, parts, ignore="RecordID", **QUICK)
    store = fit(table, parts, ignore="RecordID", no_group=True, **QUICK)
    decided = dpipe.open(store).decide_many(
        table.assign(**{name: table[name].to_numpy()[::-1] for name in table.columns[:11]})
    )
    assert set(map(tuple, decided[parts].to_numpy())) <= set(map(tuple, table[parts].to_numpy()))
    assert "--group RecordID" in describe(store)["selection"]["warnings"][0]


def test_an_outcome_weighs_a_vote(fit):
    random = np.random.default_rng(0)
    action = random.choice(["usual", "better"], 800, p=[0.7, 0.3])
    table = frame_of(random.random((800, 2)), action=action, worked=np.where(action == "usual", 0.1, 1.0))
    table.loc[:50, "worked"] = 0
    base = dpipe.open(fit(table, weight="worked", **QUICK))
    assert (base.decide_many(table).action == "better").mean() > 0.9
    for situation in table[:20].to_dict("records"):
        assert all(precedent.values["worked"] > 0 for precedent in base.decide(situation).precedents)


def test_the_balanced_metric_finds_a_rare_action(fit, client):
    store, new = fit(rare(3000), metric="balanced", **QUICK), rare(4000, 1)
    scores = dpipe.evaluate(store, new, client=client)
    assert scores["score"] == pytest.approx(
        balanced_accuracy_score(new.action, dpipe.open(store).decide_many(new).action)
    )
    assert scores["majority_score"] == pytest.approx(0.5) and scores["score"] > 0.78


def test_costs_move_the_decision_and_the_score(fit, client, tmp_path):
    (tmp_path / "schema.toml").write_text("[costs.action]\nfix = { leave = 10 }\n")
    store, new = fit(rare(3000), schema=tmp_path / "schema.toml", **QUICK), rare(2000, 1)
    decided = dpipe.open(store).decide_many(new).action
    assert (decided[new.x0 > 0.85] == "fix").mean() > 0.9 > 0.1 > (decided[new.x0 < 0.75] == "fix").mean()
    costs = (decided != new.action) * np.where(new.action == "fix", 10, 1)
    assert dpipe.evaluate(store, new, client=client)["score"] == pytest.approx(1 - costs.mean() / 10)


def test_the_exact_metric_scores_whole_actions(fit, client):
    scores = dpipe.evaluate(
        fit(mixed(400), ["action", "gear"], metric="exact", **QUICK), mixed(300, seed=1), client=client
    )
    assert scores["score"] == pytest.approx(scores["exact_match"]) and scores["score"] < min(
        scores["part_scores"].values()
    )


def test_a_few_whole_actions_do_not_make_parts_nested(fit):
    points, rows = np.random.default_rng(0).random((400, 2)), np.arange(400)
    table = frame_of(
        points, side=np.where(points[:, 0] > 0.5, "left", "right"), pace=(points[:, 1] > 0.5) * 1
    )
    known = table.assign(side=table.side.where(rows < 202), pace=table.pace.astype(str).where(rows >= 198))
    decided = dpipe.open(fit(known, ["side", "pace"], **QUICK)).decide_many(table)
    assert ((decided.side == table.side) & (decided.pace == table.pace.astype(str))).mean() > 0.9


def test_accept_is_tried_to_the_end_whatever_the_deadline(store):
    base, situation = dpipe.open(store), {"x0": 0.55, "x1": 0.5}
    first = base.decide(situation, deadline=0)
    second = base.decide(situation, deadline=0, accept=lambda action: action != first.action)
    assert second.action == first.alternatives[0].action


def test_a_mostly_empty_situation_is_unfamiliar(store):
    base, whole = dpipe.open(store), mixed(1, seed=3).iloc[0].to_dict()
    assert not base.decide(whole).unfamiliar and not base.decide(whole | {"x2": None}).unfamiliar
    assert (
        base.decide({"x2": 0.5}).unfamiliar
        and base.decide_many(pd.DataFrame([dict.fromkeys(whole) | {"x2": 0.5}])).unfamiliar[0]
    )


def test_values_that_cannot_be_decided_and_options_that_are_kept_are_told_of(fit_paper, client, caplog):
    table = mixed(60).assign(
        worked=lambda t: t.gear != "hail", action=lambda t: t.action.where(t.gear != "rain")
    )
    store = fit_paper(table, ["action", "gear"], weight="worked", whole_actions=True, **QUICK)
    assert "as 'hail': --weight is 0" in caplog.text and "as 'rain', 'hail': no whole action" in caplog.text
    dpipe.fit(store, method="paper", client=client, **QUICK)
    assert re.search("keeps the store's options: .*whole_actions=True", caplog.text)


def test_an_empty_situation_is_unfamiliar_even_where_cells_are_often_empty(tmp_path):
    frame = mixed(200)
    features = frame.columns.difference(["action", "gear"])
    frame[features] = frame[features].mask(np.random.default_rng(0).random((200, len(features))) < 0.2)
    assert dpipe.open(fit_here(tmp_path / "store", frame)).decide({"weather": None}).unfamiliar

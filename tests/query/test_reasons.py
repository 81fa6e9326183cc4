"""Reasons on tables whose rule is known."""

import json
import pickle

import numpy as np
import pytest

import dpipe
from tests.living import fit_here
from tests.tables import frame_of
from tests.text.messages import TOPICS, fit_texts, messages


def ruled(rows, seed=0, noise=0.0):
    """x0 settles the action, the weather the gear, and x1 the price. The other features mean nothing."""
    random = np.random.default_rng(seed)
    points = random.random((rows, 3)).round(3)
    weather = random.choice(["rain", "sun"], rows)
    flipped = random.random((2, rows)) < noise
    return frame_of(
        points,
        weather=weather,
        night=random.choice(["yes", "no"], rows),
        action=np.where((points[:, 0] > 0.5) ^ flipped[0], "go", "wait"),
        gear=np.where((weather == "rain") ^ flipped[1], "coat", "hat"),
        price=(100 + 50 * points[:, 1]).round(2),
    )


def against(decision, part):
    return [reason for reason in decision.reasons if part in (reason.against or ())]


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    store = tmp_path_factory.mktemp("reasons") / "store"
    return dpipe.open(fit_here(store, ruled(600, noise=0.05).drop(columns="price")))


@pytest.mark.slow
def test_the_feature_of_each_parts_rule_speaks_against_its_runner_up_despite_wrong_actions(base):
    asked = ruled(60, seed=1).query("abs(x0 - 0.5) > 0.2").to_dict("records")
    right = 0
    for situation in asked:
        decision = base.decide(situation)
        action, gear = (against(decision, part)[0] for part in ("action", "gear"))
        assert action.against["action"] != decision.action["action"]
        right += (
            (action.feature, action.value) == ("x0", str(situation["x0"]))
            and (float(action.theirs) > 0.5) != (situation["x0"] > 0.5)
            and (gear.feature, {gear.value, gear.theirs}) == ("weather", {"rain", "sun"})
        )
    assert right >= 0.9 * len(asked)


def test_reasons_quote_the_situation_as_it_was_and_survive_a_pickle(base):
    situation = {"X0": np.float32(0.9), "x2": 0.5, "weather": "rain", "night": "no"}
    decision = base.decide(situation)
    situation["weather"] = "sun"
    said = [str(reason) for reason in pickle.loads(pickle.dumps(decision)).reasons]
    assert "weather is 'rain', as in the precedents" in said
    assert "weather is 'rain', but 'sun' where gear was 'hat'" in said
    assert against(decision, "action")[0].value == "0.9"
    assert "x1" not in {reason.feature for reason in decision.reasons}
    assert list(json.loads(json.dumps(decision.to_dict())))[-3:] == ["novelty", "reasons", "state"]


@pytest.mark.slow
def test_an_amount_has_no_runner_up_and_its_precedents_are_near_in_what_settles_it(tmp_path):
    table = ruled(500).drop(columns=["action", "gear"])
    base = dpipe.open(fit_here(tmp_path / "store", table, ("price",), amount=("price",), method="auto"))
    for situation in ruled(10, seed=1).to_dict("records"):
        reasons = base.decide(situation).reasons
        assert reasons[0].feature == "x1" and not any(reason.against for reason in reasons)
        assert float(reasons[0].theirs) == pytest.approx(situation["x1"], abs=0.05)


@pytest.mark.slow
def test_a_text_is_set_beside_that_of_a_precedent_and_one_of_the_runner_up(tmp_path):
    base = dpipe.open(fit_texts(tmp_path / "store", messages(150)))
    near, far = base.decide({"message": "Hello, my card was stolen"}).reasons
    assert near.value == "Hello, my card was stolen" and "card" in near.theirs
    assert any(topic in far.theirs for topic in TOPICS[far.against["team"]])


def test_a_word_speaks_against_the_runner_up_only_through_experiences_that_differ_in_it(base):
    reasons = [
        reason
        for situation in ruled(40, seed=7).to_dict("records")
        for reason in base.decide(situation).reasons
        if reason.against and reason.feature in ("weather", "night")
    ]
    assert len(reasons) > 20 and all(reason.value != reason.theirs for reason in reasons)

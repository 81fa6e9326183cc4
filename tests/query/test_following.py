"""Following a situation: what is expected, what breaks, and what to ask next."""

import numpy as np
import pandas as pd
import pytest

import dpipe
from dpipe.query.following.worth import information
from tests.living import fit_here


@pytest.fixture(scope="module")
def table():
    """On the road only the speed matters, and on the water only the depth."""
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.random((700, 3)).round(3), columns=["speed", "depth", "noise"])
    frame["place"] = random.choice(["road", "water"], len(frame))
    on_road = np.where(frame.speed > 0.5, "brake", "drive")
    return frame.assign(
        action=np.where(frame.place == "road", on_road, np.where(frame.depth > 0.5, "sail", "wade"))
    )


@pytest.fixture(scope="module")
def base(table, tmp_path_factory):
    return dpipe.open(
        fit_here(tmp_path_factory.mktemp("following") / "store", table, ("action",), levels=(1,))
    )


def test_the_next_feature_depends_on_what_is_known(base):
    assert base.follow({}).next_feature == "place"
    assert base.follow({"place": "road"}).next_feature == "speed"
    watch = base.follow({"place": "water"})
    assert watch.next_feature == "depth"
    assert watch.worth["depth"] > 0.7 > 0.05 > watch.worth["noise"]
    watch.update({"depth": None})
    assert "depth" not in watch.worth and "depth" in watch.expectancies
    watch.update({"speed": 0.1, "noise": 0.2})
    assert watch.next_feature is None


def test_expectancies_are_those_of_the_nearest_that_took_the_action(base, table):
    situation = {"place": "road", "speed": 0.9, "noise": 0.5}
    watch = base.follow(situation)
    assert watch.decision == base.decide(situation)
    braked = table[table.action == "brake"]
    nearest = braked.loc[((braked.speed - 0.9) ** 2 + (braked.noise - 0.5) ** 2).nsmallest(39).index]
    for name in ("speed", "depth"):
        expectancy = watch.expectancies[name]
        assert (expectancy.low, expectancy.high) == (nearest[name].min(), nearest[name].max())
    assert str(watch.expectancies["place"]) == "place is 'road'"


def test_an_update_says_what_broke_and_whether_the_action_changed(base):
    watch = base.follow({"place": "road", "speed": 0.9})
    calm = watch.update({"speed": 0.91, "Depth": 0.7})
    assert (calm.broken, calm.changed) == ([], False)
    slowed = watch.update({"speed": 0.1})
    assert [each.feature for each in slowed.broken] == ["speed"] and slowed.changed
    assert (slowed.previous.action, watch.decision.action) == ({"action": "brake"}, {"action": "drive"})
    assert [each.feature for each in watch.update({"place": "air"}).broken] == ["place"]
    assert watch.update({"place": "air"}).broken == []


def test_a_refused_update_changes_nothing(base):
    watch = base.follow({"place": "road"})
    for changes, message in (
        ({"sped": 0.2}, "'speed'"),
        ({"zzz": 0.2}, "The columns are (?!.*'place'.*'place')"),
        ({"speed": "fast"}, "is a number"),
        (3, "dictionary"),
    ):
        with pytest.raises(dpipe.InputError, match=message):
            watch.update(changes)
    assert watch.next_feature == "speed" and watch.situation["speed"] is None


def test_information_is_a_bit_for_a_fair_coin_and_none_for_chance():
    random = np.random.default_rng(0)
    actions = random.integers(2, size=2000)
    assert information(actions, actions, np.ones(2000)) == pytest.approx(1, abs=0.01)
    assert information(random.integers(500, size=2000), actions, np.ones(2000)) <= 0

"""`where` and `accept`, against a brute-force filter and search."""

import dataclasses
import datetime
import io
import json
import pickle

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import dpipe
from dpipe.query.limits.conditions import from_command_line
from dpipe.query.serving.opening import open_served
from dpipe.query.serving.question import DecideOptions
from dpipe.query.serving.served import Served
from dpipe.query.tables.frames import decide_frame
from dpipe_app.cli.asking import app
from dpipe_storage.log import read_state
from dpipe_storage.store import Store
from tests.living import fit_here, numbered, placed

pytestmark = pytest.mark.slow


def loans(rows, seed, regions=("north", "south", "east")):
    """In the east the action is a coin's. Nobody in the isles has a known gear."""
    random = np.random.default_rng(seed)
    table = numbered(rows, seed).assign(
        region=random.choice(regions, rows),
        day=(pd.Timestamp("2023-01-01") + pd.to_timedelta(random.integers(700, size=rows), "D")).astype(str),
        score=random.integers(100, size=rows) / 10,
    )
    table.loc[table["region"] == "east", "action"] = random.choice(["go", "wait"], rows)[
        table["region"] == "east"
    ]
    table.loc[:5, ["region", "gear"]] = ["isles", None]
    table.loc[6:40, "score"] = np.nan
    table.loc[41:43, "action"] = "refer"
    return table


FITTED = loans(4000, 0)
ADDED = loans(300, 1, ("north", "west")).drop(columns="score")
WITHDRAWN = FITTED["key"][50::40].tolist()
STANDING = pd.concat([FITTED[~FITTED["key"].isin(WITHDRAWN)], ADDED], ignore_index=True)
ASKED = numbered(40, 2).drop(columns=["action", "gear", "key"])
SITUATION = ASKED.iloc[0].to_dict()
FILTERS = [
    ({"region": "North"}, "region == 'north'"),
    ({"region": ["west", "isles"], "action": "go"}, "region in ('west', 'isles') and action == 'go'"),
    ({"region": "west"}, "region == 'west'"),
    ({"day": {"<": datetime.date(2023, 2, 1)}}, "day < '2023-02-01'"),
    ({"day": "5 March 2023", "region": {"!=": "isles"}}, "day == '2023-03-05' and region != 'isles'"),
    ({"score": {">=": 2.1, "<": "2.5"}, "night": True}, "2.1 <= score < 2.5 and night == 'yes'"),
    ({"score": None, "weather": {"!=": ["rain", "hail"]}}, "score != score and weather == 'snow'"),
    ({"key": "0-77"}, "key == '0-77'"),
    ({"x0": {">": 0.99}}, "x0 > 0.99"),
]


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    folder = tmp_path_factory.mktemp("limits") / "store"
    fit_here(folder, FITTED, id="key", time="day", ignore=("region", "score"), shard_rows=1500)
    dpipe.add(folder, ADDED)
    dpipe.withdraw(folder, WITHDRAWN)
    return folder


@pytest.fixture(scope="module")
def base(store):
    opened = dpipe.open(store)
    opened.warm_up()
    return opened


def nearest(base, situation, rows, count):
    """The rows, nearest first, with their distances."""
    gaps = placed(base._served, rows) - placed(base._served, pd.DataFrame([situation]))
    return rows.assign(distance=np.linalg.norm(gaps, axis=1)).nsmallest(count, "distance")


def keys(precedents):
    return [each.values["key"] for each in precedents]


@pytest.mark.parametrize(("where", "query"), FILTERS, ids=[query for _, query in FILTERS])
def test_only_the_nearest_matching_rows_are_found_and_vote(base, where, query):
    rows = STANDING.query(query)
    assert len(rows)
    table = base.decide_many(ASKED[:6], where=where)
    for index, situation in enumerate(ASKED[:6].to_dict("records")):
        expected = nearest(base, situation, rows, 10)
        found = base.similar(situation, where=where)
        assert keys(found) == expected["key"].tolist()
        assert [each.distance for each in found] == pytest.approx(expected["distance"].tolist(), abs=1e-5)
        decision = base.decide(situation, where=where)
        k = int(decision.round.split("k=")[1].split()[0])
        voters = nearest(base, situation, rows, k)
        gears = nearest(base, situation, rows.dropna(subset="gear"), k)
        assert set(keys(decision.precedents)) == {*voters["key"], *gears["key"]}
        counts = voters["action"].value_counts()
        assert counts[decision.action["action"]] == counts.max()
        assert table.loc[index, ["action", "gear"]].to_dict() == decision.action
        assert table.loc[index, "action_confidence"] == pytest.approx(decision.confidence["action"], abs=1e-4)
    assert (
        base.decide(situation, 1.0, where=where) == decision == list(base.refine(situation, where=where))[-1]
    )


def test_numpy_and_a_worker_decide_the_same(store, base, in_numpy):
    where = {"region": ["north", "west"]}
    expected = in_numpy(lambda: dpipe.open(store).decide_many(ASKED, where=where))
    pd.testing.assert_frame_equal(base.decide_many(ASKED, where=where), expected)
    on_a_worker = open_served(Store.open(store), None, keep=False)
    options = pickle.loads(pickle.dumps(DecideOptions(where=where)))
    pd.testing.assert_frame_equal(decide_frame(on_a_worker, ASKED, options), expected)


def test_a_search_that_scans_few_cells_scans_as_many_matching_rows(store, base):
    """Scanning 300 of all rows and then filtering would find about three of these."""
    version = base._served.version
    layouts = {space: dataclasses.replace(each, scan=300) for space, each in version.geometry.layouts.items()}
    version = dataclasses.replace(version, geometry=dataclasses.replace(version.geometry, layouts=layouts))
    state = read_state(Store.open(store))
    served = Served(Store.open(store), state, 1, version, state.contents, keep=True, earlier=None)
    where = {"score": 4.2}
    for situation in ASKED[:10].to_dict("records"):
        found = served.decide_situation(situation, DecideOptions(where=where))
        assert keys(found.precedents) == keys(base.decide(situation, where=where).precedents)


def test_a_search_in_a_map_keeps_the_order_of_the_matching_rows(base):
    everyone = base.similar(SITUATION, 4000, level=1)
    expected = [each for each in everyone if each.values["region"] == "south"][:10]
    assert len(expected) == 10
    assert keys(base.similar(SITUATION, level=1, where={"region": "south"})) == keys(expected)


def test_the_confidence_is_that_of_the_matching_rows(base):
    new = loans(3000, 3)
    stated = {}
    for region in ("north", "east"):
        rows = new[new["region"] == region]
        decided = base.decide_many(rows, where={"region": region})
        stated[region] = decided["action_confidence"].mean()
        assert stated[region] == pytest.approx((decided["action"] == rows["action"]).mean(), abs=0.05)
        assert decided["unfamiliar"].mean() < 0.05
    assert stated["east"] < 0.6 < 0.8 < stated["north"]


@pytest.mark.parametrize("where", [{"region": "nowhere"}, {"region": []}, {"key": WITHDRAWN[0]}])
def test_nothing_is_decided_if_no_row_matches(base, where):
    decision = base.decide(SITUATION, where=where)
    assert decision.action == {"action": None, "gear": None} and decision.abstained == ("action", "gear")
    assert decision.confidence == {"action": 0, "gear": 0} and decision.unfamiliar
    assert decision.precedents == decision.alternatives == decision.reasons == []
    assert base.similar(SITUATION, where=where) == base.similar(SITUATION, level=1, where=where) == []
    watch = base.follow({"x0": 0.3}, where=where)
    assert watch.decision.abstained == ("action", "gear") and not watch.expectancies
    watch.update({"x1": 0.5})
    table = base.decide_many(ASKED, where=where)
    assert table[["action", "gear", "action_alternative"]].isna().all(axis=None)
    assert set(table["precedents"]) == {""}


def test_a_part_that_no_matching_row_knows_is_left_empty(base):
    decision = base.decide(SITUATION, where={"region": "isles"})
    assert decision.abstained == ("gear",) and decision.action["action"] in ("go", "wait")
    assert {each.action["gear"] for each in decision.alternatives} == {None}
    json.dumps(decision.to_dict(), allow_nan=False)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"where": "region=north"}, "Give a dictionary"),
        ({"where": {"regoin": "north"}}, "Did you mean 'region'"),
        ({"where": {"score": {"below": 3}}}, "some of the keys"),
        ({"where": {"score": {"<": [1, 2]}}}, "Give one value"),
        ({"where": {"score": {"<": "many"}}}, "needs a value such as"),
        ({"where": {"region": {"<": 3}}}, "its cells are like"),
        ({"where": {"day": {"<": 2024}}}, "its cells are like"),
        ({"where": {"night": "perhaps"}}, "such as yes"),
        ({"where": {"region": {"column": "region"}}}, "cannot read the situation"),
        ({"accept": ["go"]}, "Give a function"),
        ({"accept": {"region": "north"}}, "no part of the action"),
        ({"accept": {"action": {"!=": "og"}}}, "no experience has"),
        ({"accept": {"action": {"<": 3}}}, "is no number"),
        ({"accept": {"action": {"column": "allowed"}}}, "lacks"),
    ],
)
def test_a_condition_that_cannot_be_meant_is_refused(base, options, message):
    with pytest.raises(dpipe.InputError, match=message):
        base.decide(SITUATION, **options)
    with pytest.raises(dpipe.InputError, match=message):
        base.decide_many(ASKED, **options)


def test_a_repeated_filter_reads_no_row_again(base, monkeypatch):
    base.decide(SITUATION, where={"region": ["south", "north"], "night": "yes"})
    monkeypatch.setattr("dpipe.query.limits.matching.read_stored", None)
    base.decide(SITUATION, where={"night": ["yes"], "region": ("north", "south")})


@pytest.mark.parametrize(("where", "query"), [(None, "x0 >= 0"), ({"region": "north"}, "region == 'north'")])
def test_the_precedents_of_an_accepted_action_are_the_nearest_rows_that_took_it(base, where, query):
    for situation in ASKED[:12].to_dict("records"):
        best = base.decide(situation, where=where).action["action"]
        decision = base.decide(situation, accept={"action": {"!=": best}}, where=where)
        assert decision == base.decide(
            situation, accept=lambda each, best=best: each["action"] != best, where=where
        )
        action, gear = decision.action.values()
        takers = STANDING.query(f"{query} and action == @action and gear == @gear", local_dict=locals())
        assert (
            action != best
            and keys(decision.precedents) == nearest(base, situation, takers, 10)["key"].tolist()
        )
        assert sum(each.share for each in decision.precedents) == pytest.approx(1)


def test_a_rare_action_finds_its_few_precedents_even_if_none_took_the_whole_of_it(base):
    for situation in ASKED[:12].to_dict("records"):
        decision = base.decide(situation, accept={"action": "refer"})
        assert {each.values["action"] for each in decision.precedents} == {"refer"}


def test_each_row_of_a_table_may_have_its_own_allowed_actions(base):
    allowed = ["go", "wait; refer", ["refer"], None, "go;wait", "unheard of"]
    asked = ASKED[:30].assign(allowed=allowed * 5)
    accept = {"action": {"column": "allowed"}, "gear": {"!=": "rain"}}
    table = base.decide_many(
        asked.assign(allowed=[str(each) if each else each for each in allowed] * 5), accept=accept
    )
    for situation, row in zip(asked.to_dict("records"), table.to_dict("records"), strict=True):
        decision = base.decide(situation, accept=accept)
        assert decision.action == {
            name: row[name] if pd.notna(row[name]) else None for name in decision.action
        }
        assert row["action_confidence"] == pytest.approx(decision.confidence["action"], abs=1e-4)
        if situation["allowed"] in (None, "unheard of"):
            assert decision.abstained == ("action", "gear")
            continue
        assert decision.action["action"] in str(situation["allowed"]) and decision.action["gear"] != "rain"
        assert set(row["precedents"].split("; ")) <= {f"{p.source}:{p.row}" for p in decision.precedents}


def test_the_commands_take_the_same_conditions(store, base, tmp_path):
    asked = ASKED.assign(allowed=["go", "wait;refer"] * 20)
    asked.to_csv(tmp_path / "new.csv", index=False)
    where = {"region": ["north", "west"], "day": {"<": "2024-01-01"}}
    conditions = ["--where", "region=north", "--where", "region = west", "--where", "day<2024-01-01"]
    accept = ["--accept", "gear!=rain", "--accept-from", "action=allowed"]

    def run(command, *options):
        result = CliRunner().invoke(
            app, [command, str(store), str(tmp_path / "new.csv"), *conditions, *options]
        )
        assert result.exit_code == 0, result.exception
        return result.stdout

    expected = base.decide_many(
        asked, where=where, accept={"gear": {"!=": "rain"}, "action": {"column": "allowed"}}
    )
    names = ["action", "gear", "precedents"]
    assert pd.read_csv(io.StringIO(run("decide", *accept)))[names].equals(expected[names])
    lines = map(json.loads, run("decide", *accept, "--json").splitlines())
    assert [line["action"] for line in lines] == expected[["action", "gear"]].to_dict("records")
    assert pd.read_csv(io.StringIO(run("similar")))["key"][:10].tolist() == keys(
        base.similar(SITUATION, where=where)
    )
    with pytest.raises(dpipe.InputError, match="is no condition"):
        from_command_line(["north"])


def test_an_amount_is_limited_by_a_bound_and_left_empty_without_precedents(tmp_path):
    table = (
        numbered(300).assign(price=lambda rows: (100 * rows["x0"]).round().astype(int)).drop(columns="gear")
    )
    base = dpipe.open(fit_here(tmp_path / "store", table, ("action", "price"), id="key", amount=("price",)))
    asked = ASKED.assign(cap=[20, 200] * 20)
    free = base.decide_many(asked)
    capped = base.decide_many(asked, accept={"price": {"<=": {"column": "cap"}}})
    assert capped["price"].isna().any() and (capped["price"].fillna(0) <= asked["cap"]).all()
    assert capped["price"][1::2].tolist() == free["price"][1::2].tolist()
    assert base.decide_many(asked, where={"price": {">": 80}})["price"].min() > 80
    nothing = base.decide(SITUATION, where={"price": {"<": 0}})
    assert nothing.action == {"action": None, "price": None} and nothing.ranges == {}
    assert base.decide_many(asked, where={"price": {"<": 0}})[["price", "price_low"]].isna().all(axis=None)


def test_a_decision_is_a_plain_dataclass_and_its_summary_is_part_of_it(base):
    whole = base.decide(SITUATION).to_dict()
    assert json.loads(json.dumps(dataclasses.asdict(base.decide(SITUATION)))) == whole
    assert pickle.loads(pickle.dumps(base.decide(SITUATION))).summary(2) == base.decide(SITUATION).summary(2)
    del whole["alternatives"], whole["reasons"], whole["precedents"][2:]
    for precedent in whole["precedents"]:
        del precedent["differences"]
    assert base.decide(SITUATION).summary(2) == whole


def test_a_number_is_no_value_of_a_feature_that_says_yes_or_no(base):
    assert base.decide(SITUATION | {"night": 7}).unused == ("night",)
    assert base.decide(SITUATION | {"night": 1}) == base.decide(SITUATION | {"night": "yes"})

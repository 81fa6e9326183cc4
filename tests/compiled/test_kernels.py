"""The compiled kernels against NumPy, on seeded random tables with every awkward trait."""

import itertools
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import dpipe
from dpipe.query.compiled.round import CompiledRound
from dpipe.query.decided_rows import decide_by_vote
from dpipe.query.serving.question import PLAINLY
from dpipe.query.serving.served import Served
from dpipe.query.tables.frames import encode_frame
from dpipe.rounds.round import MAJORITY, Round
from dpipe.version.geometry import Placer
from dpipe.version.search import Search
from dpipe_storage.log import read_state
from dpipe_storage.store import Store
from tests.living import fit_here

ROUNDS = [
    MAJORITY,
    Round(kind="euclidean", k=3),
    Round(kind="weighted", k=40, graded=True),
    Round(kind="weighted", k=5, graded=True, trust=0.4),
    Round(kind="guided", k=10, graded=True),
    Round(kind="guided", k=3, graded=True, trust=0.7),
]


def awkward(rows, seed):
    """Ties, copies, far values, empty cells, many words, rare actions and parts that are known apart."""
    random = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "grid": random.integers(6, size=rows) * 1.0,
            "skewed": random.lognormal(0, 2.5, rows),
            "smooth": random.random(rows),
            **{f"noise{index}": random.random(rows) for index in range(15)},
            "sky": random.choice(["rain", "hail", "snow", "sun"], rows),
            "town": [f"town {each}" for each in random.zipf(1.3, rows) % 70],
        }
    )
    table = table.iloc[np.where(random.random(rows) < 0.15, random.integers(20, size=rows), np.arange(rows))]
    table = table.reset_index(drop=True)
    is_odd = (table["grid"] > 2) ^ (table["smooth"] > 0.5) ^ (table["sky"] == "sun")
    table["action"] = np.where(is_odd ^ (random.random(rows) < 0.03), "go", "wait")
    table.loc[random.integers(rows, size=2), "action"] = f"rare {seed}"
    table["gear"] = np.where(table["town"].str[-1].isin(list("1357")), "low", "high")
    for name, share in {"gear": 0.3, "action": 0.05, "smooth": 0.04, "sky": 0.03}.items():
        table[name] = table[name].mask(random.random(rows) < share)
    return table.assign(key=[f"{seed}-{row}" for row in range(rows)], worth=random.choice([0.5, 1, 3], rows))


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    folder = tmp_path_factory.mktemp("compiled") / "store"
    fit_here(folder, awkward(2500, 0), method="auto", id="key", weight="worth", shard_rows=900)
    # Late rows, of which some repeat stored situations and some bring new words, and then a withdrawal.
    again = awkward(2500, 0)[:60].assign(key=lambda table: "again " + table["key"], action="wait")
    dpipe.add(folder, pd.concat([awkward(500, 1).replace("hail", "fog"), again]))
    dpipe.withdraw(folder, [f"0-{row}" for row in range(0, 2500, 100)])
    return folder


@pytest.fixture(scope="module")
def asked():
    stored = awkward(2500, 0)
    near = stored[100:140].assign(smooth=lambda table: table["smooth"] + 1e-4)
    far = awkward(20, 3).assign(skewed=1e12, town="nowhere")
    rare = stored[stored["action"] == "rare 0"]
    return pd.concat([awkward(250, 2), stored[:60], awkward(500, 1)[:40], near, far, rare], ignore_index=True)


def opened(folder, changes, scan):
    """The version with so many of the log's later entries, and with every round of `ROUNDS`."""
    store = Store.open(folder)
    state = read_state(store, read_state(store).entries - 2 + changes)
    version = dpipe.open(folder, 1)._served.version
    layouts = {space: replace(layout, scan=scan) for space, layout in version.geometry.layouts.items()}
    version = replace(version, geometry=replace(version.geometry, layouts=layouts))
    served = Served(store, state, 1, version, state.contents, keep=True, earlier=None)
    served._calibrations = dict.fromkeys(ROUNDS, served._calibrations[served.rounds[-1]])
    served._familiarity = dict.fromkeys(layouts, served._familiarity[served.rounds[-1].space])
    return served


def decided(served, round, asked):
    served.rounds = (round,)
    encoded = encode_frame(served, asked)
    return decide_by_vote(served, served.new_query(encoded.points, encoded.unused))


@pytest.mark.parametrize(("changes", "scan"), [(0, 10**6), (0, 400), (1, 700), (2, 10**6)])
def test_every_vote_of_the_nearest_gives_what_numpy_gives(store, asked, in_numpy, monkeypatch, changes, scan):
    served = opened(store, changes, scan)
    assert (served.node_index.has_late, served.node_index.has_retired) == (changes > 0, changes > 1)
    compiled_rows = []
    outcome = CompiledRound._outcome
    monkeypatch.setattr(
        CompiledRound, "_outcome", lambda *given: compiled_rows.append(len(given[1])) or outcome(*given)
    )
    for round in ROUNDS:
        expected = in_numpy(decided, opened(store, changes, scan), round, asked)
        found = decided(served, round, asked)
        assert len(asked) / 2 < compiled_rows.pop() <= len(asked) and not compiled_rows
        for name in ("codes", "seconds", "unfamiliar", "rounds", "precedents", "novelty", "confidence"):
            np.testing.assert_array_equal(getattr(found, name), getattr(expected, name), f"{name} of {round}")
    assert "matching experience" in found.rounds


def test_one_situation_gets_the_same_decision_precedents_and_reasons(store, asked, in_numpy):
    situations = asked[::12].to_dict("records")

    def decide():
        base = dpipe.open(store)
        return [
            base.decide(each, deadline, min_confidence=0.7).to_dict()
            for each, deadline in zip(situations, itertools.cycle([None, None, 60]))
        ]

    for found, expected in zip(decide(), in_numpy(decide), strict=True):
        assert rounded(found) == rounded(expected)


def test_situations_that_are_decided_together_get_the_decisions_that_they_get_alone(store, asked):
    situations = asked[::8].to_dict("records")
    served = opened(store, 2, 700)
    for round in ROUNDS[1:]:
        served.rounds = (round,)
        together = served.decide_together(situations)
        assert len(situations) / 3 < len(together) < len(situations)
        for place, decision in together.items():
            assert decision.summary(5) == served.decide_situation(situations[place], PLAINLY).summary(5)


def rounded(value):
    if isinstance(value, dict):
        return {key: rounded(item) for key, item in value.items()}
    if isinstance(value, list):
        return [rounded(item) for item in value]
    return round(value, 7) if isinstance(value, float) else value


@pytest.mark.parametrize("limit", [1, 9])
def test_threads_that_drop_each_others_shards_still_get_the_same_answers(store, asked, limit):
    situations = asked[:40].to_dict("records")
    expected = [rounded(dpipe.open(store).decide_many(asked[:40])["action_confidence"].tolist())] * 4
    base = dpipe.open(store)
    base._served.node_index.pinned_shards._limit = limit

    def decide(_):
        return [round(base.decide(each).confidence["action"], 4) for each in situations]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(decide, range(4))) == expected


def test_a_batch_in_threads_gives_what_one_thread_gives(store, monkeypatch):
    asked = awkward(1100, 4)
    answers = []
    for threads in ("1", "3"):
        monkeypatch.setenv("OMP_NUM_THREADS", threads)
        answers.append(dpipe.open(store).decide_many(asked))
    pd.testing.assert_frame_equal(*answers)


def test_the_search_finds_what_numpy_finds_in_every_distance(store, asked, in_numpy):
    served = opened(store, 0, 500)
    encoded = encode_frame(served, asked)
    query = served.new_query(encoded.points, encoded.unused)
    for space, group, count in itertools.product(served.node_index.situations, (None, 1), (1, 900)):
        arguments = (space, group, query.placed(space)[::4], count)
        np.testing.assert_array_equal(
            served.node_index.nearest(*arguments), in_numpy(served.node_index.nearest, *arguments)
        )


def test_threads_can_make_a_versions_first_decisions_together(store, asked, monkeypatch):
    """Each thread is held up while it makes a search, so that all make their own."""
    situation = asked.iloc[0].to_dict() | {"smooth": None}
    expected = dpipe.open(store).decide(situation)
    make = Search.__init__
    monkeypatch.setattr(Search, "__init__", lambda *given: (time.sleep(0.005), make(*given))[1])
    for _ in range(3):
        with ThreadPoolExecutor(4) as pool:
            assert list(pool.map(dpipe.open(store).decide, [situation] * 4)) == [expected] * 4


def test_under_where_only_matching_rows_vote_and_the_guide_has_no_say(store, asked, in_numpy, monkeypatch):
    situations = asked[::25].to_dict("records")
    options = {"where": {"worth": {">": 0.5}, "sky": ["rain", "fog"]}, "accept": {"gear": "low"}}

    def decide():
        base = dpipe.open(store)
        assert base._served.rounds[-1].space == "guided" or base._served.rounds[-1].trust
        with monkeypatch.context() as patch:
            patch.setattr(Placer, "served", None)
            return [base.decide(each, **options).to_dict() for each in situations]

    for found, expected in zip(decide(), in_numpy(decide), strict=True):
        assert rounded(found) == rounded(expected)
        rows = [precedent["values"] for precedent in found["precedents"]]
        assert rows and all(row["worth"] > 0.5 and row["sky"] in ("rain", "fog") for row in rows)

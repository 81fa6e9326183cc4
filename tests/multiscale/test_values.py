import io
import json
import pickle
import subprocess
import sys
from functools import partial

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import dpipe
from dpipe.cluster.run import Plan, Run
from dpipe.errors import InputError
from dpipe.extensions.values.lspi import Samples, iterate, sums_of, support
from dpipe.extensions.values.transitions import link_transitions, read_moves
from dpipe.progress import Progress
from dpipe.query.info import describe
from dpipe.version.situations import Situations
from dpipe_app.cli.main import app
from dpipe_storage.arrays import read_array
from dpipe_storage.store import Store
from tests.living import copy_of, fit_here, refit_here
from tests.multiscale.rooms import (
    CELLS,
    MOVES,
    PLACES,
    SCHEMA,
    exact_values,
    fit_rooms,
    values_in,
    walks,
)
from tests.multiscale.running import policy_here, wavelets_here
from tests.tables import served

pytestmark = pytest.mark.slow

WALKS, EXACT = walks(), exact_values()


class Notes(Progress):
    def __init__(self):
        self.heard = []
        self.note = self.heard.append


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    """Episodes are strewn over two tables and several shards."""
    return fit_rooms(tmp_path_factory.mktemp("rooms"), [WALKS[:400], WALKS[400:]], shard_rows=20)


@pytest.fixture
def store(fitted, tmp_path):
    return copy_of(fitted, tmp_path)


@pytest.fixture(scope="module")
def solved(fitted, tmp_path_factory):
    policy_here(store := copy_of(fitted, tmp_path_factory.mktemp("solved")))
    return store


def error_of(store):
    return np.abs(values_in(dpipe.open(store).decide_many(PLACES)) - EXACT).mean()


@pytest.mark.parametrize("basis", ["eigenvectors", "wavelets"])
def test_values_reach_the_exact_solution_as_the_basis_grows(store, basis):
    errors = [policy_here(store, basis=basis, size=size) and error_of(store) for size in (4, 30, len(CELLS))]
    assert errors[0] > errors[1] > errors[2]
    assert errors[2] < 1e-5 < 0.05 < errors[0]


def test_workers_find_the_same_values_and_count_every_row(store, client):
    found = dpipe.policy(store, discount=0.9, client=client)
    last = WALKS.loc[WALKS.groupby("episode")["step"].idxmax()]
    cut_short = int((~last["ending"]).sum())
    assert describe(store)["graph"]["shards"] > 1
    assert (found["transitions"], found["cut_short"]) == (len(WALKS) - cut_short, cut_short)
    assert (found["endings"], found["outcome"]) == (WALKS["ending"].sum(), "converged")
    assert {"version": 1, **describe(store)["policy"]} == found
    assert error_of(store) < 1e-5


def test_successors_are_found_across_tables_blocks_and_buckets(store):
    opened, place = served(store), Store.open(store)
    run = Run(None, place, opened.version.settings.seed, Plan(1, 1 << 30, 20, block_rows=64))
    situations = Situations(place, opened.version.schema, opened.version.nodes)
    shards = [
        read_moves(place, key) for key in link_transitions(run, situations, opened.contents, "linked").shards
    ]
    found = {
        row: after for moves in shards for row, after in zip(moves.experiences, moves.successors, strict=True)
    }
    nodes = opened.version.nodes.of_experiences(place).between(0, len(WALKS))
    at = {(row.episode, row.step): nodes[row.Index] for row in WALKS.itertuples()}
    assert found == {
        row.Index: at.get((row.episode, row.step + 1), -1)
        for row in WALKS.itertuples()
        if row.ending or (row.episode, row.step + 1) in at
    }


def test_direct_evaluation_gives_the_exact_values_of_the_policy(store):
    direct = policy_here(store, direct=True)["direct"]
    nodes = served(store).version.nodes.of_experiences(Store.open(store)).between(0, len(WALKS))
    cells = [CELLS.index(cell) for cell in zip(WALKS["x"], WALKS["y"], strict=True)]
    values = read_array(Store.open(store), direct["array"])
    np.testing.assert_allclose(values[nodes], EXACT.max(axis=1)[cells], atol=1e-5)
    assert direct["gap"] < 1e-5 < 0.05 < policy_here(store, direct=True, size=4)["direct"]["gap"]


def test_new_situations_get_the_nystrom_extension(store):
    policy_here(store, size=12)
    base, between = dpipe.open(store), PLACES + 0.3

    def functions(frame):
        return np.column_stack([np.ones(len(frame)), base.embed(frame, 0.3, 1, raw=True)[:, :11]])

    weights = np.linalg.lstsq(functions(PLACES), values_in(base.decide_many(PLACES)))[0]
    np.testing.assert_allclose(values_in(base.decide_many(between)), functions(between) @ weights, atol=1e-5)


def test_a_decision_has_values_alternatives_and_examples_of_its_action(solved):
    base, cell = dpipe.open(solved), {"x": 4, "y": 2}
    decision = pickle.loads(pickle.dumps(base.decide(cell, deadline=0)))
    assert (decision.action, decision.round) == ({"action": "east"}, "value")
    assert decision.values == pytest.approx(
        dict(zip(MOVES, EXACT[CELLS.index((4, 2))], strict=True)), abs=1e-5
    )
    assert [each.action["action"] for each in decision.alternatives] == list(decision.values)[1:]
    assert {each.values["action"] for each in decision.precedents} == {"east"}
    assert sum(each.share for each in decision.precedents) == pytest.approx(1)
    assert min(each.distance for each in decision.precedents) == 0
    assert list(base.refine(cell)) == [decision]
    vetoed = base.decide(cell, accept=lambda action: action["action"] == "west")
    assert vetoed.action["action"] == vetoed.precedents[0].values["action"] == "west"
    assert base.decide(cell, accept=lambda _: False).abstained == ("action",)
    asked = pd.DataFrame([cell] * 3).assign(allowed=["west", "west; east", None])
    table = base.decide_many(asked, accept={"action": {"column": "allowed"}})
    assert table["action"].fillna("").tolist() == ["west", "east", ""]
    with pytest.raises(dpipe.InputError, match="where cannot limit"):
        base.decide(cell, where={"x": 4})
    far = base.decide({"x": 90, "y": 2}, min_confidence=0.3)
    assert far.unfamiliar and far.action == {"action": None}


def test_the_command_the_frame_and_one_decision_agree(solved, tmp_path):
    base, between = dpipe.open(solved), PLACES + 0.25
    between.to_csv(tmp_path / "new.csv", index=False)
    printed = pd.read_csv(
        io.StringIO(CliRunner().invoke(app, ["decide", str(solved), f"{tmp_path}/new.csv"]).stdout)
    )
    singles = [base.decide(row) for row in between.to_dict("records")]
    for table in (printed, base.decide_many(between)):
        assert list(table["action"]) == [each.action["action"] for each in singles]
        np.testing.assert_allclose(values_in(table), [[each.values[a] for a in MOVES] for each in singles])
    assert list(base.decide_many(between[:0])) == list(printed.drop(columns="row"))


def test_info_add_and_the_report_say_that_the_vote_is_not_served(solved, tmp_path):
    told = CliRunner().invoke(app, ["info", str(solved)]).stdout
    assert "Decides by: value" in told and "Attached: policy" in told and "(served)" not in told
    dpipe.write_report(solved, tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "values of its policy" in page and "what dpipe decides" not in page
    walks(1)[:30].to_csv(tmp_path / "more.csv", index=False)
    arguments = ["add", str(copy_of(solved, tmp_path)), f"{tmp_path}/more.csv"]
    assert "change no value" in CliRunner().invoke(app, arguments).stdout


def test_deciding_by_value_imports_nothing_heavy(solved):
    code = f"import dpipe, json, sys; dpipe.open({str(solved)!r}).decide({{'x': 1, 'y': 1}}).precedents; "
    modules = json.loads(
        subprocess.check_output([sys.executable, "-c", code + "print(json.dumps([*sys.modules]))"])
    )
    assert not {"scipy", "dask", "numba", "sklearn"} & set(modules)


def test_confidence_is_high_only_where_the_rewards_tell_the_actions_apart(tmp_path):
    random, rows = np.random.default_rng(0), 600
    x, dose, form = random.integers(0, 20, rows), random.integers(1, 3, rows), random.choice(["a", "b"], rows)
    reward = random.normal(size=rows) + 9 * ((x < 10) & (dose == 2) & (form == "b"))
    frame = pd.DataFrame({"episode": range(rows), "step": 0, "x": x, "dose": dose, "form": form})
    schema = SCHEMA.replace('"action"', '["dose", "form"]')
    store = fit_rooms(tmp_path, frame.assign(reward=reward, ending="yes"), schema)
    policy_here(store)
    base = dpipe.open(store)
    confidence = base.decide_many(pd.DataFrame({"x": range(20)}))["dose_confidence"]
    assert confidence[:10].mean() > 0.9 > 0.75 > confidence[10:].mean()
    assert base.decide({"x": 3}).values[2, "b"] == pytest.approx(reward[(x == 3) & (reward > 5)].mean())


def test_refresh_finds_a_policy_and_a_refit_finds_it_again(store, caplog):
    base, cell, notes = dpipe.open(store), {"x": 4, "y": 2}, Notes()
    policy_here(store)
    assert base.decide(cell).round != "value"
    base.refresh()
    values = base.decide(cell).values
    dpipe.add(store, walks(1)[:30].assign(action="jump"))
    base.refresh()
    assert base.decide(cell).values == values
    with pytest.raises(InputError, match="decides by value"):
        dpipe.evaluate(store, WALKS)
    done = refit_here(store)
    assert (done.outcome, done.gate) == ("served", None)
    base.refresh()
    assert base.version == 2 and "jump" in base.decide(cell).values
    assert describe(store)["policy"]["discount"] == 0.9
    assert dpipe.open(store, 1).decide(cell).values == values
    fit_here(store)
    base.refresh()
    assert (base.version, base.decide(cell).round) == (3, "value")
    assert describe(store)["policy"]["discount"] == 0.9
    for record in store.glob("stages/policy-*.json"):
        record.unlink()
    fit_here(store, progress=notes)
    assert any("run `dpipe policy` again" in note for note in notes.heard)
    base.refresh()
    assert base.decide(cell).round != "value" and "has no policy" in caplog.text


def test_a_policy_is_found_on_a_coarsened_tree(tmp_path):
    store = fit_rooms(tmp_path, WALKS)
    cells = wavelets_here(store, cells=25).vertices
    assert policy_here(store, basis="wavelets", size=25)["size"] == 25
    values = values_in(dpipe.open(store).decide_many(PLACES))
    by_cell = pd.DataFrame(values_in(dpipe.open(store).decide_many(WALKS))).groupby(cells)
    assert by_cell.ngroups == 25 and by_cell.std().max(axis=None) < 1e-6
    assert np.corrcoef(values.max(axis=1), EXACT.max(axis=1))[0, 1] > 0.8


def test_a_direct_check_that_fails_costs_no_policy(store, monkeypatch):
    def failing(*_):
        raise dpipe.FitError("It did not settle.")

    monkeypatch.setattr("dpipe.extensions.values.direct_check.evaluate_chain", failing)
    assert policy_here(store, direct=True)["direct"] is None
    assert error_of(store) < 1e-5


def test_final_situations_gaps_and_withdrawn_rows(tmp_path):
    rows = [
        # The ending is on a row of its own.
        *[("a", 7, 0, "go", 1, ""), ("a", 8, 1, "go", 2, ""), ("a", 9, 2, None, None, "yes")],
        *[("b", 0, 0, "stay", 0, ""), ("b", 1, 0, "go", 50, ""), ("b", 3, 1, "stay", 1, "yes")],
        *[("c", 0, 1, "go", 70, "no"), ("c", 1, 0, "go", 90, "yes")],
    ]
    frame = pd.DataFrame(rows, columns=["episode", "step", "x", "action", "reward", "ending"])
    store = fit_rooms(tmp_path, frame.assign(key=list("stuvwxyz")), SCHEMA + 'id = "key"', epsilons=(1.0,))
    dpipe.withdraw(store, "z")
    refit_here(store, full=True)
    found = policy_here(store, discount=0.5)
    assert [found[key] for key in ("transitions", "endings", "cut_short", "incomplete")] == [4, 2, 2, 1]
    assert dpipe.open(store).decide({"x": 0}).values == pytest.approx({"go": 2, "stay": 1})


def test_a_fit_of_transitions_has_only_their_situations_as_features_and_learns_no_distance(tmp_path):
    frame = WALKS.assign(action=np.where(WALKS["x"] > 5, "east", "west"))
    store = fit_rooms(tmp_path, frame, SCHEMA + 'group = "episode"', method="auto", components=4)
    assert dpipe.open(store).weights == {"x": 1, "y": 1}
    frame.to_csv(tmp_path / "walks.csv", index=False)
    arguments = ["schema", f"{tmp_path}/walks.csv", "--schema", f"{tmp_path}/schema.toml"]
    assert 'ending = "ending"' in CliRunner().invoke(app, arguments).stdout


@pytest.mark.parametrize(
    ("change", "schema", "message"),
    [
        ({}, SCHEMA.replace('ending = "ending"', ""), "lacks 'ending'"),
        ({}, SCHEMA + 'ignore = "reward"', "Give it one role"),
        ({"step": 0.5}, SCHEMA, "row 1, column 'step' has '0.5', but a step is a whole number"),
        ({"episode": ""}, SCHEMA, "every row needs its episode"),
        ({"reward": "much"}, SCHEMA, "holds numbers"),
        ({"ending": "maybe"}, SCHEMA, "an ending is a flag"),
        ({"episode": "one"}, SCHEMA, r"row \d+ and frame, row \d+ have the same episode and step"),
        ({"step": WALKS["step"] * 10}, SCHEMA, "Steps must count up by 1"),
        ({}, 'action = "action"\nignore = "episode"', "holds no transitions"),
    ],
)
def test_bad_tables_are_refused(tmp_path, change, schema, message):
    with pytest.raises(InputError, match=message):
        policy_here(fit_rooms(tmp_path, WALKS.assign(**change)[:40], schema, epsilons=(1.0,), components=4))


@pytest.mark.parametrize(
    "option", [{"discount": 1}, {"size": 0}, {"size": 999}, {"basis": "fourier"}, {"epsilon": 7.0}]
)
def test_bad_options_are_refused(fitted, option):
    with pytest.raises(InputError, match=next(iter(option))):
        dpipe.policy(fitted, **option)


def test_transitions_are_not_split_among_agents(fitted, tmp_path):
    with pytest.raises(InputError, match="holds transitions"):
        dpipe.split(fitted, tmp_path / "team", agents=2)


def test_iteration_says_when_it_was_stopped():
    # Waiting earns nothing; going on earns 1 at the end of three situations.
    here, there = np.eye(3).repeat(2, axis=0), np.eye(4, 3)[[0, 1, 1, 2, 2, 3]]
    gather = partial(sums_of, Samples(here, np.arange(6) % 2, np.eye(6)[5], there), 2)
    assert iterate(gather, 0.5, 1).outcome == "stopped"
    np.testing.assert_allclose(iterate(gather, 0.5, 9).weights, [[1 / 8, 1 / 4, 1 / 2], [1 / 4, 1 / 2, 1]])


def test_where_rewards_are_costs_an_untried_action_does_not_win():
    # Each step costs 1 and ends the episode. In the second situation only the first action was tried.
    samples = Samples(np.eye(2)[[0, 0, 1]], np.array([0, 1, 0]), np.full(3, -1.0), np.zeros((3, 2)))
    weights = iterate(partial(sums_of, samples, 2), 0.9, 9).weights
    np.testing.assert_allclose(weights, [[-1, -1], [-1, -10]], atol=1e-6)
    assert support(np.eye(2), weights[None]).tolist() == [[0.5, 0.5], [1, 0]]


def test_transitions_without_any_reward_are_refused(tmp_path):
    with pytest.raises(InputError, match="reward is 0"):
        policy_here(fit_rooms(tmp_path, WALKS.assign(reward=0), components=4))


def test_iteration_says_when_the_values_diverge():
    # Tsitsiklis and Van Roy's case: the one function doubles along the only transition that was sampled.
    gather = partial(
        sums_of, Samples(np.ones((1, 1)), np.zeros(1, int), -np.ones(1), np.full((1, 1), 2.0)), 1
    )
    assert [iterate(gather, discount, 9).outcome for discount in (0.4, 0.9)] == ["converged", "diverged"]


def test_only_a_size_that_was_not_given_shrinks_until_the_values_are_sound(store, monkeypatch):
    monkeypatch.setattr("dpipe.extensions.values.lspi.diverges", lambda sums, _: len(sums.totals) > 30)
    found = [policy_here(store, **options) for options in ({}, {"basis": "wavelets"})]
    assert [(each["size"], each["outcome"] == "diverged") for each in found] == [(28, False), (28, False)]
    with pytest.raises(dpipe.FitError, match="diverge with 40 functions"):
        policy_here(store, size=40)

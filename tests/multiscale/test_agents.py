import logging
import shutil

import numpy as np
import pandas as pd
import pytest

import dpipe
from dpipe.extensions.agents.partition import balanced_centres, find_reaches, holders
from dpipe.extensions.agents.regions import Regions
from dpipe.extensions.agents.shares import _read
from dpipe.extensions.agents.stage import _inheritance
from dpipe.living.upkeep import prune
from dpipe.living.verify import verify
from dpipe.query.info import describe
from dpipe.query.serving.question import DecideOptions
from dpipe_storage.store import Store
from dpipe_storage.tables import Member
from tests.living import fit_here, halves, numbered, refit_here, stored
from tests.multiscale.running import split_here
from tests.tables import blobs, served, spirals

pytestmark = pytest.mark.slow

WITHDRAWN = [f"0-{row}" for row in range(0, 60, 2)]
ASKED = numbered(60, seed=9).drop(columns=["action", "gear", "key"]).set_axis(range(500, 380, -2))


def banded(rows, seed):
    """The action goes by bands, which a guide learns and a plain distance does not."""
    frame = numbered(rows, seed)
    return frame.assign(action=np.where((3 * frame.x0).astype(int) % 2 == (frame.x1 > 0.5), "go", "wait"))


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """A guided base with withdrawn and late rows, and its team. The base is moved away after the split."""
    home = tmp_path_factory.mktemp("agents")
    past = banded(500, 0)
    late = banded(30, 1).assign(weather="fog", action="flee")
    past.to_csv(home / "past.csv", index=False)
    # Its first rows are stored already, so this batch is partial in the parent too.
    pd.concat([past[100:110], late]).to_csv(home / "late.csv", index=False)
    fit_here(home / "store", home / "past.csv", id="key", method="auto", epsilons=None)
    dpipe.withdraw(home / "store", WITHDRAWN)
    with pytest.raises(dpipe.InputError, match=r"guide .* withdrawn .* `dpipe refit"):
        split_here(home / "store", home / "team")
    refit_here(home / "store")
    dpipe.add(home / "store", home / "late.csv")
    split_here(home / "store", home / "team")
    (home / "store").rename(home / "moved")
    return home


@pytest.fixture
def team(home):
    return dpipe.open_team(home / "team")


@pytest.fixture(scope="module")
def plain_store(tmp_path_factory):
    return fit_here(tmp_path_factory.mktemp("plain") / "store", blobs([40, 40]), ("action",))


def test_a_bid_is_the_signed_distance_to_the_nearest_border():
    # On a line, the borders are at 1 and, moved by the handicap, at 5.
    regions = Regions(np.array([[0.0], [2], [6]]), np.array([0.0, 0, 8]))
    bids = regions.bids(np.array([[0.0], [2], [4.5], [7]]))
    assert bids.tolist() == [[1, -1, -5], [-1, 1, -3], [-3.5, 0.5, -0.5], [-6, -2, 2]]


@pytest.mark.parametrize("overlap", [0, 0.9, 7])
def test_shares_are_equal_on_skewed_rows(overlap):
    vectors = np.random.default_rng(0).lognormal(size=(4000, 3))
    bids = Regions(*balanced_centres(vectors, 8, 0)).bids(vectors)
    held = holders(bids, find_reaches(bids, overlap))
    assert held.any(axis=1).all()
    np.testing.assert_allclose(held.mean(axis=0), (1 + overlap) / 8, atol=0.01)


def test_agents_hold_every_standing_row_and_no_other(home, team):
    held = [stored(store) for store in team.agents.values()]
    whole = stored(home / "moved").set_index("key")
    assert len(whole) == 500 and set(pd.concat(held).key) == set(whole.index)
    assert not set(WITHDRAWN) & set(pd.concat(held).key)
    for agent, rows in enumerate(held, 1):
        assert len(rows) == pytest.approx(500 * 1.6 / 3, abs=3)
        assert set(whole.index[team.bids(whole).idxmax(axis=1) == agent]) <= set(rows.key)


def test_an_agent_is_an_ordinary_store_without_a_held_out_score(home, team):
    whole = describe(home / "moved")
    for store in team.agents.values():
        info = describe(store)
        assert verify(store)["sound"]
        assert not info["incremental"]
        assert info["score"] is info["held_out"] is info["versions"][0]["score"] is None
        assert (info["features"], info["distance"]) == (whole["features"], whole["distance"])
    page = dpipe.write_report(store, home / "agent.html") and (home / "agent.html").read_text()
    assert "no held-out score" in page and "too few rows" not in page


def test_with_the_same_precedents_an_agent_decides_as_the_parent(home, team):
    base, same = dpipe.open(home / "moved"), 0
    assert served(home / "moved").version.geometry.learned.beta
    for situation in ASKED.to_dict("records"):
        theirs, ours = base.decide(situation), team.decide(situation)
        if {p.values["key"] for p in theirs.precedents} == {p.values["key"] for p in ours.precedents}:
            same += 1
            assert ours.action == theirs.action
            assert ours.confidence == pytest.approx(theirs.confidence, abs=0.05)
    assert same >= 20


def test_rows_lie_where_they_do_in_the_parent(home, team):
    def places(store):
        opened = served(store)
        guided = opened.node_index.situations["guided"]
        nodes = guided.nodes.of_experiences(guided.store).between(0, opened.fitted.numbered)
        keys = [row["key"] for row in opened.experiences.take(np.arange(len(nodes)))]
        live = nodes >= 0  # A withdrawn experience has no node.
        return pd.DataFrame(guided.take(nodes[live]).numbers, np.array(keys)[live])

    theirs, ours = places(home / "moved"), places(team.agents[2])
    common = ours.index.intersection(theirs.index)
    assert len(common) > 200
    np.testing.assert_allclose(ours.loc[common], theirs.loc[common], atol=1e-4)


@pytest.mark.slow
def test_a_split_knows_each_rows_fold_after_rows_were_suggested(tmp_path):
    """Its fold says which guide has not seen it."""
    table = halves(200).drop(columns="key")
    store = fit_here(tmp_path / "store", table.assign(action=table["action"][:100]), ("action",))
    dpipe.suggest(store, 5)
    fit_here(store)
    parent = _inheritance(Store.open(store), Store.at(tmp_path / "team"), 2, 0).parent
    members = parent.version.plain_nodes.shards.rows(parent.store, "members").chunk(0)
    [(numbers, _, folds, _)] = _read(parent, range(200))
    fitted = dict(members[:, [Member.EXPERIENCE, Member.FOLD]].tolist())
    assert dict(zip(numbers.tolist(), folds.tolist(), strict=True)) == fitted


def test_precedents_name_the_users_file_and_row(home, team):
    files = {name: pd.read_csv(home / name) for name in ("past.csv", "late.csv")}
    situations = pd.concat([ASKED[:5], files["late.csv"][-5:]]).to_dict("records")
    precedents = [p for situation in situations for p in team.decide(situation).precedents]
    assert {p.source for p in precedents} == set(files)
    assert all(files[p.source].key[p.row - 1] == p.values["key"] for p in precedents)


def test_late_words_and_actions_are_known(home, team):
    late = pd.read_csv(home / "late.csv")[10:]
    decided = team.decide_many(late)
    assert (decided.unused_features == "").all()
    assert "flee" in {*decided.action, *decided.action_alternative}


@pytest.mark.parametrize("absent", [[], [2], [1, 3]])
def test_the_best_bidder_that_is_present_decides(team, absent):
    decided = team.decide_many(ASKED, absent=absent)
    assert decided.agent.equals(team.bids(ASKED).drop(columns=absent).idxmax(axis=1).rename("agent"))
    for agent, rows in ASKED.groupby(decided.agent):
        alone = dpipe.open(team.agents[agent]).decide_many(rows)
        own = decided.loc[rows.index].drop(columns="agent")
        is_held = ~own.unfamiliar if absent else slice(None)
        pd.testing.assert_frame_equal(own[is_held], alone[is_held])
    singles = [team.decide(situation, 10, absent=absent) for situation in ASKED.to_dict("records")]
    assert [(d.agent, d.action["action"]) for d in singles] == list(
        zip(decided.agent, decided.action, strict=True)
    )


def test_a_stand_in_is_unsure_beyond_its_margin(tmp_path):
    frame = halves(400).assign(x1=0.5 * halves(400)["x0"] + 0.01 * halves(400)["x1"])
    split_here(
        fit_here(tmp_path / "store", frame, ("action",), id="key"), tmp_path / "team", agents=2, overlap=0
    )
    team, asked = dpipe.open_team(tmp_path / "team"), frame.sort_values("x0")[::10]
    decided = team.decide_many(asked, absent=[1])
    assert decided.unfamiliar.equals((team.decide_many(asked).agent == 1).rename("unfamiliar"))
    assert decided.action_confidence[decided.unfamiliar].max() < 0.6
    assert [team.decide(row, absent=[1]).unfamiliar for row in asked.to_dict("records")] == list(
        decided.unfamiliar
    )


def test_a_withdrawal_from_a_team_reaches_every_agent(home, tmp_path):
    copy = shutil.copytree(home / "team", tmp_path / "team")
    holders = pd.concat(map(stored, dpipe.open_team(copy).agents.values()))["key"].value_counts()
    assert holders.iloc[0] > 1
    done = dpipe.withdraw(copy, [holders.index[0], "nobody"])
    assert (done["withdrawn"], done["unknown"]) == (holders.iloc[0], 1)
    dpipe.withdraw(copy, tables="late.csv")
    left = set(pd.concat(map(stored, dpipe.open_team(copy).agents.values()))["key"])
    assert left == {key for key in holders.index[1:] if key.startswith("0-")}


def test_a_lost_store_is_absent_until_it_is_back(home, team, tmp_path, caplog):
    copy = shutil.copytree(home / "team", tmp_path / "team")
    (copy / "agent-1").rename(tmp_path / "away")
    for chunk in (copy / "agent-2").rglob("numbers/c.*"):
        chunk.write_bytes(chunk.read_bytes()[::-1])
    lame = dpipe.open_team(copy)
    with caplog.at_level(logging.WARNING, "dpipe"):
        pd.testing.assert_frame_equal(lame.decide_many(ASKED), team.decide_many(ASKED, absent=[1, 2]))
    assert "Agent 1 is absent" in caplog.text and "Agent 2 is absent" in caplog.text
    with pytest.raises(dpipe.StoreError, match="Every agent"):
        lame.decide(ASKED.iloc[0], absent=[3])
    (tmp_path / "away").rename(copy / "agent-1")
    lame.refresh()
    assert lame.decide(ASKED.iloc[0], absent=[3]).agent == 1


def test_a_failed_agent_is_tried_again_and_a_pruned_one_is_reopened(home, tmp_path, monkeypatch):
    monkeypatch.setattr("dpipe.extensions.agents.team.RETRY_SECONDS", 0)
    copy = shutil.copytree(home / "team", tmp_path / "team")
    team, situation = dpipe.open_team(copy), ASKED.iloc[0]
    (copy / "agent-1").rename(tmp_path / "away")
    assert team.decide(situation, absent=[3]).agent == 2
    (tmp_path / "away").rename(copy / "agent-1")
    # With no time it runs only the first round, and leaves the others' arrays unread.
    assert team.decide(situation, 0, absent=[2, 3]).version == 1
    prune(str(fit_here(copy / "agent-1")), 0, 0)
    assert team.decide(situation, absent=[2, 3]).version == 2


def test_agents_weigh_actions_by_their_shares_in_the_whole_base(tmp_path):
    frame = blobs([40, 40]).assign(action=["go"] * 39 + ["wait"] * 41)
    split_here(
        store := fit_here(tmp_path / "store", frame, ("action",)), tmp_path / "team", agents=2, overlap=0
    )
    far = {"x0": 0.5, "x1": 900}
    assert dpipe.open(store).decide(far).unfamiliar
    for absent in (1, 2):
        assert dpipe.open_team(tmp_path / "team").decide(far, absent=[absent]).confidence["action"] < 0.55


def test_an_agent_keeps_to_where_and_accept(team):
    options = {"where": {"weather": "rain"}, "accept": {"gear": {"column": "allowed"}}}
    asked = ASKED[:9].assign(allowed="none")
    table = team.decide_many(asked, **options)
    for situation, row in zip(asked.to_dict("records"), table.to_dict("records"), strict=True):
        decision = team.decide(situation, **options)
        assert decision.action == {"action": row["action"], "gear": "none"} and decision.agent == row["agent"]
        assert {each.values["weather"] for each in decision.precedents} == {"rain"}
        is_refused = team.decide(situation, where=options["where"]).action["gear"] != "none"
        assert not is_refused or {each.values["gear"] for each in decision.precedents} == {"none"}


def test_odd_questions(home, team):
    with pytest.raises(dpipe.StoreError, match="open_team"):
        dpipe.open(home / "team")
    assert list(team.decide_many(ASKED[:0])) == list(team.decide_many(ASKED[:1]))
    assert team.decide(ASKED.iloc[0], accept=lambda _: False).abstained == ("action", "gear")
    for absent in ([0], [4], 1, "1"):
        with pytest.raises(dpipe.InputError, match="from 1 to 3"):
            team.decide(ASKED.iloc[0], absent=absent)
    with pytest.raises(dpipe.InputError, match="deadline"):
        team.decide(ASKED.iloc[0], -1)


def test_an_agents_refit_is_a_full_one(team, tmp_path):
    store = shutil.copytree(team.agents[1], tmp_path / "store")
    dpipe.add(store, stored(store)[:8].assign(key=list("abcdefgh")))
    done = refit_here(store)
    assert done.full and any("agent's" in reason for reason in done.reasons)


def test_a_column_that_is_constant_in_a_share_is_still_read(tmp_path):
    frame = blobs([40, 40]).assign(
        site=np.repeat(["north", "south"], 40), load=np.repeat(["1,5", "20,5"], 40)
    )
    frame.to_csv(tmp_path / "past.csv", sep=";", decimal=",", index=False)
    store = fit_here(tmp_path / "store", tmp_path / "past.csv", ("action",))
    split_here(store, tmp_path / "team", agents=2, overlap=0)
    situation = {"x0": 1, "x1": 0, "site": "south", "load": "1,250"}
    expected = served(store).question(situation, DecideOptions()).query.points
    for agent in dpipe.open_team(tmp_path / "team").agents.values():
        assert stored(agent).site.nunique() == 1
        points = served(agent).question(situation, DecideOptions()).query.points
        assert (points.numbers == expected.numbers).all() and (points.codes == expected.codes).all()


def test_an_interrupted_split_leaves_no_team(plain_store, tmp_path):
    def interrupted(name, stage):
        result = stage()
        if name == "agent 2":
            shutil.copytree(tmp_path / "team", tmp_path / "killed")
            raise KeyboardInterrupt
        return result

    with pytest.raises(KeyboardInterrupt):
        split_here(plain_store, tmp_path / "team", agents=2, runner=interrupted)
    assert not list((tmp_path / "team").iterdir())
    with pytest.raises(dpipe.StoreError, match="has not finished"):
        dpipe.open_team(tmp_path / "killed")
    with pytest.raises(dpipe.InputError, match="has not finished"):
        split_here(plain_store, tmp_path / "killed")


def test_mistakes_are_refused_before_anything_is_written(plain_store, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    for output, options, message in [
        ("new", {"agents": 1}, "from 2 to 64"),
        ("new", {"agents": 5}, "each agent needs 20"),
        ("new", {"agents": 2, "overlap": float("nan")}, "--overlap"),
        (".", {"agents": 2}, "not empty"),
        ("notes.txt", {"agents": 2}, "not empty"),
        (plain_store / "team", {"agents": 2}, "within the store"),
    ]:
        with pytest.raises(dpipe.InputError, match=message):
            dpipe.split(plain_store, tmp_path / output, **options)
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]
    with pytest.raises(dpipe.StoreError, match="not a team"):
        dpipe.open_team(plain_store)


def test_an_agent_that_would_know_no_action_is_refused(tmp_path):
    frame = blobs([40, 40]).assign(action=["go", "wait"] * 20 + [None] * 40)
    with pytest.raises(dpipe.InputError, match="no experience in which 'action' is known"):
        split_here(fit_here(tmp_path / "store", frame, ("action",)), tmp_path / "team", agents=2, overlap=0)


def test_on_workers_agents_decide_in_maps_of_their_own(client, tmp_path):
    options = {"epsilons": None, "levels": (4, 64, 512), "components": 32}
    store = fit_here(tmp_path / "store", spirals(), ("action",), **options)
    done = dpipe.split(store, tmp_path / "team", agents=2, overlap=0.5, client=client)
    assert all(agent["round"].startswith("diffusion") for agent in done["agents"])
    assert all(agent["bytes"] < done["bytes"] for agent in done["agents"])
    unseen = spirals(300, known=1, seed=1)
    assert (dpipe.open_team(tmp_path / "team").decide_many(unseen).action == unseen.action).mean() > 0.9

import numpy as np
import pandas as pd
import pytest

import dpipe
from dpipe.cluster.connection import IN_PROCESS
from dpipe.ingest.sources.gather import gather
from dpipe.living.ingest import ingest
from dpipe.progress import Progress
from dpipe.query.info import describe
from dpipe.query.tables.frames import encode_frame
from dpipe.rounds.round import Round
from dpipe.settings import Columns
from dpipe.stages.scoring import score_table
from dpipe.version.overlays import backlog
from tests.living import copy_of, fit_here, numbered, placed, stored
from tests.tables import mixed, served, spirals


@pytest.fixture(scope="module")
def learned(tmp_path_factory):
    store = tmp_path_factory.mktemp("overlay") / "store"
    return fit_here(store, numbered(400), id="key", method="auto", shard_rows=150)


@pytest.fixture
def store(learned, tmp_path):
    return copy_of(learned, tmp_path)


def plain_shares(opened, base, asked, part, k):
    """The k nearest that know the part. Copies of the last situation share what is left."""
    base = base[base[part].notna()]
    gaps = np.square(placed(opened, asked)[:, None] - placed(opened, base)).sum(axis=2).round(9)
    last = np.sort(gaps)[:, k - 1 : k]
    nearer, tied = gaps < last, gaps == last
    votes = nearer + tied * (k - nearer.sum(axis=1, keepdims=True)) / tied.sum(axis=1, keepdims=True)
    return np.column_stack([votes @ (base[part] == value) for value in opened.values[part]]) / k


def test_the_vote_is_that_of_the_experiences_that_stand(store):
    twins = pd.concat([numbered(400)[:30]] * 3).assign(key=[f"twin{i}" for i in range(90)], gear="skis")
    late = numbered(60, 1).assign(weather=["fog", "sun", "rain"] * 20)
    late.loc[::2, "action"] = None
    dpipe.add(store, [twins.sample(frac=1, random_state=0), late, numbered(400)[20:60].assign(action="run")])
    dpipe.withdraw(store, [f"0-{row}" for row in range(100, 180)] + ["1-5"])
    opened, asked = served(store), pd.concat([mixed(40, seed=2), late[:10], numbered(400)[:40]])
    votes = (
        opened.new_query(encode_frame(opened, asked).points).round_votes(Round(kind="euclidean", k=3)).votes
    )
    expected = [plain_shares(opened, stored(store), asked, part, 3) for part in ("action", "gear")]
    np.testing.assert_allclose(votes.totals, np.hstack(expected), atol=1e-9)


def test_added_rows_are_precedents_after_refresh_with_their_new_words_and_actions(store):
    base, new = (
        dpipe.open(store),
        numbered(40, 1).assign(weather="fog", gear="lamp", x0=lambda t: 3 + t.x0 / 9),
    )
    situation = new.iloc[0].to_dict()
    dpipe.add(store, new[:20])
    assert base.decide(situation).unfamiliar
    base.refresh()
    dpipe.add(store, new[20:])
    base.refresh()
    decision = base.decide(situation)
    assert (decision.action["gear"], decision.unfamiliar, decision.unused) == ("lamp", False, ())
    assert {precedent.source for precedent in decision.precedents} >= {"frame (2)", "frame (3)"}
    assert sum(precedent.share for precedent in decision.precedents) == pytest.approx(1)
    pd.testing.assert_frame_equal(base.decide_many(new), dpipe.open(store).decide_many(new))
    assert base.decide_many(new)["gear"].eq("lamp").all()
    assert dpipe.open(store, version=1).decide(situation).action["gear"] != "lamp"
    scores = score_table(str(store), gather(new), IN_PROCESS, Progress())
    assert (scores["overlap"], scores["part_scores"]["gear"]) == (40, 1)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["paper", "auto"])
def test_a_round_that_diffuses_hears_late_rows_and_drops_retired_ones(tmp_path, method):
    table = spirals(1000).assign(key=lambda t: "k" + t.index.astype(str))
    options = {
        "method": method,
        "levels": (64, 512),
        "components": 32,
        "epsilons": None if method == "paper" else (0.1,),
    }
    store = fit_here(tmp_path / "store", table, ("action",), id="key", **options)
    assert served(store).rounds[-1].diffuses
    base, known = dpipe.open(store), table[table["action"].notna()]
    gone, there = known.iloc[0].to_dict(), known.iloc[1].to_dict()
    assert gone["key"] in [precedent.values["key"] for precedent in base.decide(gone).precedents]
    before = base.decide_many(table)["action"]
    dpipe.withdraw(store, gone["key"])
    dpipe.add(
        store,
        pd.DataFrame(
            [there | {"key": f"n{i}", "x0": there["x0"] + i / 999, "action": "up"} for i in range(40)]
        ),
    )
    base.refresh()
    assert gone["key"] not in [precedent.values["key"] for precedent in base.decide(gone).precedents]
    decision = base.decide(there)
    assert decision.action == {"action": "up"} and decision.precedents[0].source == "frame (2)"
    assert sum(precedent.share for precedent in decision.precedents) == pytest.approx(1)
    assert (base.decide_many(table)["action"] == before).mean() > 0.8


def test_beyond_its_limit_whole_adds_wait_and_withdrawals_do_not(store, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(backlog, "MOST_LATE_CELLS", 5 * 30)
    early = [numbered(20, 1), numbered(400)[:5].assign(x1=0.5)]
    dpipe.add(store, early)
    before = copy_of(store, tmp_path / "before")
    base = dpipe.open(store)
    # Either table would fit alone, but they came together.
    dpipe.add(store, [numbered(4, 2), numbered(400)[3:9].assign(gear="skis")])
    dpipe.add(store, numbered(1, 3))
    for place in (store, before):
        dpipe.withdraw(place, ["0-3", "0-8", "0-20"])
    base.refresh()
    assert "latest 9 experiences do not vote yet" in caplog.text
    assert describe(store)["waiting"] == 9
    asked = pd.concat([numbered(400)[:30], numbered(20, 1), numbered(4, 2)])
    columns = ["action", "gear", "action_confidence", "gear_confidence"]
    expected = dpipe.open(before).decide_many(asked)[columns]
    for helper in (base, dpipe.open(store)):
        pd.testing.assert_frame_equal(helper.decide_many(asked)[columns], expected)

    dpipe.withdraw(store, numbered(20, 1)["key"])
    assert len(served(store).node_index.overlay.late) == 12 and describe(store)["waiting"] == 0


def test_a_table_that_the_version_cannot_read_waits_with_its_corrections(tmp_path, caplog):
    store = fit_here(tmp_path / "store", numbered(60), id="key")
    asked = numbered(60)[:6]
    columns = Columns(("action", "gear"), ignore=("x2",))
    ingest(str(store), gather(asked.drop(columns="x2")), columns, Progress())
    ours, fitted = (dpipe.open(store, version).decide_many(asked) for version in (None, 1))
    pd.testing.assert_frame_equal(ours.filter(like="action"), fitted.filter(like="action"))
    assert "cannot read them" in caplog.text


def test_the_words_and_actions_of_a_withdrawn_late_row_go_with_it(store):
    new = numbered(1, 1).assign(weather="fog", gear="lamp")
    dpipe.add(store, [new, numbered(3, 2)])
    base = dpipe.open(store)
    dpipe.withdraw(store, "1-0")
    base.refresh()
    for helper in (base, dpipe.open(store)):
        decision = helper.decide(new.iloc[0].to_dict(), accept=lambda action: action["gear"] == "lamp")
        assert decision.unused == ("weather",) and decision.action["gear"] is None

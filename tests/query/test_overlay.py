import numpy as np
import pandas as pd
import pytest

import dpipe
from dpipe.ingest.gather import gather
from dpipe.query import arrivals
from dpipe.query.frames import encode_frame
from dpipe.rounds.round import Round
from dpipe.stages.cluster import IN_PROCESS
from dpipe.stages.progress import Progress
from dpipe.stages.scoring import score_table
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
        opened.decider.inquire(encode_frame(opened, asked).points).verdict(Round(kind="euclidean", k=3)).votes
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


def test_beyond_its_limit_the_overlay_keeps_the_latest_rows_and_says_so(store, monkeypatch, caplog):
    monkeypatch.setattr(arrivals, "MOST_LATE_CELLS", 5 * 30)
    dpipe.add(store, numbered(50, 1))
    assert served(store).decider.panel.overlay.late.members[:, 0].tolist() == list(range(420, 450))
    assert "latest 30 unfitted" in caplog.text

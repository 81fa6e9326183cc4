"""An experience that matches a situation is not outvoted by others that do not."""

import numpy as np
import pandas as pd
import pytest

import dpipe
from dpipe.query.info import describe
from dpipe_app.cli.summary import summarise_version
from tests.living import copy_of, fit_here
from tests.tables import frame_of

# One lies far off in the feature that matters, one in a feature that does not, and one has a common action.
FAR_OFF = frame_of([[4.0, 0.5, 0.5], [0.2, 0.5, 5.0], [-3.0, 0.5, 0.5]], action=["evacuate", "call", "go"])


def cloud(rows, seed=0):
    random = np.random.default_rng(seed)
    points = random.random((rows, 3))
    return frame_of(
        points, action=np.where(points[:, 0] + 0.2 * random.normal(size=rows) > 0.5, "go", "wait")
    )


@pytest.fixture(scope="module", params=["auto", "paper"])
def store(request, tmp_path_factory):
    table = pd.concat([cloud(400), FAR_OFF])
    return fit_here(tmp_path_factory.mktemp("far") / "store", table, ("action",), method=request.param)


def test_a_far_off_experience_decides_when_its_situation_comes_again(store):
    base = dpipe.open(store)
    many = base.decide_many(FAR_OFF)
    assert list(many.action) == list(FAR_OFF.action) and not many.unfamiliar.any()
    assert list(many.precedents[:2]) == ["frame:401", "frame:402"]
    for situation in FAR_OFF.to_dict("records"):
        assert {each.action["action"] for each in base.refine(situation)} == {situation["action"]}
    decision = base.decide({"x0": 4.02, "x1": 0.49, "x2": 0.5})
    assert (decision.action, decision.round) == ({"action": "evacuate"}, "matching experience")
    assert decision.confidence["action"] == pytest.approx(2 / 3, abs=0.01)
    assert [(each.row, each.share) for each in decision.precedents] == [(401, 1)]


def test_a_noisy_experience_among_others_is_still_outvoted(store):
    decided = dpipe.open(store).decide_many(pd.concat([cloud(400), cloud(1000, 1)]))
    assert (decided["round"] == "matching experience").mean() < 0.005
    assert set(decided.action) == {"go", "wait"}


def test_a_late_experience_matches_and_a_withdrawn_one_does_not(store, tmp_path):
    store = copy_of(store, tmp_path)
    frame_of([[0.5, 7.0, 0.5]], action="shelter").to_csv(tmp_path / "late.csv", index=False)
    dpipe.add(store, tmp_path / "late.csv")
    situation = {"x0": 0.5, "x1": 7.0, "x2": 0.5}
    assert dpipe.open(store).decide(situation).action == {"action": "shelter"}
    dpipe.withdraw(store, [], tables=["late.csv"])
    assert dpipe.open(store).decide(situation).action != {"action": "shelter"}


@pytest.mark.parametrize(("method", "actions"), [("auto", 80), ("paper", 80), ("paper", 40)])
def test_a_library_gives_the_matching_cases_action(tmp_path, method, actions):
    random = np.random.default_rng(0)
    points = random.random((80, 6))
    library = frame_of(points, action=[f"plan {case % actions}" for case in range(80)])
    store = fit_here(tmp_path / "store", library, ("action",), method=method)
    base = dpipe.open(store)
    decided = base.decide_many(library)
    assert list(decided.action) == list(library.action) and decided.action_confidence.min() > 0.6
    similar = frame_of(points + 0.04 * random.normal(size=points.shape))
    assert list(base.decide_many(similar).action) == list(library.action)
    assert "most common action won" not in summarise_version(describe(store))
    dpipe.write_report(store, tmp_path / "report.html")

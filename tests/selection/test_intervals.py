"""Intervals against simulated truth, where few groups, days or rows are held out."""

import numpy as np
import pytest
from scipy.special import expit

from dpipe.query.info import describe
from dpipe.report.wording import score_notes
from dpipe.rounds.objective import Objective
from dpipe.selection.sums import Sums
from dpipe.space.schema import Part, Schema
from dpipe_app.cli.summary import summarise_version
from tests.living import fit_here
from tests.tables import mixed

OBJECTIVE = Objective(Schema((), (Part("action", tuple("abc"), 1.0),)), "score")
STEPS = ["majority", "euclidean", "served"]
RUNS = 200


def chances(effects):
    """That the plain vote and the served round are right, in units with these effects."""
    return expit(1.2 + effects[0]), expit(2.2 + effects[0] + effects[1] / 2)


def simulated(random, units, rows, spread):
    unit = np.arange(len(units)).repeat(rows)
    truth = random.integers(3, size=(len(unit), 1))
    luck = random.random(len(unit))
    decided = {"majority": np.zeros_like(truth)}
    for name, chance in zip(STEPS[1:], chances(random.normal(0, spread, (2, len(units)))), strict=True):
        decided[name] = np.where((luck < chance[unit])[:, None], truth, (truth + 1) % 3)
    return Sums.of(OBJECTIVE, decided, np.ones(truth.shape), truth, np.ones(len(unit)), units[unit])


@pytest.mark.parametrize(
    ("reported", "others", "rows", "spread", "widest"),
    [
        (2, 17, 100, 0.0, 0.11),
        (2, 17, 100, 0.5, 0.22),
        (1, 5, 100, 0.5, 0.4),
        (3, 27, 10, 2.0, 0.65),
        (10, 0, 20, 0.5, 0.15),
        (12, 0, 1, 0.0, 0.45),
    ],
    ids=["19 like days", "19 unlike days", "6 days", "30 unlike groups", "10 stretches", "12 rows"],
)
def test_intervals_cover_the_truth_and_say_something(reported, others, rows, spread, widest):
    random = np.random.default_rng(0)
    plain, served = (each.mean() for each in chances(random.normal(0, spread, (2, 200_000))))
    covered, widths = [], []
    for _ in range(RUNS):
        rest = simulated(random, 100 + np.arange(others), rows, spread) if others else None
        scores = simulated(random, np.arange(reported), rows, spread).scores(OBJECTIVE, STEPS, rest)
        (low, high), gain = scores.interval, scores.gain_over_euclidean
        covered.append([low <= served <= high, abs(gain.mean - (served - plain)) <= gain.margin])
        widths.append(high - low)
    assert np.mean(covered, axis=0).min() >= 0.9
    assert np.median(widths) < widest


@pytest.mark.parametrize("role", ["time", "group"])
def test_nineteen_days_give_an_interval_and_a_verdict_that_agree(tmp_path, role):
    table = mixed(1900).drop(columns="gear").assign(day=np.arange(19).repeat(100))
    info = describe(fit_here(tmp_path / "store", table, ["action"], **{role: "day"}))
    low, high = info["held_out"]["interval"]
    gain = info["held_out"]["gain_over_majority"]
    # No rule beats 88% on this table.
    assert 0.7 < low < 0.88 and high - low < 0.15
    assert gain["margin"] < 0.15 < gain["mean"]
    assert "may be noise" not in summarise_version(info)


@pytest.mark.parametrize(("margin", "words"), [(0.01, "no useful gain"), (0.3, "too few"), (None, "too few")])
def test_a_gain_is_denied_only_if_its_interval_rules_one_out(margin, words):
    scores = {
        "with_costs": False,
        "costs": {},
        "part_scores": {},
        "rows": 200,
        "metric": "score",
        "majority_score": 0.5,
    }
    (note,) = score_notes(scores | {"amounts": {}, "gain_over_majority": {"mean": 0.0, "margin": margin}})
    assert words in note

"""What the report says first."""

import numpy as np
import pytest

from dpipe.query.info import describe
from dpipe.report.headline import write_headline
from dpipe.report.page import render
from dpipe.selection.evidence import Answers
from dpipe_storage.store import Store
from tests.living import fit_here
from tests.report.pages import contents_of, text_of
from tests.tables import frame_of


def headline_with(store, **changes):
    info = describe(store)
    info["held_out"] |= changes
    return write_headline(info, {"action": "wait"})


@pytest.mark.parametrize(
    ("mean", "margin", "tone", "title"),
    [
        (0.81, 0.1, "good", "81 points better than always answering “wait”"),
        (0.005, 0.002, "doubtful", "Less than one point better than always answering “wait”"),
        (0.04, 0.06, "doubtful", "Not clearly better than always answering “wait”"),
        (0.0, 0.01, "poor", "No better than always answering “wait”"),
        (0.0, 0.3, "doubtful", "No better than always answering “wait”, on too few rows to be sure"),
        (0.0, None, "doubtful", "No better than always answering “wait”, on too few rows to be sure"),
        (-0.05, 0.02, "poor", "Worse than always answering “wait”"),
    ],
)
def test_the_title_follows_the_gain_over_one_fixed_answer(store, mean, margin, tone, title):
    headline = headline_with(store, gain_over_majority={"mean": mean, "margin": margin})
    assert (headline.tone, headline.title) == (tone, title)


@pytest.mark.parametrize(
    ("changes", "ending"),
    [
        ({}, "the share of the parts that are right, is 91.3%."),
        ({"metric": "balanced"}, "scores 91.3% when rare values count as much as common ones."),
        ({"with_costs": True}, "scores 91.3% when each mistake counts by its cost."),
    ],
)
def test_wholly_right_actions_come_before_a_score_that_means_something_else(store, changes, ending):
    first = headline_with(store, score=0.913, exact_match=0.572, **changes).sentences[0]
    assert first.startswith("dpipe gets all 2 parts of the action right in 57.2% of the rows")
    assert first.endswith(ending)


def test_few_rows_and_warnings_lessen_the_trust(store):
    info = describe(store)
    assert "rough" in headline_with(store, rows=68).sentences[2]
    assert "rough" not in headline_with(store, rows=680).sentences[2]
    assert "warning" not in write_headline(info, {}).sentences[2]
    info["selection"]["warnings"] = ["The score is too high."]
    assert "Read the warning" in write_headline(info, {}).sentences[2]


@pytest.mark.slow
def test_the_action_that_is_named_is_the_one_that_the_baseline_scored(grouped):
    contents = contents_of(grouped)
    truth = Answers.read(Store.open(grouped), contents.version.evaluation.folder).truth
    codes = [part.values.index(contents.baseline[part.name]) for part in contents.version.schema.parts]
    assert (truth == codes).mean() == pytest.approx(contents.info["majority_score"])


@pytest.mark.slow
def test_a_random_action_is_no_better_than_its_usual_value_and_no_feature_matters(tmp_path):
    random = np.random.default_rng(0)
    actions = random.choice(["wait", "go"], 1500, p=[0.92, 0.08])
    table = frame_of(random.random((1500, 4)), action=actions)
    contents = contents_of(fit_here(tmp_path / "store", table, ("action",), method="auto", guide=False))
    contents.info["distance"]["weights"] = {"x0": 2.0, "x1": 1.0, "x2": 1.0, "x3": 0.5}
    text = text_of(render(contents).decode())
    assert contents.headline.title == "No better than always answering “wait”"
    assert "No feature is shown to matter" in text and "counts most" not in text
    contents.info["held_out"]["gain_over_majority"] = {"mean": 0.05, "margin": 0.01}
    assert "“x0” counts most" in text_of(render(contents).decode())

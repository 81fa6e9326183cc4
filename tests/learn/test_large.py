"""What a fit learns from many rows, on synthetic tables whose rule is known. The sample is made small."""

from dataclasses import replace

import numpy as np
import pytest

from dpipe.cluster.plan import Shape, make_plan, project
from dpipe.learn import components
from dpipe.learn.sample import Sample
from dpipe.rounds.objective import Objective
from dpipe.settings import DistanceSettings, Settings
from dpipe.space.distance import Distance
from dpipe.space.points import Points
from dpipe.stages.distance import stage
from dpipe.stages.distance.guides import FULL
from dpipe.stages.sampling import draw
from dpipe.version.geometry import Placer
from tests.living import fit_here
from tests.tables import frame_of, in_process, served

ROWS = 2400
SAMPLE_ROWS = 200


@pytest.fixture(autouse=True)
def small_sample(monkeypatch):
    monkeypatch.setattr("dpipe.learn.sample.MOST_ROWS", SAMPLE_ROWS)


def shops():
    """Each of 100 shops has an action and a price of its own, which the sample is too small to show."""
    random = np.random.default_rng(0)
    shop = random.integers(100, size=ROWS)
    own = random.random(100)[shop]
    return frame_of(
        random.random((ROWS, 2)),
        shop=[f"shop{number}" for number in shop],
        action=np.where(own > 0.5, "go", "wait"),
        price=100 * own + random.normal(size=ROWS),
        noise=random.choice(["up", "down"], ROWS),
    )


def learn(folder, table, action, boosted_rows=None, **options):
    """The guides, every row in the order of its draw, and each row's chances as a stored row gets them."""
    opened = served(fit_here(folder, table, action, **options))
    plain = opened.node_index.situations["euclidean"]
    run = in_process(opened)
    run = replace(run, plan=replace(run.plan, boosted_rows=boosted_rows))
    learned = stage.learn(run, DistanceSettings("auto", True, "euclidean"), plain, "learned")
    rows = draw(run, plain, np.ones(plain.nodes.folds), 0)
    placer = Placer(run.store, learned)
    chances = np.empty((len(rows), len(placer.values)))
    for fold in range(plain.nodes.folds):
        chances[rows.folds == fold] = placer.chances(rows.points[rows.folds == fold], fold)
    return learned.guides, rows, chances[:, placer.values.argsort()]


@pytest.mark.slow
def test_the_guide_learns_from_all_rows_out_of_fold_however_they_are_stored(tmp_path):
    table = shops()
    action = ("action", "noise", "price")
    guides, rows, chances = learn(tmp_path / "one", table, action, amount=("price",))
    assert (
        guides.rows == ROWS and guides.recipes["action"][FULL] > 0.5 and guides.recipes["price"][FULL] > 0.5
    )
    assert (chances[:, :2].argmax(axis=1) == rows.actions[:, 0]).mean() > 0.9
    assert (chances[:, 2:4].argmax(axis=1) == rows.actions[:, 1]).mean() < 0.54
    assert np.corrcoef(chances[:, 4], table.price[rows.experiences])[0, 1] > 0.9
    shuffled = table.sample(frac=1, random_state=0)
    _, _, same = learn(tmp_path / "other", shuffled, action, amount=("price",), shard_rows=700)
    assert (same == chances).all()


@pytest.mark.slow
@pytest.mark.parametrize(("boosted_rows", "learned_rows"), [(1800, 1800), (100, SAMPLE_ROWS)])
def test_the_guide_learns_from_as_many_rows_as_the_plan_allows(tmp_path, boosted_rows, learned_rows):
    guides, _, _ = learn(tmp_path / "store", shops().drop(columns="price"), ("action",), boosted_rows)
    assert guides.rows == pytest.approx(learned_rows, rel=0.2)


@pytest.mark.slow
@pytest.mark.parametrize("rule", ["smooth", "shops"])
def test_dear_boosting_is_left_out_only_where_a_vote_errs_little(tmp_path, monkeypatch, rule):
    monkeypatch.setattr(stage, "CHEAP_BOOSTING", 0)
    table = shops()[["x0", "x1", "shop", "action"]]
    if rule == "smooth":
        table = table.drop(columns="shop").assign(action=np.where(table.x0 > table.x1, "go", "wait"))
    guides, _, _ = learn(tmp_path / "store", table, ("action",))
    assert (guides.rows == ROWS) == (rule == "shops")


@pytest.mark.slow
@pytest.mark.parametrize("is_outnumbered", [True, False])
def test_a_guide_that_the_labelled_rows_outnumber_only_advises(tmp_path, monkeypatch, is_outnumbered):
    monkeypatch.setattr(stage, "CHEAP_BOOSTING", 0)
    monkeypatch.setattr(stage, "BETAS", (2.0,))
    monkeypatch.setattr(stage, "OUTNUMBERING_ROWS", ROWS if is_outnumbered else ROWS + 1)
    table = shops()[["x0", "x1"]]
    table = table.assign(action=np.where(table.x0 > table.x1, "go", "wait"))
    version = served(fit_here(tmp_path / "store", table, ("action",), method="auto")).version
    assert ("guided" not in version.geometry.layouts) == is_outnumbered
    assert version.geometry.learned.guides is not None and version.evaluation.scores.score > 0.95


def test_the_plan_boosts_on_all_rows_or_on_as_many_as_fit():
    shape = Shape(10**7, 36, 34, 34, 2, values=6)
    plans = [make_plan(shape, Settings(), 8, memory) for memory in (2 * 10**9, 4 * 10**9, 10**10)]
    assert (
        10**6 < plans[0].boosted_rows < plans[1].boosted_rows < shape.rows and plans[2].boosted_rows is None
    )
    for plan in plans:
        inputs = 4 * 34 * (plan.boosted_rows or shape.rows)
        assert inputs < project(shape, Settings(), plan).worker_peak <= 0.8 * plan.worker_memory


def test_refined_weights_go_to_the_features_that_set_the_action(tmp_path):
    schema = served(fit_here(tmp_path / "store", shops()[:50], ("action",))).version.schema
    random = np.random.default_rng(0)
    numbers = random.random((2000, 4), np.float32)
    codes = random.integers(2, size=(2000, 2), dtype=np.int32)
    # The action changes four times along the first number, once along the second, and with the first word.
    actions = ((5 * numbers[:, :1]).astype(int) + (numbers[:, 1:2] > 0.5) + codes[:, :1]) % 2
    ids = np.arange(2000)
    rows = Sample(Points(numbers, codes), ids, ids, ids, ids, actions, np.ones(2000))
    start = Distance((1, 1, 1, 0, 0.1, 0.1))
    logarithms = components.refined(Objective(schema, "score"), rows[:1000], rows[1000:], start, (2, 2))
    often, once, never, hidden, word, other_word = components.reweighted(start, logarithms).weights
    assert often > 1.5 * once > 3 * never and hidden == 0 and word > 1.5 * other_word

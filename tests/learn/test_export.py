"""A guide's arrays against the scikit-learn and LightGBM models that they came from."""

import lightgbm
import numpy as np
import pytest
from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression

from dpipe.learn import export
from dpipe.learn.boosting import MOST_CODES, Boosting, boost
from dpipe.learn.forests import grow_forests
from dpipe.learn.models import find_says, fit_models, mix
from dpipe.learn.sample import Sample
from dpipe.learn.task import PartTask, Truth
from dpipe.space.distance import Distance
from dpipe.space.guide import Inputs
from dpipe.space.points import Points


def part_task(numbers, coded=()):
    return PartTask(Inputs(Distance((1.0,) * (numbers + len(coded))), (), coded), 0, 10, 0, np.arange(2), 0)


def predicted(boosted, asked, rounds):
    """By LightGBM itself, with a column for each value."""
    own = lightgbm.Booster(model_str=boosted.dump).predict(asked, num_iteration=rounds, num_threads=1)
    return np.column_stack([1 - own, own] if len(boosted.truth.values) == 2 else [own])


@pytest.mark.parametrize("classes", [2, 5])
def test_each_model_and_their_mixture_give_the_same_chances(classes):
    random = np.random.default_rng(0)
    # Coarse values put inputs right on the thresholds.
    inputs, asked = np.split(random.random((900, 4)).round(1).astype(np.float32), [600])
    labels, values = (
        (inputs[:, 0] * classes + random.random(600)).astype(int) % classes,
        np.arange(classes) + 7,
    )
    forests = [
        kind(10, random_state=0).fit(inputs, labels)
        for kind in (RandomForestClassifier, ExtraTreesClassifier)
    ]
    boosted = boost(part_task(4), Boosting(12, 0.3, 8, 5), inputs, Truth(labels, values), None)
    logistic = LogisticRegression().fit(inputs[:, :3].astype(float), labels)
    pairs = [
        *(
            (
                export.of_forest([each.tree_ for each in forest.estimators_], values),
                forest.predict_proba(asked),
            )
            for forest in forests
        ),
        (boosted.guide(), predicted(boosted, asked, 12)),
        (boosted.guide(3), predicted(boosted, asked, 3)),
        (export.of_logistic(logistic, values, 4), logistic.predict_proba(asked[:, :3])),
        (export.constant(8, 4), np.broadcast_to(values == 8, (300, classes))),
    ]
    for guide, expected in pairs:
        np.testing.assert_allclose(guide.chances(asked, values), expected, atol=1e-5)
    says = dict(enumerate(random.dirichlet(np.ones(len(pairs)))))
    mixed = mix(dict(enumerate(guide for guide, _ in pairs)), says)
    np.testing.assert_allclose(
        mixed.chances(asked, values), sum(says[i] * p for i, (_, p) in enumerate(pairs)), atol=1e-5
    )


@pytest.mark.parametrize("classes", [1, 2, 5])
def test_boosted_trees_with_words_give_lightgbms_own_predictions(classes):
    random = np.random.default_rng(0)
    # Among the words are the unseen one, the empty one, and some too rare for a subset.
    codes = random.choice([-2, -1, *range(70), MOST_CODES - 1, MOST_CODES, 5000], (6000, 2))
    table = np.column_stack([random.lognormal(size=6000), random.integers(-1, 2, 6000), codes])
    inputs, asked = np.split(table.astype(np.float32), [5000])
    amounts = np.sin(inputs[:, 2]) + np.cos(inputs[:, 3]) + inputs[:, 1] * (inputs[:, 0] > 1)
    labels = amounts if classes == 1 else (amounts.argsort().argsort() * classes) // len(amounts)
    truth = Truth(labels, np.arange(classes), is_amount=classes == 1)
    boosted = boost(part_task(2, coded=(0, 1)), Boosting(20, 0.3, 16, 5), inputs, truth, None)
    guide = boosted.guide()
    assert len(guide.in_subset) > 20 and 70 < guide.in_subset.shape[1] <= MOST_CODES
    np.testing.assert_allclose(guide.chances(asked, truth.values), predicted(boosted, asked, 20), atol=1e-5)


def test_boosting_on_inputs_that_never_vary_gives_the_shares_of_the_classes():
    truth = Truth(np.arange(200) % 4 // 3 + np.arange(200) % 4 // 2, np.arange(3))
    inputs = np.ones((200, 2), np.float32)
    guide = boost(part_task(2), Boosting(5, 0.3, 8, 5), inputs, truth, None).guide()
    np.testing.assert_allclose(guide.chances(inputs[:1], truth.values), [[0.5, 0.25, 0.25]], atol=1e-5)


def test_checked_rows_stop_the_rounds_and_are_not_learned_from():
    random = np.random.default_rng(0)
    inputs = random.random((2000, 2), np.float32)
    labels = (inputs[:, 0] > random.random(2000)).astype(int)
    boosting = Boosting(500, 0.2, 30, 2)
    stopped = boost(part_task(2), boosting, inputs, Truth(labels, np.arange(2)), None, checked=1000)
    chances = stopped.guide().chances(inputs[1000:], np.arange(2))
    assert 1 < stopped.rounds < 30
    assert stopped.error == pytest.approx(np.square(chances[:, 1] - labels[1000:]).mean(), abs=1e-5)
    alone = boost(
        part_task(2), Boosting(30, 0.2, 30, 2), inputs[:1000], Truth(labels[:1000], np.arange(2)), None
    )
    assert (alone.guide(stopped.rounds).chances(inputs[1000:], np.arange(2)) == chances).all()


def test_a_leaf_whose_amount_is_zero_adds_nothing():
    inputs = np.float32([[0], [1], [2]])
    truth = Truth(np.array([0.0, 1.0, 2.0]), np.arange(1), is_amount=True)
    guide = grow_forests(["extra trees"], inputs, truth, None, 3, 0)[0]["extra trees"]
    assert guide.chances(inputs, truth.values).ravel().tolist() == [0, 1, 2]


@pytest.mark.parametrize("name", ["short boosting", "forest"])
def test_weights_count(name):
    random, rows = np.random.default_rng(0), np.arange(1000)
    points = Points(random.random((1000, 2), np.float32), np.empty((1000, 0), np.int32))
    actions = random.integers(2, size=(1000, 1))
    # Both actions are tried everywhere, but each works in only half the space.
    works = (points.numbers[:, 0] > 0.5) == actions[:, 0]
    sample = Sample(points, rows, rows, rows, rows % 10, actions, np.where(works, 1, 0.05))
    guide = fit_models(part_task(2), sample, [name]).models[name]
    decided = guide.chances(points.numbers, np.arange(2)).argmax(axis=1)
    assert (decided == (points.numbers[:, 0] > 0.5)).mean() > (0.93 if name == "forest" else 0.97)


def test_says_follow_many_rows_and_the_defaults_with_few():
    truth = np.eye(2)[np.arange(2000) % 2]
    chances = {"forest": 0.6 * truth + 0.2, "logistic": 0.8 * truth + 0.1}
    assert find_says(chances, truth) == {"logistic": 1.0}
    assert find_says({name: each[:4] for name, each in chances.items()}, truth[:4])["forest"] > 0.4

"""The models of an amount's guide. They learn its position on its scale."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from dpipe.learn import export
from dpipe.learn.boosting import Boosting
from dpipe.learn.forests import FOREST_LEAVES, grow_forests
from dpipe.learn.models import boost_sample
from dpipe.learn.sample import Sample
from dpipe.learn.task import Fitted, PartTask, Truth, relative_weights, tree_columns
from dpipe.space.guide import Guide
from dpipe.space.parts.scale import positions_of
from dpipe.space.points import Floats, Ints

# Each model's say before any evidence. "short boosting" is the first quarter of the rounds.
DEFAULT_SAYS = {"forest": 0.1, "extra trees": 0.25, "boosting": 0.35, "short boosting": 0.1, "ridge": 0.2}
# Over all the parts, and the fewest for any one.
FOREST_TREES = 60
BOOSTED_TREES = 600
LEAST_BOOSTED_TREES = 100
LEAST_BOOSTED_ROWS = 50
RIDGE_PENALTIES = (0.01, 0.1, 1.0, 10.0, 100.0)
# Twice as many standard deviations from the centre. A wilder amount would draw every model to itself.
FARTHEST_POSITION = 3.0


def suited(part_task: PartTask, rows: int) -> list[str]:
    return [name for name in DEFAULT_SAYS if rows >= LEAST_BOOSTED_ROWS or "boosting" not in name]


def targets(part_task: PartTask, codes: Ints) -> Floats:
    return positions_of(codes).clip(-FARTHEST_POSITION, FARTHEST_POSITION)[:, None]


def truth_of(part_task: PartTask, codes: Ints) -> Truth:
    return Truth(targets(part_task, codes)[:, 0], part_task.values, is_amount=True)


def fit_models(part_task: PartTask, sample: Sample, names: Collection[str]) -> Fitted:
    sample = sample[sample.actions[:, part_task.part] >= 0]
    inputs = part_task.inputs(sample.points)
    truth = targets(part_task, sample.actions[:, part_task.part])[:, 0]
    importances = np.zeros(sample.points.width)
    if len(truth) < 3 or np.ptp(truth) == 0:
        constant = _linear(part_task, np.zeros(inputs.shape[1]), float(truth.mean()) if len(truth) else 0.0)
        return Fitted(dict.fromkeys(names, constant), importances)
    weights = relative_weights(sample.weights)
    columns = tree_columns(part_task.inputs, inputs.shape[1])
    few = inputs if len(columns) == inputs.shape[1] else inputs[:, columns]
    positions = Truth(truth, part_task.values, is_amount=True)
    models, shares = grow_forests(
        names,
        few,
        positions,
        weights,
        part_task.forest_trees(FOREST_TREES),
        part_task.seed,
        max_features=max(min(len(columns), 6), min(len(columns) // 3, 40)),
        max_leaf_nodes=FOREST_LEAVES,
    )
    owners = part_task.inputs.owners(sample.points.numbers.shape[1])[columns]
    importances += np.bincount(owners, 2 * truth.var() * shares, len(importances))
    if "boosting" in names or "short boosting" in names:
        models |= boost_sample(part_task, _boosting(part_task, *few.shape), few, positions, weights, names)
    models = {name: export.widened(model, columns, inputs.shape[1]) for name, model in models.items()}
    if "ridge" in names:
        models["ridge"] = _ridge(part_task, inputs, truth, weights)
    return Fitted(models, importances)


def _boosting(part_task: PartTask, rows: int, width: int) -> Boosting:
    rounds = max(LEAST_BOOSTED_TREES, BOOSTED_TREES // part_task.parts)
    return Boosting(
        rounds,
        rate=min(0.2, 25 / rounds),
        leaves=int(np.clip(np.sqrt(rows) / 1.5, 4, 96)),
        least_leaf_rows=int(np.clip(rows // 800, 2, 5)),
        split_share=0.5 if width < 50 else 0.2,
    )


def _ridge(part_task: PartTask, inputs: Floats, truth: Floats, weights: Floats | None) -> Guide:
    from sklearn.linear_model import RidgeCV

    # A word's code is no quantity.
    seen = inputs.shape[1] - len(part_task.inputs.coded)
    ridge = RidgeCV(RIDGE_PENALTIES).fit(inputs[:, :seen].astype(np.float64), truth, weights)
    return _linear(part_task, np.pad(ridge.coef_, (0, inputs.shape[1] - seen)), float(ridge.intercept_))


def _linear(part_task: PartTask, slopes: Floats, intercept: float) -> Guide:
    guide = export.constant(int(part_task.values[0]), len(slopes))
    return replace(guide, linear=np.append(slopes, intercept)[:, None])

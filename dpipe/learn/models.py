"""The models of one part's guide, and how much say each gets.

Sizes follow from the rows, the classes and the number of parts alone, so that a decision stays cheap.
"""

import math
import warnings
from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from dpipe.learn import export
from dpipe.learn.boosting import Boosting, boost
from dpipe.learn.forests import FOREST_LEAVES, grow_forests
from dpipe.learn.logistic import fit_logistic
from dpipe.learn.sample import Sample
from dpipe.learn.task import OTHER, TREE_DIMENSIONS, Fitted, PartTask, Truth, relative_weights, tree_columns
from dpipe.space.guide import Guide, Inputs
from dpipe.space.points import Floats, Ints

# Each model's say before any evidence. "short boosting" is the first quarter of the rounds.
DEFAULT_SAYS = {"forest": 0.3, "extra trees": 0.2, "boosting": 0.1, "short boosting": 0.1, "logistic": 0.3}
# The defaults count for about as much as this many rows that are wholly wrong.
PULL = 3.0
LEAST_SAY = 0.1
# For each part, the guide speaks for so many values. The others are one class.
MOST_VALUES = 64
# Over all the parts, and the fewest for any one.
FOREST_TREES = 80
BOOSTED_TREES = 600
LEAST_BOOSTED_TREES = 60
MOST_BOOSTED_CLASSES = 20
LEAST_BOOSTED_ROWS = 100
# With fewer rows, subsets of words fit noise.
LEAST_SUBSET_ROWS = 5000

# The logistic regression does much with a text or a vector, and then speaks for more values.
MOST_VALUES_WITH_VECTORS = 256


def truth_of(part_task: PartTask, codes: Ints) -> Truth:
    """Classes go by how common they are, so that the values' names play no part."""
    places = np.full(max(codes.max(initial=0), part_task.codes.max()) + 1, len(part_task.codes))
    places[part_task.codes] = np.arange(len(part_task.codes))
    present, classes = np.unique(places[codes], return_inverse=True)
    return Truth(classes, np.append(part_task.values, OTHER)[present])


def fit_models(part_task: PartTask, sample: Sample, names: Collection[str]) -> Fitted:
    sample = sample[sample.actions[:, part_task.part] >= 0]
    inputs = part_task.inputs(sample.points)
    importances = np.zeros(sample.points.width)
    truth = truth_of(part_task, sample.actions[:, part_task.part])
    classes = np.asarray(truth.labels, np.intp)
    values = truth.values
    width = inputs.shape[1]
    if len(values) < 2:
        return Fitted(
            dict.fromkeys(names, export.constant(int(values[0]) if len(values) else OTHER, width)),
            importances,
        )

    weights = relative_weights(sample.weights)
    columns = tree_columns(part_task.inputs, width)
    few = inputs if len(columns) == width else inputs[:, columns]
    with warnings.catch_warnings():
        # A model that has not converged, or has nearly as many classes as rows, is judged by its results.
        warnings.simplefilter("ignore")
        models, shares = grow_forests(
            names,
            few,
            truth,
            weights,
            part_task.forest_trees(FOREST_TREES),
            part_task.seed,
            max_features=max(math.isqrt(len(columns)), min(-(-len(columns) // 3), 12)),
            # Each leaf has a share for every class.
            max_leaf_nodes=FOREST_LEAVES * MOST_VALUES // max(MOST_VALUES, len(part_task.codes)),
        )
        impurity = 1 - np.square(np.bincount(classes) / len(classes)).sum()
        owners = part_task.inputs.owners(sample.points.numbers.shape[1])[columns]
        importances += np.bincount(owners, impurity * shares, len(importances))
        if "boosting" in names or "short boosting" in names:
            models |= boost_sample(part_task, _boosting(part_task, len(sample)), few, truth, weights, names)
        models = {name: export.widened(model, columns, width) for name, model in models.items()}
        if "logistic" in names:
            models["logistic"] = fit_logistic(part_task.inputs, inputs, classes, weights, values)
    return Fitted(models, importances)


def most_values(inputs: Inputs) -> int:
    return MOST_VALUES_WITH_VECTORS if inputs.vectors else MOST_VALUES


def suited(part_task: PartTask, rows: int) -> list[str]:
    widths = [stop - start for start, stop in part_task.inputs.vectors]
    has_others = sum(widths) < len(part_task.inputs.scaling.weights)
    if not has_others and min(widths) > 4 * TREE_DIMENSIONS:
        return ["logistic"]
    boosts = rows >= LEAST_BOOSTED_ROWS and len(part_task.codes) <= MOST_BOOSTED_CLASSES
    return [name for name in DEFAULT_SAYS if boosts or "boosting" not in name]


def _boosting(part_task: PartTask, rows: int) -> Boosting:
    trees = max(LEAST_BOOSTED_TREES, BOOSTED_TREES // part_task.parts)
    rounds = int(np.clip(trees // max(2, len(part_task.codes)), 12, 120))
    return Boosting(
        rounds,
        rate=min(0.4, 24 / rounds),
        leaves=int(np.clip(rows // 80, 4, 24)),
        # LightGBM estimates a leaf's rows from their Hessians, so a few hard rows count as many.
        least_leaf_rows=int(np.clip(rows // 80, 3, 20)),
    )


def boost_sample(
    part_task: PartTask,
    boosting: Boosting,
    inputs: Floats,
    truth: Truth,
    weights: Floats | None,
    names: Collection[str],
) -> dict[str, Guide]:
    lengths = {"boosting": boosting.rounds, "short boosting": boosting.rounds // 4}
    lengths = {name: rounds for name, rounds in lengths.items() if name in names}
    boosting = replace(boosting, rounds=max(lengths.values()), splits_words=len(inputs) >= LEAST_SUBSET_ROWS)
    boosted = boost(part_task, boosting, inputs, truth, weights)
    return {name: boosted.guide(rounds) for name, rounds in lengths.items()}


def find_says(
    chances: Mapping[str, Floats], truth: Floats, default_says: Mapping[str, float] = DEFAULT_SAYS
) -> dict[str, float]:
    """The mixture with the least squared error on unseen rows, pulled towards the defaults."""
    from scipy.optimize import nnls

    defaults = np.array([default_says[name] for name in chances])
    pull = math.sqrt(PULL) * np.eye(len(defaults))
    columns = np.column_stack([each.ravel() for each in chances.values()])
    says = nnls(np.vstack([columns, pull]), np.append(truth, pull @ defaults / defaults.sum()))[0]
    # If the action is noise, every model may do worse than none.
    says = says if says.any() else defaults
    says *= says >= LEAST_SAY * says.sum()
    return {name: round(float(say / says.sum()), 3) for name, say in zip(chances, says, strict=True) if say}


def mix(models: Mapping[str, Guide], says: Mapping[str, float]) -> Guide:
    return Guide.join([replace(models[name], says=models[name].says * say) for name, say in says.items()])

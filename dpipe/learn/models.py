"""The models of one part's guide, and how much say each gets.

Sizes follow from the rows, the classes and the number of parts alone, so that a decision stays cheap.
"""

import math
import warnings
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

import numpy as np

from dpipe.learn import export
from dpipe.learn.binning import Bins
from dpipe.learn.logistic import fit_logistic
from dpipe.learn.sample import Sample
from dpipe.space.guide import Guide, Inputs
from dpipe.space.points import Floats, Ints

# Each model's say before any evidence. "short boosting" is the first quarter of the rounds.
DEFAULT_SAYS = {"forest": 0.3, "extra trees": 0.2, "boosting": 0.1, "short boosting": 0.1, "logistic": 0.3}
# The defaults count for about as much as this many rows that are wholly wrong.
PULL = 3.0
LEAST_SAY = 0.1
# For each part, the guide speaks for so many values. The others are one class.
MOST_VALUES = 64
OTHER = -1
# Over all the parts, and the fewest for any one.
FOREST_TREES = 80
LEAST_FOREST_TREES = 12
BOOSTED_TREES = 600
LEAST_BOOSTED_TREES = 60
TREE_ROWS = 6000
FOREST_LEAVES = 1500
MOST_BOOSTED_CLASSES = 20
LEAST_BOOSTED_ROWS = 100

# Trees do little with the hundreds of columns of a text or a vector, so they see only its first few.
TREE_DIMENSIONS = 16
# The logistic regression does much with them. It then speaks for more values, and learns from every row.
MOST_VALUES_WITH_VECTORS = 256


@dataclass(frozen=True)
class PartTask:
    """One part to learn."""

    inputs: Inputs
    part: int
    parts: int
    offset: int  # of its values, when those of all the parts are numbered end to end
    codes: Ints  # the values that the guide speaks for
    seed: int
    kind: str = "category"  # of the part

    @property
    def values(self) -> Ints:
        return self.codes + self.offset


@dataclass(frozen=True)
class Fitted:
    models: dict[str, Guide]
    # For each feature: how much of this part's impurity the forest removed by it.
    importances: Floats


def fit_models(part_task: PartTask, sample: Sample, names: Collection[str]) -> Fitted:
    # Only workers need scikit-learn, and the driver's memory is dear.
    from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier

    sample = sample[sample.actions[:, part_task.part] >= 0]
    inputs = part_task.inputs(sample.points)
    importances = np.zeros(sample.points.width)
    matches = np.column_stack(
        [sample.actions[:, part_task.part, None] == part_task.codes, np.ones(len(sample), bool)]
    )
    present, classes = np.unique(matches.argmax(axis=1), return_inverse=True)
    values = np.append(part_task.values, OTHER)[present]
    width = inputs.shape[1]
    if len(values) < 2:
        return Fitted(
            dict.fromkeys(names, export.constant(int(values[0]) if len(values) else OTHER, width)),
            importances,
        )

    weights = None if np.ptp(sample.weights) == 0 else sample.weights / sample.weights.mean(dtype=np.float64)
    columns = tree_columns(part_task.inputs, width)
    few = inputs if len(columns) == width else inputs[:, columns]
    options = {
        "n_estimators": max(LEAST_FOREST_TREES, FOREST_TREES // part_task.parts),
        "max_features": max(math.isqrt(len(columns)), min(-(-len(columns) // 3), 12)),
        # Each leaf has a share for every class.
        "max_leaf_nodes": FOREST_LEAVES * MOST_VALUES // max(MOST_VALUES, len(part_task.codes)),
        "random_state": part_task.seed,
    }
    drawn = {"bootstrap": True, "max_samples": TREE_ROWS} if len(sample) > TREE_ROWS else {}
    models = {}
    with warnings.catch_warnings():
        # A model that has not converged, or has nearly as many classes as rows, is judged by its results.
        warnings.simplefilter("ignore")
        for name, kind in {"forest": RandomForestClassifier, "extra trees": ExtraTreesClassifier}.items():
            if name in names:
                forest = kind(**options, **drawn).fit(few, classes, weights)
                models[name] = export.of_forest(forest, values)
                if name == "forest":
                    impurity = 1 - np.square(np.bincount(classes) / len(classes)).sum()
                    owners = part_task.inputs.owners(sample.points.numbers.shape[1])[columns]
                    importances += np.bincount(
                        owners, impurity * forest.feature_importances_, len(importances)
                    )
        if "boosting" in names or "short boosting" in names:
            models |= _boost(part_task, few, classes, weights, values, names)
        models = {name: export.widened(model, columns, width) for name, model in models.items()}
        if "logistic" in names:
            models["logistic"] = fit_logistic(part_task.inputs, inputs, classes, weights, values)
    return Fitted(models, importances)


def most_values(inputs: Inputs) -> int:
    return MOST_VALUES_WITH_VECTORS if inputs.vectors else MOST_VALUES


def tree_columns(inputs: Inputs, width: int) -> Ints:
    is_seen = np.ones(width, bool)
    for start, stop in inputs.vectors:
        is_seen[start + TREE_DIMENSIONS : stop - 1] = False  # the last marks an empty cell
    return np.flatnonzero(is_seen)


def suited(part_task: PartTask, rows: int) -> list[str]:
    widths = [stop - start for start, stop in part_task.inputs.vectors]
    has_others = sum(widths) < len(part_task.inputs.scaling.weights)
    if not has_others and min(widths) > 4 * TREE_DIMENSIONS:
        return ["logistic"]
    boosts = rows >= LEAST_BOOSTED_ROWS and len(part_task.codes) <= MOST_BOOSTED_CLASSES
    return [name for name in DEFAULT_SAYS if boosts or "boosting" not in name]


def _boost(
    part_task: PartTask,
    inputs: Floats,
    classes: Ints,
    weights: Floats | None,
    values: Ints,
    names: Collection[str],
) -> dict[str, Guide]:
    from sklearn.ensemble import HistGradientBoostingClassifier

    trees = max(LEAST_BOOSTED_TREES, BOOSTED_TREES // part_task.parts)
    rounds = int(np.clip(trees // max(2, len(part_task.codes)), 12, 120))
    lengths = {
        name: n for name, n in {"boosting": rounds, "short boosting": rounds // 4}.items() if name in names
    }
    bins = Bins.of(inputs)
    boosting = HistGradientBoostingClassifier(
        max_iter=max(lengths.values()),
        learning_rate=min(0.4, 24 / rounds),
        max_leaf_nodes=int(np.clip(len(inputs) // 80, 4, 24)),
        min_samples_leaf=int(np.clip(len(inputs) // 200, 3, 20)),
        l2_regularization=1.0,
        early_stopping=False,
        random_state=part_task.seed,
    ).fit(bins.codes(inputs), classes, weights)
    return {name: export.of_boosting(boosting, bins, values, length) for name, length in lengths.items()}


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

"""Random forests and extra trees.

The trees are scikit-learn's. Its forests copy and check each tree's options, which on a small table takes
longer than growing the tree.
"""

from collections.abc import Collection

import numpy as np

from dpipe.learn import export
from dpipe.learn.task import Truth
from dpipe.space.guide import Guide
from dpipe.space.points import Floats, Ints

TREE_ROWS = 6000
FOREST_LEAVES = 1500


def grow_forests(
    names: Collection[str],
    inputs: Floats,
    truth: Truth,
    weights: Floats | None,
    trees: int,
    seed: int,
    **options: int,
) -> tuple[dict[str, Guide], Floats]:
    """Those among the `names`, and each input's share of the impurity that the random forest removed."""
    # Only workers need scikit-learn, and the driver's memory is dear.
    from sklearn import config_context
    from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

    kind = DecisionTreeRegressor if truth.is_amount else DecisionTreeClassifier
    rows = len(inputs)
    models = {}
    importances = np.zeros(inputs.shape[1])
    for name in (name for name in ("forest", "extra trees") if name in names):
        grown = []
        for own_seed in np.random.RandomState(seed).randint(np.iinfo(np.int32).max, size=trees).tolist():
            counts = weights
            if name == "forest" or rows > TREE_ROWS:
                drawn = _drawn(own_seed, rows, weights)
                counts = np.bincount(drawn, minlength=rows).astype(np.float64)
            tree = kind(splitter="best" if name == "forest" else "random", random_state=own_seed, **options)
            with config_context(skip_parameter_validation=True, assume_finite=True):
                grown.append(tree.fit(inputs, truth.labels, counts, check_input=False).tree_)
            if name == "forest":
                importances += tree.feature_importances_
        models[name] = export.of_forest(grown, truth.values)
    return models, importances / (importances.sum() or 1)


def _drawn(seed: int, rows: int, weights: Floats | None) -> Ints:
    """A bootstrap sample, in which a row's chance follows its weight."""
    chances = None if weights is None else weights.astype(np.float64) / weights.sum(dtype=np.float64)
    return np.random.RandomState(seed).choice(rows, min(rows, TREE_ROWS), p=chances)

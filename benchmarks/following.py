"""Accuracy against the number of features asked for: python -m benchmarks.following TABLES FOLDER [NAME ...].

`follow` chooses each situation's next feature. The peers ask every situation in one order: that of dpipe's
weights, or of LightGBM's gain. The same store decides for all three, from the features asked so far.
"""

import argparse
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd

import dpipe
from benchmarks.inputs import public
from benchmarks.measure import DPIPE, measure, print_header, print_row

TABLES = ("letter", "pendigits", "soybean", "dermatology", "car", "thyroid")
SMALL_MAP = ("--levels", 1, "--components", 4, "--no-prefect", "--json")
# An order has reached full accuracy once it stays within this of the accuracy with every feature.
NEAR_FULL = 0.01


def decisions(base: dpipe.Base, situation: dict, order: list[str] | None) -> list[str]:
    """The action after each feature, asked for in this order or else as the watch suggests."""
    watch = base.follow({})
    decided = []
    for step in range(len(base.weights)):
        name = order[step] if order else watch.next_feature
        decided += map(str, watch.update({name: situation[name]}).decision.action.values())
    return decided


def gain_order(table: pd.DataFrame, features: list[str], part: str) -> list[str]:
    columns = {}
    for index, name in enumerate(features):
        numbers = pd.to_numeric(table[name], errors="coerce")
        columns[f"f{index}"] = (
            numbers if numbers.count() == table[name].count() else table[name].astype("category")
        )
    model = lightgbm.LGBMClassifier(importance_type="gain", n_jobs=1, verbose=-1)
    gains = model.fit(pd.DataFrame(columns), table[part]).feature_importances_
    return [features[index] for index in (-gains).argsort(kind="stable")]


def needed(accuracies: np.ndarray) -> int:
    return int(np.flatnonzero(np.append(True, accuracies < accuracies[-1] - NEAR_FULL))[-1]) + 1


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", type=Path, help="the folder of NAME.csv.gz")
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", default=TABLES)
    parser.add_argument("--rows", type=int, default=200, help="how many held-out rows to ask about")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    print_header(
        "Features until the accuracy stays within a point of full, and the mean accuracy over every count",
        *("Table", "Rows", "Features", "Full accuracy", "`follow`", "dpipe's weights", "LightGBM's gain"),
    )
    for name in arguments.names:
        table = public(name, arguments.tables, arguments.folder)
        if not (store := arguments.folder / f"store-{name}").exists():
            measure(DPIPE, "fit", store, table.base, *table.options, *SMALL_MAP)
        base = dpipe.open(store)
        base.warm_up()
        fitted, unseen = (pd.read_csv(path, dtype=str) for path in (table.base, table.unseen))
        unseen = unseen.sample(min(arguments.rows, len(unseen)), random_state=0)
        features = list(base.weights)
        (part,) = base.decide(unseen.iloc[0]).action
        curves = []
        for order in (None, features, gain_order(fitted, features, part)):
            decided = [decisions(base, situation, order) for situation in unseen.to_dict("records")]
            curves.append((np.array(decided) == unseen[[part]].to_numpy()).mean(axis=0))
        figures = (f"{needed(each)} ({100 * each.mean():.1f})" for each in curves)
        print_row(name, len(unseen), len(features), f"{100 * curves[0][-1]:.1f}", *figures)


if __name__ == "__main__":
    main()

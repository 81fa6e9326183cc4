"""Deciding amounts, beside tuned LightGBM: python -m benchmarks.amounts DATA FOLDER.

Each seed holds out a fifth of a table. Results are kept in FOLDER, so that a run can be resumed.
"""

import argparse
import json
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.measure import print_header, print_row

SEEDS = (0, 1, 2)
SEARCHED_SETTINGS = 16
# The design was settled before the last two were first fitted.
TABLES = ("concrete", "ames", "diamonds", "loans", "air_quality", "diabetes")


@dataclass(frozen=True)
class Table:
    frame: pd.DataFrame
    action: list[str]  # the amount comes last


def load(name: str, data: Path) -> Table:
    if name == "diabetes":
        from sklearn.datasets import load_diabetes

        return Table(load_diabetes(as_frame=True, scaled=False).frame, ["target"])
    if name == "air_quality":
        path = data / "as-published" / "AirQualityUCI.csv"
        frame = pd.read_csv(path, sep=";", decimal=",", na_values=[-200])
        # The reference analyser's carbon monoxide, from the cheap sensors and the weather.
        sensors = [column for column in frame if column.startswith("PT08")]
        return Table(frame[[*sensors, "T", "RH", "AH", "CO(GT)"]].dropna(), ["CO(GT)"])
    actions = {
        "concrete": ["compressive_strength"],
        "ames": ["Sale_Price"],
        "diamonds": ["price"],
        "loans": ["grade", "interest_rate"],
    }
    return Table(pd.read_csv(data / "amounts" / f"{name}.csv.gz"), actions[name])


def with_dpipe(table: Table, is_test: np.ndarray) -> dict:
    import dpipe

    amount = table.action[-1]
    with tempfile.TemporaryDirectory() as folder:
        base = dpipe.fit(f"{folder}/store", table.frame[~is_test], table.action, amount=[amount], workers=1)
        decided = base.decide_many(table.frame[is_test])
    truth = table.frame[amount][is_test]
    is_covered = truth.between(decided[f"{amount}_low"], decided[f"{amount}_high"])
    return _errors(decided[amount], truth) | {"coverage": float(is_covered.mean())}


def with_lightgbm(table: Table, is_test: np.ndarray) -> dict:
    """A random search of its settings, its loss and a logarithm, with early stopping, by cross-validation."""
    import lightgbm

    features = table.frame.drop(columns=table.action)
    words = [name for name in features if not pd.api.types.is_numeric_dtype(features[name])]
    features = features.astype(dict.fromkeys(words, "category")).set_axis(range(features.shape[1]), axis=1)
    truth = table.frame[table.action[-1]].astype(float)
    known = np.flatnonzero(~is_test)
    random = np.random.default_rng(0)
    folds = random.permutation(len(known)) % 5
    trials = []
    for _ in range(SEARCHED_SETTINGS):
        is_logged = bool(truth.min() > 0 and random.random() < 0.5)
        target = np.log(truth) if is_logged else truth
        settings = {
            "objective": str(random.choice(["l2", "l2", "l1"])),
            "learning_rate": 0.05,
            "num_leaves": int(random.choice([4, 8, 16, 31, 63, 127])),
            "min_data_in_leaf": int(random.choice([3, 5, 10, 20, 40])),
            "feature_fraction": float(random.choice([0.3, 0.5, 0.8, 1.0])),
            "bagging_fraction": float(random.choice([0.7, 1.0])),
            "bagging_freq": 1,
            "lambda_l2": float(random.choice([0, 1, 10])),
            "metric": "l1",
            "num_threads": 1,
            "verbosity": -1,
        }
        errors = []
        rounds = []
        # One fold of a large table is enough to choose on.
        for fold in range(3 if len(known) < 5000 else 1):
            train, check = (
                lightgbm.Dataset(features.iloc[rows], target.iloc[rows])
                for rows in (known[folds != fold], known[folds == fold])
            )
            stopping = [lightgbm.early_stopping(50, verbose=False)]
            model = lightgbm.train(settings, train, 2000, valid_sets=[check], callbacks=stopping)
            guessed = model.predict(features.iloc[known[folds == fold]])
            errors.append(
                np.abs((np.exp(guessed) if is_logged else guessed) - truth.iloc[known[folds == fold]]).mean()
            )
            rounds.append(model.best_iteration)
        trials.append((np.mean(errors), int(np.mean(rounds)), is_logged, settings))
    _, best_rounds, is_logged, settings = min(trials, key=lambda trial: trial[0])
    target = np.log(truth) if is_logged else truth
    model = lightgbm.train(settings, lightgbm.Dataset(features.iloc[known], target.iloc[known]), best_rounds)
    guessed = model.predict(features[is_test])
    return _errors(np.exp(guessed) if is_logged else guessed, truth[is_test])


def with_median(table: Table, is_test: np.ndarray) -> dict:
    truth = table.frame[table.action[-1]]
    return _errors(truth[~is_test].median(), truth[is_test])


def _errors(decided, truth: pd.Series) -> dict:
    errors = decided - truth
    return {
        "error": float(errors.abs().mean()),
        "r2": float(1 - np.square(errors).mean() / truth.var(ddof=0)),
    }


METHODS = {"dpipe": with_dpipe, "lightgbm": with_lightgbm, "median": with_median}


def result_of(method: str, table: Table, path: Path, seed: int) -> dict:
    if not path.exists():
        is_test = np.random.default_rng(seed).permutation(len(table.frame)) < len(table.frame) / 5
        path.write_text(json.dumps(METHODS[method](table, is_test)))
    return json.loads(path.read_text())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder with amounts/ and as-published/")
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", default=TABLES)
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    columns = ("dpipe", "Tuned LightGBM", "Median", "dpipe / LightGBM", "dpipe's R²", "Ranges cover")
    print_header("Mean absolute error", "Table", "Rows", *columns)
    for name in arguments.names:
        table = load(name, arguments.data)
        ours, theirs, median = (
            pd.DataFrame(
                result_of(method, table, arguments.folder / f"{name}-{seed}-{method}.json", seed)
                for seed in SEEDS
            ).mean()
            for method in METHODS
        )
        errors = (f"{each['error']:,.5g}" for each in (ours, theirs, median))
        ratio = ours["error"] / theirs["error"]
        print_row(
            name,
            f"{len(table.frame):,}",
            *errors,
            f"{ratio:.3f}",
            f"{ours['r2']:.3f}",
            f"{ours['coverage']:.1%}",
        )


if __name__ == "__main__":
    main()

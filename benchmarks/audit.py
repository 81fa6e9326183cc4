"""Finding wrong actions beside cleanlab, and novelty: python -m benchmarks.audit DATA FOLDER [NAME ...].

Stores are kept in FOLDER, so that a run can be resumed.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.datasets import load_digits
from sklearn.ensemble import ExtraTreesClassifier, HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.neighbors import NearestNeighbors
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler

import dpipe
from benchmarks.inputs import PUBLIC
from benchmarks.measure import print_header, print_row
from dpipe import jobs
from dpipe.cluster.connection import IN_PROCESS
from dpipe.progress import Progress
from dpipe.query.tables.frames import encode_frame
from dpipe.settings import Columns

# The audit was designed on the first two, and its number of voters was settled on the first four.
TABLES = ("soybean", "letter", "pendigits", "optdigits", "dermatology", "car", "wall_robot")
CHANGED = 0.05
SENTENCE_MODEL = "Xenova/all-MiniLM-L6-v2"
MESSAGES = 4000
HOST = jobs.Host(IN_PROCESS, Progress())


def fitted(store: Path, frame: pd.DataFrame, action: str, **roles: object) -> dpipe.Base:
    if not store.exists():
        jobs.fit(HOST, str(store), frame, Columns((action,), **roles), {})
    return dpipe.open(store)


def with_changes(frame: pd.DataFrame, action: str, seed: int) -> tuple[pd.DataFrame, np.ndarray]:
    """The table with some actions changed to another value at random, and those rows."""
    random = np.random.default_rng(seed)
    codes, values = pd.factorize(frame[action])
    changed = random.choice(len(frame), round(CHANGED * len(frame)), replace=False)
    codes[changed] = (codes[changed] + random.integers(1, len(values), len(changed))) % len(values)
    return frame.assign(**{action: values[codes]}), changed


def found_by_cleanlab(features: pd.DataFrame, actions: pd.Series, changed: np.ndarray) -> dict[str, float]:
    """For each classifier, the best of cleanlab's three rankings, on ten folds."""
    from cleanlab.rank import get_label_quality_scores

    numbers = pd.get_dummies(features, dummy_na=True, dtype=float)
    numbers = numbers.fillna(numbers.mean()).to_numpy()
    codes = pd.factorize(actions)[0]
    classifiers = {
        "extra trees": ExtraTreesClassifier(200, random_state=0),
        "boosting": HistGradientBoostingClassifier(early_stopping=len(codes) > 2000, random_state=0),
        "logistic regression": make_pipeline(MinMaxScaler(), LogisticRegression(max_iter=1000)),
    }
    folds = KFold(10, shuffle=True, random_state=0)
    chances = {
        name: cross_val_predict(classifier, numbers, codes, cv=folds, method="predict_proba")
        for name, classifier in classifiers.items()
    }
    chances["their mean"] = np.mean(list(chances.values()), axis=0)
    rankings = ("self_confidence", "normalized_margin", "confidence_weighted_entropy")
    return {
        name: max(
            share_found(get_label_quality_scores(codes, each, method=ranking).argsort(), changed)
            for ranking in rankings
        )
        for name, each in chances.items()
    }


def share_found(suspects: np.ndarray, changed: np.ndarray) -> float:
    return float(np.isin(changed, suspects[: len(changed)]).mean())


def audit_table(name: str, data: Path, folder: Path, seed: int) -> None:
    action = PUBLIC[name].split()[1]
    frame, changed = with_changes(pd.read_csv(data / "tables" / f"{name}.csv.gz"), action, seed)
    store = folder / f"{name}-{seed}"
    fitted(store, frame, action)
    suspects = jobs.audit(HOST, str(store), len(changed))["row"].to_numpy() - 1
    theirs = found_by_cleanlab(frame.drop(columns=action), frame[action], changed)
    shares = [share_found(suspects, changed), *theirs.values()]
    print_row(name, seed, len(changed), *(f"{100 * share:.1f}" for share in shares))


def measure_novelty(
    name: str, base: dpipe.Base, tables: list[pd.DataFrame], vectors: list[np.ndarray]
) -> None:
    """The tables are the fitted, the familiar and the novel rows, and `vectors` has each one's."""
    familiar, novel = (base.decide_many(table) for table in tables[1:])
    search = NearestNeighbors(n_neighbors=1).fit(vectors[0])
    near, far = (search.kneighbors(each)[0][:, 0] for each in vectors[1:])
    is_novel = np.arange(len(familiar) + len(novel)) >= len(familiar)
    print_row(
        name,
        f"{roc_auc_score(is_novel, np.append(familiar.novelty, novel.novelty)):.4f}",
        f"{roc_auc_score(is_novel, np.append(near, far)):.4f}",
        f"{familiar.unfamiliar.mean():.1%}",
        f"{novel.unfamiliar.mean():.1%}",
        f"{(far > np.quantile(near, 0.99)).mean():.1%}",
        f"{novel.filter(like='_confidence').to_numpy().mean():.2f}",
    )


def novel_digit(digit: int, folder: Path) -> None:
    pixels, digits = load_digits(return_X_y=True, as_frame=True)
    frame = pixels.assign(digit=digits)
    others = frame[digits != digit].sample(frac=1, random_state=0)
    tables = [others[400:], others[:400], frame[digits == digit]]
    base = fitted(folder / f"without-{digit}", tables[0], "digit")
    measure_novelty(f"digits without {digit}", base, tables, [t[pixels.columns].to_numpy() for t in tables])


def novel_intents(name: str, data: Path, folder: Path) -> None:
    """A quarter of the intents is left out of the fit."""
    train, test = (pd.read_csv(data / "text" / f"{name}_{part}.csv.gz") for part in ("train", "test"))
    text, intent = train.columns
    left_out = train[intent].drop_duplicates().sample(frac=0.25, random_state=0)
    is_novel = test[intent].isin(left_out)
    tables = [
        train[~train[intent].isin(left_out)].sample(MESSAGES, random_state=0),
        test[~is_novel],
        test[is_novel],
    ]
    base = fitted(folder / f"novel-{name}", tables[0], intent, text=(text,), text_model=SENTENCE_MODEL)
    measure_novelty(name, base, tables, [encode_frame(base._served, t).points.numbers for t in tables])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder with tables/ and text/")
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", default=[*TABLES, "digits", "banking77"])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    arguments = parser.parse_args()
    arguments.folder.mkdir(exist_ok=True)

    print_header(
        "Changed actions found among as many suspects, in percent",
        *("Table", "Seed", "Changed", "dpipe"),
        *("cleanlab, extra trees", "Boosting", "Logistic regression", "Their mean"),
    )
    for name in filter(PUBLIC.__contains__, arguments.names):
        for seed in arguments.seeds:
            audit_table(name, arguments.data, arguments.folder, seed)

    print_header(
        "Novelty",
        *("Left out", "AUC", "AUC of the nearest distance", "False alarms", "Flagged"),
        *("By the nearest distance, at 1%", "Mean confidence"),
    )
    for name in arguments.names:
        if name == "digits":
            for digit in (9, 4, 8):
                novel_digit(digit, arguments.folder)
        elif name not in PUBLIC:
            novel_intents(name, arguments.data, arguments.folder)


if __name__ == "__main__":
    main()

"""Text beside its peers: python -m benchmarks.text TABLES FOLDER [--only NAME].

TABLES holds NAME_train.csv.gz and NAME_test.csv.gz, with a column named text. The other columns together
are the category. A peer is given its best setting on the test file itself, and dpipe its defaults.
"""

import argparse
import shutil
import time
from collections.abc import Callable
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.svm import LinearSVC

import dpipe
from benchmarks.measure import print_header, print_row
from dpipe.query.serving.opening import open_served
from dpipe_storage.store import Store

MODEL = "Xenova/all-MiniLM-L6-v2"
TIMED_TEXTS = 500


def read(path: Path) -> pd.DataFrame:
    table = pd.read_csv(path, dtype=str, keep_default_na=False)
    return table[["text"]].assign(category=table.drop(columns="text").agg("_".join, axis=1))


def tf_idf_with_svm(train: pd.DataFrame, test: pd.DataFrame) -> list[np.ndarray]:
    answers = []
    for analyzer, penalty in product(("char", "char_wb"), (0.5, 1, 2)):
        tf_idf = TfidfVectorizer(analyzer=analyzer, ngram_range=(2, 5), sublinear_tf=True)
        svm = LinearSVC(C=penalty, random_state=0).fit(tf_idf.fit_transform(train["text"]), train["category"])
        answers.append(svm.predict(tf_idf.transform(test["text"])))
    return answers


def logistic_on_vectors(store: Path, train: pd.DataFrame, test: pd.DataFrame) -> list[np.ndarray]:
    served = open_served(Store.open(store), None)
    (known,) = served.encoder.stored_vectors(served.experiences, np.arange(len(train)))
    asked = np.array([served.encoder.embedders[0](text) for text in test["text"]])
    models = (LogisticRegression(C=penalty, max_iter=1000) for penalty in (3, 10, 30, 100))
    return [
        model.fit(np.nan_to_num(known), train["category"]).predict(np.nan_to_num(asked)) for model in models
    ]


def milliseconds(store: Path, texts: pd.Series) -> tuple[float, float]:
    """The median processor time of the encoder alone, and of a whole decision."""
    base = dpipe.open(store)
    (embed,) = open_served(Store.open(store), None).encoder.embedders

    def timed(call: Callable[[], object]) -> float:
        started = time.process_time()
        call()
        return 1000 * (time.process_time() - started)

    def both(text: str) -> tuple[float, float]:
        return timed(lambda: embed(text)), timed(lambda: base.decide({"text": text}))

    alone, whole = np.median([both(text) for text in texts.sample(TIMED_TEXTS, random_state=0)], axis=0)
    return alone, whole


def compare(tables: Path, folder: Path, name: str, model: str, workers: int) -> None:
    train, test = (read(tables / f"{name}_{part}.csv.gz") for part in ("train", "test"))
    shutil.rmtree(store := folder / f"{name}-{Path(model).name}", ignore_errors=True)
    started = time.perf_counter()
    base = dpipe.fit(store, train, "category", text_model=model, workers=workers)
    seconds = time.perf_counter() - started
    truth = test["category"].to_numpy()
    ours = base.decide_many(test[["text"]])["category"].to_numpy() == truth
    peers = tf_idf_with_svm(train, test) if model == "built-in" else logistic_on_vectors(store, train, test)
    theirs = max((answers == truth for answers in peers), key=np.mean)
    gains = 100 * (ours * 1.0 - theirs)
    print_row(
        *(name, model, f"{100 * ours.mean():.1f}", f"{100 * theirs.mean():.1f}"),
        f"{gains.mean():+.1f} ± {1.96 * gains.std() / np.sqrt(len(gains)):.1f}",
        f"{seconds:.0f} s",
        *(f"{each:.1f} ms" for each in milliseconds(store, test["text"])),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", type=Path)
    parser.add_argument("folder", type=Path, help="a folder to work in")
    parser.add_argument("--only", help="one table's name")
    parser.add_argument("--workers", type=int, default=2)
    arguments = parser.parse_args()
    found = sorted(
        path.name.removesuffix("_train.csv.gz") for path in arguments.tables.glob("*_train.csv.gz")
    )
    print_header(
        "Accuracy beside TF-IDF with a linear SVM or, with the model, logistic regression on its vectors",
        *("Table", "Encoder", "dpipe", "Peer", "Gain", "Fit", "Encoder alone", "One decision"),
    )
    for name, model in product([arguments.only] if arguments.only else found, ("built-in", MODEL)):
        compare(arguments.tables, arguments.folder, name, model, arguments.workers)


if __name__ == "__main__":
    main()

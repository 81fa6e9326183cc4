"""Choosing what to label, beside random labels and peers: python -m benchmarks.labelling DATA FOLDER.

Each trial's results are kept in FOLDER, so that a run can be resumed. Stages run in this process.
"""

import argparse
import json
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

import dpipe
from benchmarks import labelling_peers
from benchmarks.classifiers import peer_scores
from benchmarks.inputs import PUBLIC
from benchmarks.measure import print_header, print_row
from benchmarks.quality import our_results, unordered_kinds
from benchmarks.trials import LABELLED_SHARE, LEAST_LABELLED, TEST_SHARE, Split, Trial, score, split
from dpipe.cluster.connection import IN_PROCESS
from dpipe.query.serving.opening import open_version
from dpipe.query.serving.question import DecideOptions
from dpipe.query.tables.frames import decide_encoded, encode_frame
from dpipe_storage.store import Store

SEEDS = (0, 1, 2)
MODEL = "Xenova/all-MiniLM-L6-v2"
# The action, and how many labels there are after each batch. hwu64 was unseen until the design was settled.
TEXTS = {"banking77": ("category", (154, 308, 385, 770)), "hwu64": ("intent", (128, 256, 320, 640))}
RANDOM_MULTIPLES = (1, 2, 3)
TABLE_BATCHES = 3
UNSEEN = ("bank", "breast_cancer", "diamond_cuts", "flights")


def label_in_batches(
    store: Path, truth: pd.DataFrame, totals: Sequence[int], order: pd.Series | None = None
) -> Iterator[dict]:
    """Labels the rows that dpipe suggests, or those of `order`, and gives each re-fit's result."""
    key = truth.index.name
    for done, total in zip((0, *totals), totals, strict=False):
        keys = dpipe.suggest(store, total - done)[key] if order is None else order[done:total]
        dpipe.add(store, truth.loc[keys].reset_index(), update=True)
        started = time.process_time()
        yield dpipe.refit(store, client=IN_PROCESS) | {"seconds": time.process_time() - started}


def calibration_error(right: pd.Series, confidence: pd.Series) -> float:
    bins = (10 * confidence).astype(int).clip(upper=9)
    return float((right - confidence).groupby(bins).sum().abs().sum() / len(right))


class Text:
    """A text set, and its store without labels, whose texts are embedded once for all trials."""

    def __init__(self, name: str, data: Path, folder: Path) -> None:
        self.action, self.totals = TEXTS[name]
        pool, self.test = (
            pd.read_csv(data / "text" / f"{name}_{part}.csv.gz")[["text", self.action]]
            for part in ("train", "test")
        )
        self.pool = pool.assign(key=pool.index.astype(str))
        self.store = folder / f"{name}-store"
        if not self.store.exists():
            unlabelled = self.pool.assign(**{self.action: None})
            dpipe.fit(
                self.store,
                unlabelled,
                self.action,
                id="key",
                text=["text"],
                text_model=MODEL,
                client=IN_PROCESS,
            )
        self.opened = open_version(Store.open(self.store), None)
        self.encoded = encode_frame(self.opened, self.test)

    def ours(self, seed: int, *, chosen: bool) -> dict:
        order = self.pool["key"].sample(frac=1, random_state=seed)
        totals = self.totals if chosen else [multiple * self.totals[1] for multiple in RANDOM_MULTIPLES]
        results = {}
        with tempfile.TemporaryDirectory() as folder:
            store = shutil.copytree(self.store, Path(folder, "store"))
            dpipe.fit(store, seed=seed, client=IN_PROCESS)
            truth = self.pool.set_index("key")[[self.action]]
            for total, info in zip(
                totals, label_in_batches(store, truth, totals, None if chosen else order), strict=True
            ):
                decided = decide_encoded(open_version(Store.open(store), None), self.encoded, DecideOptions())
                right = decided[self.action] == self.test[self.action]
                low, high = info["held_out"]["interval"]
                results[total] = {
                    "score": 100 * right.mean(),
                    "calibration": calibration_error(right, decided[f"{self.action}_confidence"]),
                    "covered": float(low <= right.mean() <= high),
                    "seconds": info["seconds"],
                }
        return results

    def peer(self, name: str, seed: int) -> dict:
        opened = self.opened
        (stored,) = opened.encoder.stored_vectors(opened.experiences, np.arange(len(self.pool)))
        asked = self.encoded.points.numbers[:, : stored.shape[1]]
        labels, values = pd.factorize(self.pool[self.action])
        found = labelling_peers.PEERS[name](*map(_unit, (stored, asked)), labels, self.totals, seed)
        return {
            total: {"score": 100 * (values[codes] == self.test[self.action]).mean()}
            for total, codes in zip(self.totals, found, strict=True)
        }


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def chosen_on_table(data: Split, seed: int) -> dict:
    action = data.roles["action"]
    key = data.roles["id"] or "key"
    base = data.base if data.roles["id"] else data.base.assign(key=data.base.index.astype(str))
    budget = max(LEAST_LABELLED, round(LABELLED_SHARE * len(base)))
    totals = [budget * (batch + 1) // TABLE_BATCHES for batch in range(TABLE_BATCHES)]
    with tempfile.TemporaryDirectory() as folder:
        store = Path(folder, "store")
        base.assign(**dict.fromkeys(action, "")).to_csv(Path(folder, "pool.csv"), index=False)
        options = data.roles | {"id": key, "schema": unordered_kinds(data, folder), "seed": seed}
        dpipe.fit(store, Path(folder, "pool.csv"), **options, client=IN_PROCESS)
        *_, info = label_in_batches(store, base.set_index(key)[action], totals)
        decided = dpipe.open(store).decide_many(data.test)
    found = score(decided[action], data.test[action]).mean()
    low, high = info["held_out"]["interval"] if info["held_out"] else (0, 1)
    errors = [
        calibration_error(decided[part] == data.test[part], decided[f"{part}_confidence"]) for part in action
    ]
    return {
        "score": 100 * found,
        "covered": float(low <= found <= high),
        "calibration": float(np.mean(errors)),
    }


def unseen_split(name: str, data: Path, seed: int) -> Split:
    from sklearn.datasets import load_breast_cancer

    def read(path: str, **options: str) -> pd.DataFrame:
        return pd.read_csv(data / path, dtype=str, keep_default_na=False, **options)

    frame, action = {
        "bank": lambda: (read("as-published/bank-additional.csv", sep=";"), "y"),
        "breast_cancer": lambda: (load_breast_cancer(as_frame=True).frame.astype(str), "target"),
        "diamond_cuts": lambda: (read("amounts/diamonds.csv.gz"), "cut"),
        "flights": lambda: (read("large/flights.csv.gz"), "outcome"),
    }[name]()
    frame = frame.sample(min(len(frame), 20_000), random_state=seed, ignore_index=True)
    cut = round(TEST_SHARE * len(frame))
    base = frame[cut:].reset_index(drop=True)
    base.loc[max(LEAST_LABELLED, round(LABELLED_SHARE * len(base))) :, action] = ""
    return Split(
        base, frame[:cut], {"action": [action], "ignore": [], "id": None, "group": None, "time": None}
    )


def kept(path: Path, find: Callable[[], dict]) -> dict:
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(find()))
    return json.loads(path.read_text())


def report_text(name: str, data: Path, folder: Path, seeds: Sequence[int]) -> None:
    text = cache(lambda: Text(name, data, folder))
    ways = {
        "suggested": lambda seed: text().ours(seed, chosen=True),
        "random": lambda seed: text().ours(seed, chosen=False),
        **{peer: lambda seed, peer=peer: text().peer(peer, seed) for peer in labelling_peers.PEERS},
    }
    print_header(name, "Method", "Labels", "Score", "Calibration error", "Interval covers", "Re-fit, CPU s")
    for way, find in ways.items():
        trials = [
            kept(folder / f"{name}-{way}-{seed}.json", lambda find=find, seed=seed: find(seed))
            for seed in seeds
        ]
        for total, row in (sum(map(pd.DataFrame, trials)) / len(seeds)).items():
            print_row(way, total, *(f"{value:.3g}" for value in row))


def report_tables(data: Path, folder: Path, seeds: Sequence[int], names: Sequence[str]) -> None:
    print_header(
        "2% of the labels", "Table", "Suggested", "Random", "Gain", "Interval covers", "Calibration error"
    )
    for name in names:
        trials = []
        for seed in seeds:
            few = Trial(name, "few", seed)
            chosen = kept(
                folder / f"{name}-{seed}.json",
                lambda few=few: chosen_on_table(
                    split(Trial(few.table, "all", few.seed), data / "tables"), few.seed
                ),
            )
            random = kept(
                folder / "ours" / f"{few}.json", lambda few=few: our_results(split(few, data / "tables"), few)
            )
            trials.append(chosen | {"random": 100 * np.mean(random["scores"])})
        mean = pd.DataFrame(trials).mean()
        scores = (mean["score"], mean["random"], mean["score"] - mean["random"])
        print_row(
            name, *(f"{each:.1f}" for each in scores), f"{mean['covered']:.0%}", f"{mean['calibration']:.3f}"
        )


def report_unseen(data: Path, folder: Path, seeds: Sequence[int]) -> None:
    def compare(name: str, seed: int) -> dict:
        table = unseen_split(name, data, seed)
        scores = {"dpipe": our_results(table, Trial(name, "few", seed))["scores"], **peer_scores(table, seed)}
        return {method: 100 * np.mean(each) for method, each in scores.items()}

    methods = ("dpipe", "neighbors", "forest", "boosting", "spreading")
    print_header("2% labelled at random, on unseen tables", "Table", *methods)
    for name in UNSEEN:
        mean = pd.DataFrame(
            kept(folder / f"{name}-{seed}.json", lambda name=name, seed=seed: compare(name, seed))
            for seed in seeds
        ).mean()
        print_row(name, *(f"{mean[method]:.1f}" for method in methods))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder with text/, tables/ and the other public data")
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", default=[*TEXTS, *PUBLIC, "unseen"])
    parser.add_argument("--seeds", type=int, nargs="+", default=SEEDS)
    arguments = parser.parse_args()
    places = (arguments.data, arguments.folder, arguments.seeds)
    for name in filter(TEXTS.__contains__, arguments.names):
        report_text(name, *places)
    if tables := [name for name in arguments.names if name in PUBLIC]:
        report_tables(*places, tables)
    if "unseen" in arguments.names:
        report_unseen(*places)


if __name__ == "__main__":
    main()

"""Deciding, beside the pair: python -m benchmarks.deciding STORE BASE UNSEEN. It prints seconds as JSON.

Both sides get the same dictionaries, in turns, so that a change in the machine's speed touches both.
"""

import json
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
import pandas as pd

import dpipe
from benchmarks.inputs import read
from benchmarks.measure import Measured, measure
from dpipe.query.serving.served import Served
from dpipe.query.tables.frames import encode_frame
from dpipe.version.search import Search

WARM_ROWS = 1000
TIMED_ROWS = 3000
TURN_ROWS = 300
BATCH_ROWS = 100_000
UNFITTED_ROWS = 50_000
# About this share of the rows meets the condition that is timed.
MATCHING_SHARE = 0.2
PASSES = 3
# No further pass over the batch begins after so long.
BATCH_SECONDS = 20
FIRST_DECISION = """
import time
started = time.perf_counter()
import json, sys, dpipe
dpipe.open(sys.argv[1]).decide(json.loads(sys.argv[2]))
seconds = time.perf_counter() - started
peak = next(line for line in open("/proc/self/status") if line.startswith("VmHWM"))
print(json.dumps({"seconds": seconds, "peak": 1024 * int(peak.split()[1])}))
"""

Situation = dict[str, object]


def first_decision(store: object, unseen: str) -> Measured:
    """A new process that imports dpipe, opens the store and decides once."""
    return measure(sys.executable, "-c", FIRST_DECISION, store, read(unseen).iloc[0].to_json())


def typed(path: str) -> pd.DataFrame:
    return pd.read_parquet(path) if path.endswith(".parquet") else pd.read_csv(path, low_memory=False)


def seconds_of(work: Callable[..., object], *arguments: object) -> float:
    started = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - started


def in_turns(deciders: dict[str, Callable[[Situation], object]], situations: Sequence[Situation]) -> dict:
    """Each one's median and 99th percentile, on situations that it has not seen."""
    times: dict[str, list[float]] = {name: [] for name in deciders}
    for start in range(0, len(situations), TURN_ROWS):
        for name, decide in deciders.items():
            times[name] += [seconds_of(decide, each) for each in situations[start : start + TURN_ROWS]]
    return {name: np.quantile(each[WARM_ROWS:], [0.5, 0.99]).tolist() for name, each in times.items()}


def recall_of(served: Served, frame: pd.DataFrame, count: int) -> float:
    """The share of the nearest voters that the served round finds. Any tied one is right."""
    space = served.rounds[-1].space
    encoded = encode_frame(served, frame)
    points = served.new_query(encoded.points, encoded.unused).placed(space)
    node_index = served.node_index
    _, found = node_index.nearest(space, 0, points, count)
    situations = node_index.situations[space]
    exact = Search(situations, node_index.part_groups[space][0], situations.nodes.count)
    return float((found <= exact.nearest(points, count)[1][:, -1:]).mean())


def in_threads(base: dpipe.Base, situations: Sequence[Situation]) -> list[float]:
    """The seconds for each decision, with one thread and with two."""

    def decide_all(_: int) -> None:
        for situation in situations:
            base.decide(situation)

    def run(threads: int) -> None:
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(decide_all, range(2)))

    passes = [[seconds_of(run, threads) for threads in (1, 2)] for _ in range(PASSES)]
    return (np.median(passes, axis=0) / (2 * len(situations))).tolist()


def with_unfitted(store: str, rows: pd.DataFrame, folder: Path) -> dpipe.Base:
    dpipe.add(shutil.copytree(store, folder / "store"), rows)
    base = dpipe.open(folder / "store")
    assert len(base._served.node_index.overlay.late) == len(rows)
    return base


def main(store: str, table: str, unseen: str) -> None:
    # Other benchmarks import this module, and do without faiss.
    from benchmarks.pair import PRECEDENTS, RECALL_ROWS, Pair

    base = dpipe.open(store)
    base.warm_up()
    schema = base._served.version.schema
    parts = [part.name for part in schema.parts]
    features = list(dict.fromkeys(feature.column for feature in schema.features))
    frame = typed(unseen)
    pair = Pair(typed(table)[[*features, *parts]], parts)
    result = {
        "round": str(base._served.rounds[-1]),
        "recall": recall_of(base._served, frame[:RECALL_ROWS], PRECEDENTS),
    }
    result["pair_recall"] = pair.match_recall(frame, min(result["recall"], 0.999))
    situations = frame[features][: WARM_ROWS + TIMED_ROWS].to_dict("records")

    def with_precedents(situation: Situation) -> object:
        return [each.values for each in base.decide(situation).precedents[:3]]

    result |= in_turns({"ours": base.decide, "pair": pair.decide}, situations)
    # The first few would have to read blocks of the table, if `warm_up` had not.
    result["first_precedents"] = median(seconds_of(with_precedents, each) for each in situations[1:8])
    result |= in_turns({"precedents": with_precedents}, situations)
    result |= in_turns({"summary": lambda situation: base.decide(situation).summary()}, situations)
    column = frame[features].select_dtypes("number").nunique().idxmax()
    limited = partial(base.decide, where={column: {"<=": frame[column].quantile(MATCHING_SHARE)}})
    result["first_where"] = seconds_of(limited, situations[0])
    result |= in_turns({"where": limited}, situations)
    result["threads"] = in_threads(base, situations)
    batch = frame[features].iloc[np.arange(BATCH_ROWS) % len(frame)]
    passes: list[list[float]] = []
    while len(passes) < PASSES and np.sum(passes) < BATCH_SECONDS:
        passes.append([seconds_of(each.decide_many, batch) for each in (base, pair)])
    result["batch"], result["pair_batch"] = np.median(passes, axis=0).tolist()
    if len(frame) >= len(situations) + UNFITTED_ROWS:
        with tempfile.TemporaryDirectory() as folder:
            changed = with_unfitted(store, frame[-UNFITTED_ROWS:], Path(folder))
            result |= in_turns({"fitted": base.decide, "unfitted": changed.decide}, situations)
    print(json.dumps(result))


if __name__ == "__main__":
    main(*sys.argv[1:])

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
from pathlib import Path
from statistics import median

import numpy as np
import pandas as pd

import dpipe
from benchmarks.inputs import read
from benchmarks.measure import Measured, measure
from benchmarks.pair import PRECEDENTS, RECALL_ROWS, Pair
from dpipe.query.served import Served
from dpipe.query.tables.frames import encode_frame
from dpipe.version.search import Search

WARM_ROWS = 1000
TIMED_ROWS = 3000
TURN_ROWS = 300
BATCH_ROWS = 100_000
UNFITTED_ROWS = 50_000
PASSES = 3
FIRST_DECISION = """
import json, sys, dpipe
dpipe.open(sys.argv[1]).decide(json.loads(sys.argv[2]))
peak = next(line for line in open("/proc/self/status") if line.startswith("VmHWM"))
print(json.dumps({"peak": 1024 * int(peak.split()[1])}))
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


def recall_of(served: Served, frame: pd.DataFrame) -> float:
    """The share of the nearest voters that the served round finds. Any tied one is right."""
    space = served.rounds[-1].space
    encoded = encode_frame(served, frame[:RECALL_ROWS])
    points = served.new_query(encoded.points, encoded.unused).placed(space)
    node_index = served.node_index
    _, found = node_index.nearest(space, 0, points, PRECEDENTS)
    situations = node_index.situations[space]
    exact = Search(situations, node_index.part_groups[space][0], situations.nodes.count)
    return float((found <= exact.nearest(points, PRECEDENTS)[1][:, -1:]).mean())


def gain_of_two_threads(base: dpipe.Base, situations: Sequence[Situation]) -> float:
    def decide_all(_: int) -> None:
        for situation in situations:
            base.decide(situation)

    def run(threads: int) -> None:
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(decide_all, range(2)))

    return median(seconds_of(run, 1) / seconds_of(run, 2) for _ in range(PASSES))


def with_unfitted(store: str, rows: pd.DataFrame, folder: Path) -> dpipe.Base:
    dpipe.add(shutil.copytree(store, folder / "store"), rows)
    base = dpipe.open(folder / "store")
    assert len(base._served.node_index.overlay.late) == len(rows)
    return base


def main(store: str, table: str, unseen: str) -> None:
    base = dpipe.open(store)
    base.warm_up()
    schema = base._served.version.schema
    parts = [part.name for part in schema.parts]
    features = list(dict.fromkeys(feature.column for feature in schema.features))
    frame = typed(unseen)
    pair = Pair(typed(table)[[*features, *parts]], parts)
    result = {"round": str(base._served.rounds[-1]), "recall": recall_of(base._served, frame)}
    result["pair_recall"] = pair.match_recall(frame, min(result["recall"], 0.999))
    situations = frame[features][: WARM_ROWS + TIMED_ROWS].to_dict("records")

    def with_precedents(situation: Situation) -> object:
        return [each.values for each in base.decide(situation).precedents[:3]]

    result |= in_turns({"ours": base.decide, "pair": pair.decide}, situations)
    # The first few read blocks of the table that are not at hand yet.
    result["first_precedents"] = median(seconds_of(with_precedents, each) for each in situations[1:8])
    result |= in_turns({"precedents": with_precedents}, situations)
    result["threads"] = gain_of_two_threads(base, situations)
    batch = frame[features].iloc[np.arange(BATCH_ROWS) % len(frame)]
    passes = [[seconds_of(each.decide_many, batch) for each in (base, pair)] for _ in range(PASSES)]
    result["batch"], result["pair_batch"] = np.median(passes, axis=0).tolist()
    if len(frame) >= len(situations) + UNFITTED_ROWS:
        with tempfile.TemporaryDirectory() as folder:
            changed = with_unfitted(store, frame[-UNFITTED_ROWS:], Path(folder))
            result |= in_turns({"fitted": base.decide, "unfitted": changed.decide}, situations)
    print(json.dumps(result))


if __name__ == "__main__":
    main(*sys.argv[1:])

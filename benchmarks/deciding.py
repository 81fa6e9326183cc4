"""The query helper's speed: python -m benchmarks.deciding STORE UNSEEN."""

import json
import sys
import time

import numpy as np

import dpipe
from benchmarks.inputs import read
from benchmarks.measure import Measured, measure

WARM_ROWS = 2000
TIMED_ROWS = 3000
FIRST_DECISION = """
import json, sys, dpipe
dpipe.open(sys.argv[1]).decide(json.loads(sys.argv[2]))
peak = next(line for line in open("/proc/self/status") if line.startswith("VmHWM"))
print(json.dumps({"peak": 1024 * int(peak.split()[1])}))
"""


def first_decision(store: object, unseen: str) -> Measured:
    """A new process that imports dpipe, opens the store and decides once."""
    return measure(sys.executable, "-c", FIRST_DECISION, store, read(unseen).iloc[0].to_json())


def main(store: str, unseen: str) -> None:
    base, frame = dpipe.open(store), read(unseen)
    singles = []
    for situation in frame[: WARM_ROWS + TIMED_ROWS].to_dict("records"):
        started = time.perf_counter()
        base.decide(situation)
        singles.append(time.perf_counter() - started)
    started = time.perf_counter()
    base.decide_many(frame)
    batch = time.perf_counter() - started
    p50, p99 = np.quantile(singles[WARM_ROWS:], [0.5, 0.99])
    print(json.dumps({"p50": p50, "p99": p99, "batch": batch, "rows": len(frame)}))


if __name__ == "__main__":
    main(*sys.argv[1:])

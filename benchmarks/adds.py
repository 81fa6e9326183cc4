"""Opening and adding after many adds of one row, beside a fresh store: python -m benchmarks.adds FOLDER.

The fresh store has the same synthetic rows, added as one table. Both are timed before and after a re-fit, and
so is the store as it was before any add.
"""

import argparse
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

import dpipe
from benchmarks.measure import print_header, print_row
from dpipe_storage.log import read_state
from dpipe_storage.store import Store

FITTED_ROWS = 2000
# Enough to include two compactions.
TIMED_ADDS = 16
PROCESSES = 3


def synthetic_rows(rows: int) -> pd.DataFrame:
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.random((rows, 6)), columns=list("abcdef"))
    table["site"] = random.choice(["north", "south", "east"], rows)
    table["action"] = np.where(table["a"] + table["b"] + 0.1 * random.normal(size=rows) > 1, "go", "wait")
    return table.assign(key=[f"case-{row}" for row in range(rows)])


def timed(clock: Callable[[], float], act: Callable[..., object], *arguments: object) -> float:
    started = clock()
    act(*arguments)
    return clock() - started


def costs(store: Path, rows: pd.DataFrame, clock: Callable[[], float], processes: int) -> list[float]:
    """The mean seconds of an add, of an open with one decision, and of that in a new process."""
    situation = rows.drop(columns=["action", "key"]).iloc[0].to_dict()
    adding = []
    opening = []
    for row in range(TIMED_ADDS):
        opening.append(timed(clock, lambda: dpipe.open(store).decide(situation).precedents))
        adding.append(timed(clock, dpipe.add, store, rows[row : row + 1]))
    found = [statistics.mean(adding), statistics.mean(opening)]
    if processes:
        script = f"import dpipe; dpipe.open({str(store)!r}).decide({situation!r}).precedents"
        runs = (timed(clock, subprocess.check_call, [sys.executable, "-c", script]) for _ in range(processes))
        found.append(min(runs))
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the stores")
    parser.add_argument("--adds", type=int, default=10_000)
    parser.add_argument("--cpu", action="store_true", help="count this process's CPU time, on a busy machine")
    arguments = parser.parse_args()
    clock = time.process_time if arguments.cpu else time.perf_counter
    aged, fresh, unchanged = (
        arguments.folder.resolve() / f"adds-{name}" for name in ("aged", "fresh", "first")
    )
    for store in (aged, fresh, unchanged):
        shutil.rmtree(store, ignore_errors=True)
    stop = FITTED_ROWS + arguments.adds
    rows = synthetic_rows(stop + 2 * TIMED_ADDS)
    dpipe.fit(aged, rows[:FITTED_ROWS], action="action", id="key", method="paper", workers=1)
    shutil.copytree(aged, fresh)
    processes = 0 if arguments.cpu else PROCESSES
    first = costs(shutil.copytree(aged, unchanged), rows[stop:], clock, processes)
    dpipe.add(fresh, rows[FITTED_ROWS:stop])

    print_header("Adds of one row", "Up to", "Each", "Batches")
    for tenth in np.array_split(np.arange(FITTED_ROWS, stop), 10):
        each = statistics.mean(timed(clock, dpipe.add, aged, rows[row : row + 1]) for row in tenth)
        batches = read_state(Store.open(aged)).contents.batches
        print_row(f"{tenth[-1] + 1 - FITTED_ROWS:,}", f"{1000 * each:.0f} ms", len(batches))

    print_header(f"After {arguments.adds:,} adds", "Task", "Before any", "Fresh", "After the adds", "Ratio")
    for when in ("before", "after"):
        found = [costs(store, rows[stop:], clock, processes) for store in (fresh, aged)]
        for task, *each in zip(("Add", "Open", "Open in a new process"), first, *found, strict=False):
            times = (f"{1000 * seconds:.0f} ms" for seconds in each)
            print_row(f"{task}, {when} a re-fit", *times, f"{each[2] / each[1]:.2f}")
        stop += TIMED_ADDS
        for store in (fresh, aged) if when == "before" else ():
            dpipe.refit(store, workers=1)


if __name__ == "__main__":
    main()

"""Large, wide and skewed input on two small workers: python -m benchmarks.scale FOLDER [CHECK ...]."""

import argparse
import json
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

from benchmarks.deciding import first_decision
from benchmarks.inputs import Table, manifold, skewed, synthetic, wide, wordy
from benchmarks.measure import DPIPE, measure, megabytes, print_header, print_row
from benchmarks.speed import ONE_MAP, PLAIN, fit, warm_up

LIMIT = ("--memory-limit", "1.5GB")
SIZES = (1_000_000, 10_000_000)
STAGES = ("ingest", "cells", "distance", "neighbors", "spectrum", "evaluate", "publish")


def store_of(table: Table) -> Path:
    return table.base.with_name(f"{table.name}-small-workers")


def fit_small(tables: list[Table], *options: str) -> None:
    print_header(
        "Two workers of 1.5 GB",
        *("Input", "In all", *STAGES, "Recall", "Products", "Scratch read"),
        *("Driver", "Largest worker", "Planned", "Large processes", "Score"),
    )
    for table in tables:
        plan = fit(store_of(table), table, *LIMIT, *options, "--dry-run").result
        run = fit(store_of(table), table, *LIMIT, *options)
        info = run.result
        solves = [
            json.loads(path.read_text())["attributes"] for path in Path(info["maps"]).glob("*/zarr.json")
        ]
        print_row(
            *(table.name, f"{run.seconds:.0f} s", *(f"{info['timings'][stage]:.1f}" for stage in STAGES)),
            *(f"{info['graph']['recall']:.3f}", sum(solve["products"] for solve in solves)),
            megabytes(sum(solve["scratch_bytes_read"] for solve in solves)),
            *map(megabytes, (run.driver, run.worker, plan["bytes"]["worker_peak"])),
            *(run.children, f"{info['score']:.3f}"),
        )


def large(folder: Path) -> None:
    tables = [synthetic(manifold, rows, folder) for rows in SIZES]
    fit_small(tables, *ONE_MAP, *PLAIN)
    for table in tables:
        first = first_decision(store_of(table), str(table.unseen))
        print(f"{table.name}, to a first decision: {first.seconds:.2f} s, {megabytes(first.result['peak'])}")


def learned(folder: Path) -> None:
    fit_small([synthetic(manifold, SIZES[-1], folder)], *ONE_MAP)


def products(folder: Path) -> None:
    """On the stores that `large` leaves. Beyond two workers on two cores, only the bytes mean anything."""
    print_header("One block product, resident", "Rows", "Edges", "Workers", "Time", "Moved")
    for rows in SIZES:
        for workers in (2, 4, 8):
            store = store_of(synthetic(manifold, rows, folder))
            found = measure(sys.executable, "-m", "benchmarks.products", store, workers).result
            time = f"{1000 * found['seconds']:.0f} ms" if workers == 2 else ""
            print_row(f"{rows:,}", f"{found['edges']:,}", workers, time, f"{found['bytes'] / 1e6:.1f} MB")


def shapes(folder: Path) -> None:
    tables = [
        synthetic(make, rows, folder, 10)
        for make, rows in [(wide, 200_000), (wordy, 300_000), (skewed, 1_000_000)]
    ]
    fit_small(tables, "--levels", "1,16")


def apart(folder: Path) -> None:
    """A fit on a scheduler and workers that are started separately, each in a folder of its own."""
    table, dask = synthetic(manifold, SIZES[0], folder), Path(DPIPE).with_name("dask")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = str(probe.getsockname()[1])
    address, loopback = (
        f"tcp://127.0.0.1:{port}",
        ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0"],
    )
    commands = [["scheduler", "--port", port], *[["worker", address, "--nthreads", "1", *LIMIT]] * 2]
    with ExitStack() as stack:
        for index, command in enumerate(commands):
            (home := folder / f"process-{index}").mkdir(exist_ok=True)
            process = stack.enter_context(
                subprocess.Popen([dask, *command, *loopback], cwd=home, stderr=subprocess.DEVNULL)
            )
            stack.callback(process.terminate)
        run = fit(folder / "apart", table, *ONE_MAP, "--scheduler", address, "--no-prefect")
    print(f"\n{table.name} on separate workers: {run.seconds:.0f} s, score {run.result['score']:.3f}")


def main() -> None:
    checks = {check.__name__: check for check in (large, products, learned, shapes, apart)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the inputs and stores")
    parser.add_argument("checks", nargs="*", default=list(checks), help=", ".join(checks))
    arguments = parser.parse_args()
    warm_up(arguments.folder)
    for name in arguments.checks:
        checks[name](arguments.folder.resolve())


if __name__ == "__main__":
    main()

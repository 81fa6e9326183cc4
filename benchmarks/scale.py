"""Large, wide and skewed input on two small workers: python -m benchmarks.scale FOLDER [CHECK ...].

Each check makes its own tables and stores below the folder, and removes them when it ends.
"""

import argparse
import json
import os
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.deciding import first_decision
from benchmarks.inputs import PUBLIC, Table, manifold, public, skewed, synthetic, wide, wordy
from benchmarks.measure import DPIPE, Measured, measure, megabytes, peak_disk, print_header, print_row
from benchmarks.speed import ONE_MAP, PLAIN, warm_up
from dpipe.cluster.plan import LARGEST_SHARD, Shape, make_plan, project
from dpipe.location import Location
from dpipe.settings import Settings
from dpipe_storage.store import Store
from tests.emulators import clients_of, seaweedfs

WORKER_BYTES = 1_500_000_000
LIMIT = ("--memory-limit", "1.5GB")
MILLION = 1_000_000
SIZES = (MILLION, 10 * MILLION)
FILE_ROWS = 100_000
# The shards of a billion rows.
MOST_SHARDS = 1000 * MILLION // LARGEST_SHARD + 1
STAGES = ("ingest", "cells", "distance", "neighbors", "spectrum", "evaluate", "publish")
# A row of `manifold` as a Parquet file and as the store's table.
TABLE_BYTES = 300


@dataclass(frozen=True)
class Fitted:
    name: str
    plan: dict[str, Any]
    run: Measured
    disk: int  # at its peak

    @property
    def scratch_read(self) -> int:
        solves = Location.at(self.run.result["maps"]).glob("*/zarr.json")
        return sum(json.loads(each.read_bytes())["attributes"]["scratch_bytes_read"] for each in solves)


@dataclass(frozen=True)
class Scale:
    folder: Path
    shrink: int
    options: tuple[str, ...]
    data: Path | None

    def table(self, rows: int, make: Callable[[int, int], Any] = manifold) -> Table:
        return synthetic(make, rows // self.shrink, self.folder, 1000)

    def files(self, rows: int, root: str) -> Table:
        """`manifold` as many Parquet files, in a folder or a bucket."""
        name = f"manifold-{rows // self.shrink}"
        for index in range(rows // FILE_ROWS):
            with (Location.at(root) / name / f"part-{index:03}.parquet").writing() as draft:
                manifold(FILE_ROWS // self.shrink, 10 * index).to_parquet(draft, use_dictionary=False)
        files: Any = f"{root}/{name}"
        return Table(name, files, files, ("--action", "first,second"))

    def fit(self, table: Table, *options: str, root: str = "", workers: bool = True) -> Fitted:
        store = f"{root or self.folder}/{table.name}-store"
        cluster = ("--workers", "2", *LIMIT) if workers else ()
        command = (
            DPIPE,
            "fit",
            store,
            table.base,
            *table.options,
            *cluster,
            *self.options,
            *options,
            "--json",
        )
        plan = measure(*command, "--dry-run").result
        with peak_disk(partial(Store.at(store).size, "")) as peak:
            run = measure(*command)
        return Fitted(table.name, plan, run, peak())

    def fit_and_remove(self, table: Table, *options: str, workers: bool = True) -> Fitted:
        fitted = self.fit(table, *options, workers=workers)
        Store.at(fitted.run.result["store"]).remove("")
        return fitted


def print_fits(title: str, fits: Iterable[Fitted]) -> list[Fitted]:
    print_header(
        f"{title}, on two workers of 1.5 GB",
        *("Input", "In all", "Forecast", *STAGES, "Recall", "Products", "Scratch read", "Disk", "Forecast"),
        *("Driver", "Largest worker", "Planned", "Large processes", "Score"),
    )
    printed = []
    for fitted in fits:
        run = fitted.run
        info = run.result
        planned = fitted.plan["bytes"]
        print_row(
            *(fitted.name, f"{run.seconds:.0f} s", f"{sum(fitted.plan['seconds'].values()):.0f} s"),
            *(f"{info['timings'][stage]:.1f}" for stage in STAGES),
            *(f"{info['graph']['recall']:.3f}", sum(each["products"] for each in info["spectra"])),
            *map(megabytes, (fitted.scratch_read, fitted.disk, planned["expected_disk_peak"])),
            *map(megabytes, (run.driver, run.worker, planned["worker_peak"])),
            *(run.children, f"{info['score']:.3f}"),
        )
        printed.append(fitted)
    return printed


def lake(scale: Scale) -> None:
    """The default fit, from Parquet files in a bucket to a store in it. SeaweedFS shares the machine."""
    fits = []
    for rows in SIZES:
        with (
            tempfile.TemporaryDirectory(dir=scale.folder) as served,
            seaweedfs(Path(served)) as variables,
            clients_of(variables, Path(served, "cache")),
        ):
            table = scale.files(rows, "s3://bucket")
            fits += print_fits("The default fit, bucket to bucket", [scale.fit(table, root="s3://bucket")])
    small, tenfold = (fitted.run for fitted in fits)
    print(f"\nTen times the rows take {tenfold.seconds / small.seconds:.1f} times as long (target: 11).")
    print(f"The driver peaks at {megabytes(tenfold.driver)} (target: 600 MB).")


def large(scale: Scale) -> None:
    """One ε of a million rows and of ten million, with what the solve reads from scratch files."""
    tables = [scale.table(rows) for rows in SIZES]
    fits = print_fits("One ε", (scale.fit(table, *ONE_MAP, *PLAIN) for table in tables))
    print(f"\nThe larger solve reads {fits[-1].scratch_read / 1e9:,.0f} GB from scratch (target: 577 GB).")
    for table, fitted in zip(tables, fits, strict=True):
        first = first_decision(fitted.run.result["store"], str(table.unseen))
        print(f"{table.name}, to a first decision: {first.seconds:.2f} s, {megabytes(first.result['peak'])}")


def largest(scale: Scale) -> None:
    """One ε of thirty million rows, or of as many millions as the disk holds."""
    settings = Settings(method="paper", epsilons=(float(ONE_MAP[-1]),))

    def needed(rows: int) -> int:
        shape = Shape(rows // scale.shrink, columns=36, features=34, sketch=34, parts=2)
        needs = project(shape, settings, make_plan(shape, settings, 2, WORKER_BYTES))
        return needs.disk_peak + TABLE_BYTES * shape.rows

    free = Store.at(scale.folder).files.free_bytes()
    rows = next(rows for rows in range(30 * MILLION, 0, -MILLION) if needed(rows) <= free)
    print_fits("One ε", [scale.fit(scale.table(rows), *ONE_MAP, *PLAIN)])


def disk(scale: Scale) -> None:
    """The store and all scratch files at their peak, for a million rows at one ε."""
    table = scale.table(MILLION)
    print_header(f"Disk for {table.name} at one ε", "Method", "Peak", "Target", "Finished store", "Forecast")
    for method in ("paper", "auto"):
        fitted = scale.fit(replace(table, name=method), *ONE_MAP, "--method", method)
        finished = Store.at(fitted.run.result["store"]).size("")
        sizes = (fitted.disk, 700e6 / scale.shrink, finished, fitted.plan["bytes"]["expected_disk_peak"])
        print_row(method, *map(megabytes, sizes))


def ingest(scale: Scale) -> None:
    """Ten and thirty million rows in Parquet files of 100,000, on workers that have started."""
    print_header(
        "Ingest",
        "Input",
        "Workers",
        "Time",
        "Speed-up (target: 1.7)",
        "Driver (target: 600 MB)",
        "Largest worker",
    )
    for rows, teams in [(SIZES[-1], (1, 2)), (30 * MILLION, (2,))]:
        table = scale.files(rows, str(scale.folder))
        seconds = {}
        for workers in teams:
            run = measure(sys.executable, "-c", INGEST, scale.folder / "store", table.base, workers)
            Store.at(scale.folder / "store").remove("")
            seconds[workers] = run.result["seconds"]
            gain = f"{seconds[1] / seconds[workers]:.2f}" if 1 in seconds else ""
            sizes = map(megabytes, (run.driver, run.worker))
            print_row(table.name, workers, f"{seconds[workers]:.1f} s", gain, *sizes)


INGEST = """
import json, sys, time
from dpipe import jobs
from dpipe.cluster.connection import start_cluster
from dpipe.progress import Progress
from dpipe.settings import ClusterOptions, Columns

with start_cluster(ClusterOptions(int(sys.argv[3]), "1.5GB")) as cluster:
    cluster.client()
    started = time.perf_counter()
    jobs.ingest(jobs.Host(cluster, Progress()), sys.argv[1], sys.argv[2], Columns(("first", "second")), None)
    print(json.dumps({"seconds": time.perf_counter() - started}))
"""


def shards(scale: Scale) -> None:
    """The driver, with up to as many tiny shards as a billion rows would make."""
    print_header(
        "Cells and neighbours on tiny shards",
        *("Shards", "Time", "Tasks", "For each shard", "Driver", "Above idle, for each shard"),
    )
    for count in (MOST_SHARDS // part // scale.shrink for part in (16, 4, 1)):
        run = measure(sys.executable, "-m", "benchmarks.shards", scale.folder / "store", count)
        Store.at(scale.folder / "store").remove("")
        made, tasks, idle = (run.result[name] for name in ("shards", "tasks", "idle"))
        print_row(
            *(f"{made:,}", f"{run.seconds:.0f} s", f"{tasks:,}", f"{tasks / made:.1f}"),
            *(megabytes(run.driver), f"{(run.driver - idle) / made / 1e3:.0f} kB"),
        )


def forecast(scale: Scale) -> None:
    """What --dry-run predicts, beside what the fit takes. With --data, on the public tables too."""
    print_header(
        "The default fit", "Input", "Time", "Forecast", "Ratio", "Disk", "Forecast", "Ratio", "At most"
    )
    tables = [public(name, scale.data / "tables", scale.folder) for name in PUBLIC] if scale.data else []
    for table in [*tables, scale.table(MILLION // 10), scale.table(MILLION)]:
        fitted = scale.fit_and_remove(table, workers=False)
        seconds = sum(fitted.plan["seconds"].values())
        expected, most = (fitted.plan["bytes"][name] for name in ("expected_disk_peak", "disk_peak"))
        print_row(
            *(table.name, f"{fitted.run.seconds:.0f} s", f"{seconds:.0f} s"),
            f"{seconds / fitted.run.seconds:.2f}",
            *(megabytes(fitted.disk), megabytes(expected), f"{expected / fitted.disk:.2f}", megabytes(most)),
        )


def learned(scale: Scale) -> None:
    """Ten million rows at one ε, in a learned distance."""
    print_fits("One ε with the default method", [scale.fit(scale.table(SIZES[-1]), *ONE_MAP)])


def products(scale: Scale) -> None:
    """One block product. Beyond two workers on two cores, only the bytes mean anything."""
    print_header("One block product, resident", "Rows", "Edges", "Workers", "Time", "Moved")
    for table in map(scale.table, SIZES):
        store = scale.fit(table, *ONE_MAP, *PLAIN, "--components", "4", "--levels", "1").run.result["store"]
        for workers in (2, 4, 8):
            found = measure(sys.executable, "-m", "benchmarks.products", store, workers).result
            time = f"{1000 * found['seconds']:.0f} ms" if workers == 2 else ""
            print_row(table.name, f"{found['edges']:,}", workers, time, f"{found['bytes'] / 1e6:.1f} MB")


def shapes(scale: Scale) -> None:
    """Wide, wordy and skewed tables."""
    tables = (scale.table(*each) for each in [(200_000, wide), (300_000, wordy), (MILLION, skewed)])
    print_fits("The default fit at two levels", (scale.fit(table, "--levels", "1,16") for table in tables))


def apart(scale: Scale) -> None:
    """A fit on a scheduler and workers that are started separately, each in a folder of its own."""
    table = scale.table(MILLION)
    dask = Path(DPIPE).with_name("dask")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = str(probe.getsockname()[1])
    address = f"tcp://127.0.0.1:{port}"
    loopback = ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0"]
    commands = [["scheduler", "--port", port], *[["worker", address, "--nthreads", "1", *LIMIT]] * 2]
    with ExitStack() as stack:
        for index, command in enumerate(commands):
            (home := scale.folder / f"process-{index}").mkdir()
            process = stack.enter_context(
                subprocess.Popen([dask, *command, *loopback], cwd=home, stderr=subprocess.DEVNULL)
            )
            stack.callback(process.terminate)
        options = ("--scheduler", address, "--workers", "2", "--no-prefect")
        run = scale.fit(table, *ONE_MAP, *options, workers=False).run
    print(f"\n{table.name} on separate workers: {run.seconds:.0f} s, score {run.result['score']:.3f}")


CHECKS = (disk, large, lake, largest, ingest, shards, forecast, products, learned, shapes, apart)


def main() -> None:
    checks = {check.__name__: check for check in CHECKS}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="on a disk with 60 GB free")
    parser.add_argument("checks", nargs="*", default=list(checks), help=", ".join(checks))
    parser.add_argument("--shrink", type=int, default=1, help="divide every size by this")
    parser.add_argument("--data", type=Path, help="the folder of the public tables, for the forecast")
    parser.add_argument("--no-prefect", action="store_true", help="fit without a flow")
    parser.add_argument("--no-warm-up", action="store_true", help="if the kernels are compiled already")
    arguments = parser.parse_args()
    if unknown := set(arguments.checks) - set(checks):
        parser.error(f"there is no check called {min(unknown)}; choose from {', '.join(checks)}")
    options = ("--no-prefect",) if arguments.no_prefect else ()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    # The solver's scratch files go on the same disk.
    os.environ["DASK_TEMPORARY_DIRECTORY"] = str(arguments.folder.resolve())
    warming = [] if arguments.no_warm_up else [lambda scale: warm_up(scale.folder)]
    for check in [*warming, *(checks[name] for name in arguments.checks)]:
        with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
            check(Scale(Path(folder).resolve(), arguments.shrink, options, arguments.data))


if __name__ == "__main__":
    main()

"""The table of speeds, each beside its peer and its target: python -m benchmarks.speed FOLDER [RACE ...].

dpipe is fitted afresh in every run. The peers are too, unless --reuse-peers is given, but the tuned
LightGBM's accuracy is kept.
"""

import argparse
import compileall
import json
import shutil
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from statistics import mean, median
from typing import Any

import dpipe
import dpipe_app
import dpipe_storage
from benchmarks.deciding import BATCH_ROWS, UNFITTED_ROWS, first_decision
from benchmarks.inputs import Table, manifold, measurements, public, split, synthetic
from benchmarks.large import compare_accuracy
from benchmarks.measure import DPIPE, Measured, measure, megabytes, print_header, print_row

COLUMNS = ("Work", "Peer", "dpipe", "Ratio", "Target", "Met", "Check")
CLUSTER = ("--workers", 2, "--json")
# The peers build their graphs and maps in the plain distance, so those races do too.
PLAIN = ("--method", "paper")
# Half the default largest ε at a million rows.
ONE_MAP = ("--epsilons", "0.3")
SMALL_MAP = (*ONE_MAP, "--levels", 1, "--components", 4)
SAME_EIGENVALUE = 1e-4
NEW_SHARE = 0.05
SMALL_ROWS = 344
DECIDED_TABLES = ("letter", "covertype_sample", "diabetes130")
SMALL_RUNS = 3
# scanpy is stopped once it has taken this many times as long as dpipe.
PATIENCE = 8


@dataclass(frozen=True)
class Row:
    """Times are in seconds. The ratio is the peer's time over dpipe's, so above 1 dpipe is faster."""

    work: str
    peer: str
    theirs: float | None
    ours: float | None
    target: str
    is_met: bool | None = None
    check: str = ""

    def cells(self) -> tuple[str, ...]:
        peer = ": ".join(filter(None, [self.peer, duration(self.theirs)]))
        ratio = f"{self.theirs / self.ours:.2f}" if self.theirs and self.ours else ""
        verdict = {None: "", True: "yes", False: "NO"}[self.is_met]
        return self.work, peer, duration(self.ours), ratio, self.target, verdict, self.check


def raced(work: str, peer: str, theirs: float, ours: float, factor: float = 1, check: str = "") -> Row:
    """A row whose target is to be `factor` times as fast as the peer."""
    target = "No slower" if factor == 1 else f"{factor:g} times faster"
    return Row(work, peer, theirs, ours, target, theirs >= factor * ours, check)


def duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    return f"{seconds:.1f} s" if seconds >= 0.5 else f"{1000 * seconds:.2f} ms"


def fit(store: Path, table: Table, *options: object) -> Measured:
    shutil.rmtree(store, ignore_errors=True)
    return measure(DPIPE, "fit", store, table.base, *table.options, *CLUSTER, *options)


def grow(store: Path, table: Table, *options: object) -> Measured:
    """Fit all but the last rows, add those, and measure the re-fit."""
    old, new = split(table, NEW_SHARE)
    fit(store, replace(table, base=old), *options)
    measure(DPIPE, "add", store, new, "--json")
    return measure(DPIPE, "refit", store, *CLUSTER)


def warm_up(folder: Path) -> None:
    """A fit that is just too large for an exact graph, and its re-fit, so that their kernels are compiled."""
    folder.mkdir(parents=True, exist_ok=True)
    # pip compiles an installed package's modules, but not those of an editable one.
    for package in (dpipe, dpipe_app, dpipe_storage):
        compileall.compile_dir(package.__path__[0], quiet=1)
    grow(folder / "warm", synthetic(manifold, 145_000, folder, 10), *PLAIN, *SMALL_MAP, "--no-prefect")
    fit(folder / "warm", synthetic(manifold, 3000, folder, 10), "--no-prefect")


@dataclass
class Bench:
    """What the races of one run share. Each fit is made when a race first asks for it."""

    folder: Path
    rows: int
    reuse_peers: bool = False
    data: Path | None = None
    notes: list[str] = field(default_factory=list)

    @cached_property
    def table(self) -> Table:
        return synthetic(manifold, self.rows, self.folder)

    @cached_property
    def default_fit(self) -> Measured:
        return fit(self.folder / f"{self.table.name}-store", self.table)

    @cached_property
    def plain_fit(self) -> Measured:
        store = self.folder / f"{self.table.name}-plain"
        return fit(store, self.table, *PLAIN, *ONE_MAP, "--levels", 1, "--no-prefect")

    def peer(self, name: str, *arguments: object) -> dict[str, Any]:
        """What a function of benchmarks.peers returns, with its process's peak memory."""
        kept = self.folder / f"{self.table.name}-{name}.json"
        if self.reuse_peers and kept.exists():
            self.notes.append(f"The figures for {name} are from an earlier run.")
        else:
            run = measure(sys.executable, "-m", "benchmarks.peers", name, *arguments)
            kept.write_text(json.dumps(run.result | {"peak": run.driver}))
        return json.loads(kept.read_text())


def deciding(bench: Bench) -> Iterator[Row]:
    """On the default fit of the manifold, and of each public table."""
    yield from decisions(bench, bench.table, bench.default_fit.result["store"])
    first = [first_decision(bench.default_fit.result["store"], str(bench.table.unseen)) for _ in range(5)]
    seconds = median(each.result["seconds"] for each in first)
    check = megabytes(first[-1].result["peak"])
    yield Row("A new process, to its first decision", "", None, seconds, "0.3 s", seconds <= 0.3, check)
    for name in DECIDED_TABLES if bench.data else ():
        table = public(name, bench.data / "tables", bench.folder)
        yield from decisions(bench, table, fit(bench.folder / name, table, "--no-prefect").result["store"])


def decisions(bench: Bench, table: Table, store: str) -> Iterator[Row]:
    found = measure(sys.executable, "-m", "benchmarks.deciding", store, table.base, table.unseen).result
    p50, p99 = found["ours"]
    name = table.name
    bench.notes.append(f"{name} decides by {found['round']}.")
    check = f"recall {found['recall']:.3f} against {found['pair_recall']:.3f}"
    yield raced(f"{name}: one `decide`, p50", "The pair", found["pair"][0], p50, check=check)
    yield Row(f"{name}: one `decide`, p99", "The pair", found["pair"][1], p99, "Twice p50", p99 <= 2 * p50)
    read = found["precedents"][0]
    check = f"{duration(found['first_precedents'])} at first"
    yield Row(f"{name}: with three precedents' values", "", None, read, "1 ms", read <= 1e-3, check)
    if "unfitted" in found:
        without, ours = found["fitted"][0], found["unfitted"][0]
        work = f"{name}: with {UNFITTED_ROWS:,} unfitted rows"
        yield Row(work, "Without them", without, ours, "Within twice", ours <= 2 * without)
    yield raced(f"{name}: two threads, for each decision", "One thread", *found["threads"], 1.6)
    yield raced(
        f"{name}: `decide_many`, {BATCH_ROWS:,} rows", "The pair", found["pair_batch"], found["batch"]
    )


def default_fit(bench: Bench) -> Iterator[Row]:
    ours = bench.default_fit
    theirs = bench.peer("pair", bench.table.base, bench.table.unseen, bench.table.options[1])
    stages = ", ".join(f"{stage} {seconds:.1f} s" for stage, seconds in ours.result["timings"].items())
    bench.notes.append(f"The default fit, with Prefect: {stages}. It decides by {ours.result['rounds'][-1]}.")
    check = (
        f"{len(ours.result['epsilons'])} ε; the pair's recall is {theirs['recall']:.3f} "
        f"at efSearch {theirs['ef_search']}"
    )
    yield raced(f"Default fit, {bench.rows:,} rows", "The pair", theirs["seconds"], ours.seconds, check=check)


def graph(bench: Bench) -> Iterator[Row]:
    info = bench.plain_fit.result
    theirs = bench.peer("pynndescent", info["store"])
    check = f"recall {theirs['our_recall']:.3f} against {theirs['recall']:.3f}, with {theirs['options']}"
    yield raced(
        "Neighbour graph", "pynndescent", theirs["seconds"], info["timings"]["neighbors"], check=check
    )


def eigenpairs(bench: Bench) -> Iterator[Row]:
    info = bench.plain_fit.result
    theirs = bench.peer("eigsh", info["store"])
    [spectrum] = info["spectra"]
    agree = "agree" if theirs["difference"] < SAME_EIGENVALUE else "DIFFER"
    check = f"eigenvalues {agree}, to {theirs['difference']:.0e}; {spectrum['products']} block products"
    work = f"{spectrum['coordinates']} eigenpairs of one ε"
    yield raced(work, "`eigsh`", theirs["seconds"], info["timings"]["spectrum"], 8, check)


def insertion(bench: Bench) -> Iterator[Row]:
    afresh = bench.plain_fit.result
    store = bench.folder / f"{bench.table.name}-grown"
    grown = grow(store, bench.table, *PLAIN, *SMALL_MAP, "--no-prefect").result
    assert grown["incremental"], "the re-fit was a full one"
    check = f"recall {grown['graph']['recall']:.3f} against {afresh['graph']['recall']:.3f}"
    times = (info["timings"]["neighbors"] for info in (afresh, grown))
    yield raced(f"Inserting {NEW_SHARE:.0%} into the graph", "Building it afresh", *times, 3, check)


def stored_map(bench: Bench) -> Iterator[Row]:
    work = "From file to stored map"
    if find_spec("scanpy") is None:
        yield Row(
            work, "scanpy", None, None, "", check="skipped: scanpy needs Python 3.12 and the bench extra"
        )
        return
    ours = bench.plain_fit
    seconds = ours.seconds - ours.result["timings"]["evaluate"] - ours.result["timings"]["publish"]
    theirs = bench.peer("scanpy", ours.result["store"], round(PATIENCE * seconds))
    check = f"{megabytes(ours.total)} against {megabytes(theirs['peak'])}; " + (
        "it was stopped unfinished"
        if theirs["spanned"] is None
        else f"its map spans {theirs['spanned']:.0%} of our first 8 coordinates"
    )
    yield Row(work, "scanpy", theirs["seconds"], seconds, "", check=check)


def accuracy(bench: Bench) -> Iterator[Row]:
    if bench.data is None:
        yield Row("Accuracy on large tables", "", None, None, "", check="skipped: it needs --data")
        return
    for kept in (folder := bench.folder / "large").glob("*-dpipe.json"):
        kept.unlink()
    leads = compare_accuracy(bench.data, folder).values()
    is_met = mean(leads) >= 0.5 and min(leads) >= -0.2
    check = f"{mean(leads):+.2f} on average, and {min(leads):+.2f} at worst"
    print_header("In all", *COLUMNS)
    yield Row("Accuracy", "Tuned LightGBM", None, None, "+0.5 on average, never −0.2", is_met, check)


def small_fit(bench: Bench) -> Iterator[Row]:
    table = bench.folder / "synthetic-measurements.csv"
    measurements(SMALL_ROWS, 0).to_csv(table, index=False)

    def seconds(*options: str) -> float:
        shutil.rmtree(store := bench.folder / "small", ignore_errors=True)
        return measure(DPIPE, "fit", store, table, "--action", "kind", "--json", *options).seconds

    for name, options, most in [("without", ["--no-prefect"], 4), ("with", [], 15)]:
        ours = median(seconds(*options) for _ in range(SMALL_RUNS))
        work = f"`dpipe fit` of {SMALL_ROWS} rows, {name} Prefect"
        yield Row(work, "", None, ours, f"{most} s", ours <= most, f"median of {SMALL_RUNS}")


RACES: list[Callable[[Bench], Iterator[Row]]] = [
    default_fit,
    deciding,
    graph,
    eigenpairs,
    insertion,
    stored_map,
    small_fit,
    accuracy,
]


def main() -> None:
    races = {race.__name__: race for race in RACES}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the inputs and stores")
    parser.add_argument("races", nargs="*", default=list(races), help=", ".join(races))
    parser.add_argument("--rows", type=int, default=1_000_000, help="of the synthetic manifold")
    parser.add_argument("--data", type=Path, help="the folder of the public tables, to measure on those too")
    parser.add_argument("--reuse-peers", action="store_true", help="take the peers' times from the last run")
    parser.add_argument("--no-warm-up", action="store_true", help="if the kernels are compiled already")
    arguments = parser.parse_args()
    if unknown := set(arguments.races) - set(races):
        parser.error(f"there is no race called {min(unknown)}; choose from {', '.join(races)}")
    bench = Bench(arguments.folder.resolve(), arguments.rows, arguments.reuse_peers, arguments.data)
    bench.folder.mkdir(parents=True, exist_ok=True)
    if not arguments.no_warm_up:
        warm_up(bench.folder)
    title = f"The synthetic manifold of {bench.rows:,} rows. The ratio is the peer's time over dpipe's."
    print_header(title, *COLUMNS)
    for name in arguments.races:
        for row in races[name](bench):
            print_row(*row.cells())
    print("", *bench.notes, sep="\n")


if __name__ == "__main__":
    main()

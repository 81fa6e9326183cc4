"""dpipe beside each peer, on the same cores and input: python -m benchmarks.speed FOLDER [INPUT ...]."""

import argparse
import shutil
import sys
from pathlib import Path
from statistics import median

from benchmarks.deciding import first_decision
from benchmarks.inputs import Table, manifold, public, synthetic
from benchmarks.measure import DPIPE, Measured, measure, megabytes, print_header, print_row
from benchmarks.peers import SAME_EIGENVALUE

# Of the six default ε, the one that is timed alone: half the largest.
SINGLE_EPSILON = 3
# scanpy is stopped once it has taken this many times as long as dpipe.
PATIENCE = 8
COLUMNS = ("What", "dpipe", "Peer", "Its time", "Ratio", "Check")
RACES = ("graph", "fitting", "deciding")
# The peers build their graphs and maps in the plain distance, so those races do too.
PLAIN = ("--method", "paper")


def fit(store: Path, table: Table, *options: object) -> Measured:
    shutil.rmtree(store, ignore_errors=True)
    return measure(DPIPE, "fit", store, table.base, *table.options, "--workers", 2, "--json", *options)


def warm_up(folder: Path) -> None:
    """A fit that is just large enough for pynndescent, so that every kernel is compiled before timing."""
    folder.mkdir(parents=True, exist_ok=True)
    fit(
        folder / "warm",
        synthetic(manifold, 140_000, folder, 10),
        "--epsilons",
        1,
        "--levels",
        1,
        "--no-prefect",
    )


def peer(*arguments: object) -> Measured:
    return measure(sys.executable, "-m", "benchmarks.peers", *arguments)


def compare(what: str, ours: float, name: str, theirs: float, check: str) -> None:
    def duration(seconds: float) -> str:
        return f"{seconds:.1f} s" if seconds >= 0.5 else f"{1000 * seconds:.2f} ms"

    print_row(what, duration(ours), name, duration(theirs), f"{theirs / ours:.1f}", check)


def compare_graph(table: Table, store: Path, rounds: int) -> None:
    """The medians of alternating runs: this is the closest race, and a machine's speed drifts."""
    ours, theirs = [], []
    for _ in range(rounds):
        ours.append(
            fit(
                store, table, *PLAIN, "--epsilons", 2, "--levels", 1, "--components", 4, "--no-prefect"
            ).result
        )
        theirs.append(peer("pynndescent", store).result)
    seconds = [info["timings"]["neighbors"] for info in ours], [run["seconds"] for run in theirs]
    check = f"recall {ours[0]['graph']['recall']:.3f} against {theirs[0]['recall']:.3f}"
    if rounds > 1:
        check += "; runs " + ", ".join(f"{a:.1f} against {b:.1f}" for a, b in zip(*seconds, strict=True))
    compare("Neighbour graph", median(seconds[0]), "pynndescent", median(seconds[1]), check)


def compare_fitting(table: Table, store: Path, single_store: Path) -> None:
    info = fit(store, table, *PLAIN, "--no-prefect").result
    epsilon = info["epsilons"][min(SINGLE_EPSILON, len(info["epsilons"]) - 1)]
    single = fit(single_store, table, *PLAIN, "--epsilons", epsilon, "--levels", 1, "--no-prefect")
    timings = single.result["timings"]

    solved = {e: peer("eigsh", store, e).result for e in info["epsilons"]}
    for what, ours, runs in [
        (f"Eigenpairs of ε = {epsilon}", timings["spectrum"], [solved[epsilon]]),
        (f"All maps ({len(solved)} ε)", info["timings"]["spectrum"], list(solved.values())),
    ]:
        difference = max(run["difference"] for run in runs)
        check = f"eigenvalues {'agree' if difference < SAME_EIGENVALUE else 'DIFFER'}, to {difference:.0e}"
        if missed := sum(run["missed"] for run in runs):
            check += f"; it missed {missed} repeated ones"
        compare(what, ours, "`eigsh`", sum(run["seconds"] for run in runs), check)

    to_map = single.seconds - timings["evaluate"] - timings["publish"]
    other = peer("scanpy", single_store, round(PATIENCE * to_map))
    check = f"{megabytes(single.total)} against {megabytes(other.driver)}; " + (
        "it was stopped unfinished"
        if other.result["spanned"] is None
        else f"its map spans {other.result['spanned']:.0%} of our first 8 coordinates"
    )
    compare("File to stored map", to_map, "scanpy", other.result["seconds"], check)


def compare_deciding(table: Table, store: Path) -> None:
    whole = fit(store, table)
    ours = measure(sys.executable, "-m", "benchmarks.deciding", store, table.unseen).result
    theirs, name = peer("knn", store, table.base, table.unseen).result, "scikit-learn"
    compare(
        "One `decide`, p50", ours["p50"], name, theirs["p50"], f"neighbour recall {theirs['our_recall']:.3f}"
    )
    compare("One `decide`, p99", ours["p99"], name, theirs["p99"], "")
    same = f"{theirs['agreement']:.1%} of answers are the same"
    compare(f"`decide_many`, {ours['rows']:,} rows", ours["batch"], name, theirs["batch"], same)
    first = first_decision(store, str(table.unseen))
    print(
        f"\nA new process, to its first decision: {first.seconds:.2f} s, {megabytes(first.result['peak'])}."
    )
    stages = ", ".join(f"{stage} {seconds:.1f} s" for stage, seconds in whole.result["timings"].items())
    print(f"The default fit took {whole.seconds:.0f} s with Prefect ({stages}).")
    print(f"It decides by {whole.result['rounds'][-1]}.", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the inputs and stores")
    parser.add_argument("inputs", nargs="*", default=["manifold"], help="manifold, or a public NAME.csv.gz")
    parser.add_argument("--rows", type=int, default=1_000_000, help="of the manifold")
    parser.add_argument("--rounds", type=int, default=3, help="of the neighbour graph")
    parser.add_argument("--races", nargs="+", choices=RACES, default=RACES)
    arguments = parser.parse_args()
    folder = arguments.folder
    warm_up(folder)
    for name in arguments.inputs:
        path = Path(name)
        table = (
            synthetic(manifold, arguments.rows, folder)
            if name == "manifold"
            else public(path.name.removesuffix(".csv.gz"), path.parent, folder)
        )
        print_header(table.name, *COLUMNS)
        store, single = folder / f"{table.name}-store", folder / f"{table.name}-single"
        if "graph" in arguments.races:
            compare_graph(table, single, arguments.rounds)
        if "fitting" in arguments.races:
            compare_fitting(table, store, single)
        if "deciding" in arguments.races:
            compare_deciding(table, store)


if __name__ == "__main__":
    main()

"""Wavelets: python -m benchmarks.wavelets grid [SIDE] | stores FOLDER | rounds TABLES [NAME ...]."""

import argparse
import resource
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import fft, sparse

from benchmarks.inputs import PUBLIC, manifold, synthetic
from benchmarks.measure import DPIPE, measure, megabytes, print_header, print_row
from dpipe.extensions.wavelets.tree import Tree, build_tree

SIDE, PRECISION, STEP_CHANCE, POWER_STEPS = 140, 1e-5, 0.2, 6
ROWS, SHARES = 1500, (1.0, 0.02)
TABLES = ("optdigits", "pendigits", "wall_robot")


def grid(side: int) -> None:
    """The walk that stays, or moves to one of four neighbours, with chance 1/5 each."""
    links = sparse.diags_array([np.full(side - 1, STEP_CHANCE)] * 2, offsets=[1, -1])
    links = sparse.kronsum(links, links)
    started = time.perf_counter()
    tree = build_tree(links + sparse.diags_array(1 - links.sum(axis=1)), PRECISION)
    seconds, peak = time.perf_counter() - started, 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print_header(
        f"A {side} × {side} grid at precision {PRECISION:g}: {seconds:.0f} s, and at most {megabytes(peak)}",
        *("Level", "Scaling functions", "Entries of the power", "Its error"),
    )
    for number, level in enumerate(tree.levels):
        print_row(number, f"{level.size:,}", f"{level.power.nnz:,}", f"{_error(tree, number, side):.0e}")
    signal = np.random.default_rng(0).normal(size=side**2)
    print(f"\nA signal comes back to {np.abs(tree.inverse(tree.forward(signal)) - signal).max():.0e}.")


def _error(tree: Tree, level: int, side: int) -> float:
    """The spectral norm by power iteration. The cosine transform diagonalises the walk."""
    losses = 2 * STEP_CHANCE * (1 - np.cos(np.pi * np.arange(side) / side))
    gains = (1 - losses[:, None] - losses) ** 2**level
    vector = np.random.default_rng(level).normal(size=side**2)
    for _ in range(POWER_STEPS):
        vector /= np.linalg.norm(vector) or 1
        vector = tree.diffuse(level, vector) - fft.idctn(gains * fft.dctn(vector.reshape(side, side))).ravel()
    return float(np.linalg.norm(vector))


def stores(folder: Path) -> None:
    """The whole command, on a grid's table and on a million rows. FOLDER keeps their stores."""
    folder.mkdir(parents=True, exist_ok=True)
    places = pd.DataFrame(np.ndindex(SIDE, SIDE), columns=["x", "y"])
    places.assign(action=places.x > places.y).to_csv(folder / "synthetic-grid.csv", index=False)
    large = synthetic(manifold, 1_000_000, folder)
    plain = ("--action", "action", "--method", "paper", "--neighbors", 4, "--epsilons", 0.01, "--levels", 1)
    fits = {"grid": (folder / "synthetic-grid.csv", *plain), "manifold": (large.base, *large.options)}
    print_header(
        "Two workers of 4 GB", "Store", "Graph", "Vertices", "Levels", "Command", "Driver", "Largest worker"
    )
    for name, arguments in fits.items():
        if not (store := folder / name).exists():
            measure(DPIPE, "fit", store, *arguments, "--workers", 2, "--json")
        # A tree that the store already holds would be used again, so each run asks for a slightly finer one.
        precision = PRECISION * 0.999 ** len(list(store.glob("stages/wavelets-*.json")))
        run = measure(
            DPIPE,
            "wavelets",
            store,
            "--precision",
            precision,
            "--workers",
            2,
            "--memory-limit",
            "4GB",
            "--json",
        )
        sizes = run.result["graph"], f"{run.result['vertices']:,}", len(run.result["levels"])
        print_row(name, *sizes, f"{run.seconds:.0f} s", megabytes(run.driver), megabytes(run.worker))


def rounds(folder: Path, names: list[str]) -> None:
    print_header(
        f"Scores in percent of `fit --wavelets` on {ROWS:,} rows, on as many others",
        *("Table", "Labelled", "Served", "Its score", "Best wavelet round", "Its gain"),
    )
    for name in names:
        table = pd.read_csv(folder / f"{name}.csv.gz").sample(frac=1, random_state=0)
        action, split = PUBLIC[name].split()[1], min(ROWS, len(table) // 2)
        for share in SHARES:
            base = table[:split].astype({action: str})
            base[action] = base[action].where(np.arange(split) < share * split)
            with tempfile.TemporaryDirectory() as store:
                print_row(name, f"{share:.0%}", *_race(store, base, table[split : 2 * split], action))


def _race(store: str, base: pd.DataFrame, unseen: pd.DataFrame, action: str) -> tuple[str, ...]:
    """The wavelet round's best size is picked on the unseen rows, which flatters it."""
    # Here, so that the grid's peak memory is the tree's alone.
    from dpipe.cluster.connection import IN_PROCESS
    from dpipe.cluster.plan import LARGEST_SHARD
    from dpipe.cluster.run import Plan, Run
    from dpipe.extensions.wavelets.round import write_field
    from dpipe.ingest.sources.gather import gather
    from dpipe.progress import Progress
    from dpipe.query.decider import Decider
    from dpipe.query.serving.opening import open_served
    from dpipe.query.tables.frames import encode_frame
    from dpipe.report.wording import signed
    from dpipe.rounds.kinds import BANDWIDTHS, WAVELET_COUNTS
    from dpipe.rounds.round import Round
    from dpipe.selection.intervals import Gain
    from dpipe.settings import Columns, Settings
    from dpipe.stages import pipeline
    from dpipe.version.record import Serving
    from dpipe_storage.store import Store

    settings = Settings(wavelets=True, levels=(1, 8, 64))
    pipeline.fit(store, gather(base), Columns((action,)), settings, IN_PROCESS, Progress())
    run = Run(None, Store.open(store), settings.seed, Plan(*IN_PROCESS.size, LARGEST_SHARD))
    served = open_served(run.store, None)
    version, points = served.version, encode_frame(served, unseen).points
    words = np.array(version.schema.parts[0].values, str)

    def row_scores(decider: Decider, round: Round) -> np.ndarray:
        codes = decider.rule.choose(decider.new_query(points).round_votes(round).votes)[:, 0]
        return 1.0 * (words[codes] == unseen[action].astype(str).to_numpy())

    winner, gains = row_scores(served, served.rounds[-1]), {}
    for count in WAVELET_COUNTS:
        epsilon = version.maps.spectra[0].epsilon
        round = Round(kind="wavelet", epsilon=epsilon, bandwidth=BANDWIDTHS[0], functions=count)
        field = write_field(run, version, round, f"stages/functions-{count}")
        decider = Decider(
            served.node_index,
            version,
            version.evaluation,
            Serving(version.serving.folder, (), field),
            version.empty_as_value,
        )
        gains[count] = Gain.of(row_scores(decider, round) - winner, np.arange(len(winner)))
    best = max(gains, key=lambda count: gains[count].mean)
    return served.rounds[-1].kind, f"{100 * winner.mean():.1f}", f"{best} functions", signed(gains[best])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("grid").add_argument("side", type=int, nargs="?", default=SIDE)
    commands.add_parser("stores").add_argument("folder", type=Path)
    racing = commands.add_parser("rounds")
    racing.add_argument("tables", type=Path, help="the folder of NAME.csv.gz")
    racing.add_argument("names", nargs="*", default=list(TABLES))
    arguments = parser.parse_args()
    if arguments.command == "grid":
        grid(arguments.side)
    elif arguments.command == "stores":
        stores(arguments.folder)
    else:
        rounds(arguments.tables, arguments.names)


if __name__ == "__main__":
    main()

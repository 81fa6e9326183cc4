"""The groups of a fitted store beside the time of its fit: python -m benchmarks.groups STORE.

With --planted FOLDER instead: how well synthetic nested clusters are recovered.
"""

import argparse
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import adjusted_rand_score

import dpipe
from benchmarks.measure import DPIPE, measure, megabytes, print_header, print_row
from dpipe.cluster.clients import connect

LEVELS = 3


def nested(rows: int, gap: float, seed: int = 0) -> tuple[pd.DataFrame, np.ndarray]:
    """Eight unequal Gaussian clusters in pairs of pairs, and each row's. The last cut is `gap` σ wide."""
    random = np.random.default_rng(seed)
    shares = random.uniform(1, 2, 2**LEVELS)
    cluster = random.choice(2**LEVELS, rows, p=shares / shares.sum())
    points = random.normal(size=(rows, 6))
    for level in range(LEVELS):
        points[:, level] += gap * 1.25**level * (cluster >> level & 1)
    # Turned, so that scaling each feature to its range does not undo the gaps' order.
    points = points @ np.linalg.qr(random.normal(size=(6, 60)).T)[0].T
    return pd.DataFrame(points).add_prefix("x").assign(action=[f"a{each}" for each in cluster]), cluster


def planted(folder: Path) -> None:
    print_header("Adjusted Rand index", "Gap", "Seed", "Cuts by eigenvector", "Depth 1", "Depth 2", "Depth 3")
    with connect(workers=1) as client:
        for gap, seed in [(gap, seed) for gap in (4, 5, 12) for seed in range(3)]:
            table, cluster = nested(3000, gap, seed)
            shutil.rmtree(store := folder / "planted-store", ignore_errors=True)
            dpipe.fit(store, table, "action", method="paper", epsilons=[1.5], levels=[1], client=client)
            groups = dpipe.groups(store, depth=LEVELS, client=client)
            cuts = [group.cut.by for group in groups.tree.values() if group.cut]
            scores = [adjusted_rand_score(cluster >> LEVELS - d, groups.labels(d)) for d in (1, 2, 3)]
            print_row(gap, seed, cuts.count("eigenvector"), *(f"{score:.3f}" for score in scores))


def timed(store: Path, depth: int) -> None:
    fit = measure(DPIPE, "info", store, "--json").result
    # A stage that the store already holds would be used again, so each run asks for something new.
    min_size = 20 + len(list(store.glob("stages/groups-*.json")))
    run = measure(DPIPE, "groups", store, "--depth", depth, "--min-size", min_size, "--workers", 2, "--json")
    cuts = [group["cut"] for group in run.result["groups"] if group["cut"]]
    print_header(
        f"{fit['experiences']:,} experiences, two workers",
        *(
            "Depth",
            "Cuts",
            "Converged",
            "Command",
            "Its stage",
            "The fit's stages",
            "Driver",
            "Largest worker",
        ),
    )
    print_row(
        *(depth, len(cuts), sum(cut["converged"] for cut in cuts), f"{run.seconds:.0f} s"),
        *(f"{sum(each['timings'].values()):.0f} s" for each in (run.result, fit)),
        *(megabytes(run.driver), megabytes(run.worker)),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", type=Path, help="a fitted store, or with --planted a folder to work in")
    parser.add_argument("--planted", action="store_true")
    parser.add_argument("--depth", type=int, default=5)
    arguments = parser.parse_args()
    if arguments.planted:
        planted(arguments.path)
    else:
        timed(arguments.path, arguments.depth)


if __name__ == "__main__":
    main()

"""Fit four fifths of each public table and score the rest: python -m benchmarks.tables FOLDER."""

import argparse
import tempfile
from pathlib import Path

from benchmarks.inputs import PUBLIC, public
from benchmarks.measure import DPIPE, measure, print_header, print_row

CLUSTER = ("--workers", "2", "--no-prefect", "--json")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", type=Path, help="the folder of NAME.csv.gz")
    parser.add_argument("names", nargs="*", default=list(PUBLIC))
    arguments = parser.parse_args()
    print_header(
        "Scores in percent",
        *("Table", "Rows fitted", "Fit", "Decides by", "Reported by `fit`"),
        *("On the rest", "Plain vote", "Most common action"),
    )
    for name in arguments.names:
        with tempfile.TemporaryDirectory() as folder:
            table, store = public(name, arguments.tables, Path(folder)), Path(folder, "store")
            fitted = measure(DPIPE, "fit", store, table.base, *table.options, *CLUSTER)
            scores = measure(DPIPE, "evaluate", store, table.unseen, *CLUSTER).result
        info, (low, high) = fitted.result, fitted.result["held_out"]["interval"]
        print_row(
            *(name, f"{info['experiences']:,}", f"{fitted.seconds:.0f} s", info["rounds"][-1]),
            f"{100 * info['score']:.1f} ({100 * low:.1f} to {100 * high:.1f})",
            *(f"{100 * scores[key]:.1f}" for key in ("score", "euclidean_score", "majority_score")),
        )


if __name__ == "__main__":
    main()

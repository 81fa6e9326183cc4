"""A re-fit of 5% new rows beside a full fit of the same rows: python -m benchmarks.living FOLDER."""

import argparse
from dataclasses import replace
from pathlib import Path

import pyarrow.parquet

from benchmarks.inputs import manifold, synthetic
from benchmarks.measure import DPIPE, measure, print_header, print_row
from benchmarks.scale import STAGES
from benchmarks.speed import fit, warm_up

NEW_SHARE = 0.05
CLUSTER = ("--workers", 2, "--json")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the inputs and stores")
    parser.add_argument("--rows", type=int, default=1_000_000)
    arguments = parser.parse_args()
    warm_up(folder := arguments.folder.resolve())
    table = synthetic(manifold, arguments.rows, folder)
    rows, cut = pyarrow.parquet.read_table(table.base), round((1 - NEW_SHARE) * arguments.rows)
    old, new = folder / "living-old.parquet", folder / "living-new.parquet"
    pyarrow.parquet.write_table(rows[:cut], old)
    pyarrow.parquet.write_table(rows[cut:], new)
    del rows

    grown, whole = folder / "living", folder / f"{table.name}-store"
    fit(grown, replace(table, base=old))
    added = measure(DPIPE, "add", grown, new, "--json")
    print(f"Adding {added.result['added']:,} rows: {added.seconds:.1f} s")
    print_header(
        table.name,
        "Fit",
        "In all",
        "Driver",
        "drift",
        "gate",
        *STAGES,
        "Recall",
        "Products",
        "Held out",
        "Unseen",
    )
    for name, run in [
        ("Re-fit", lambda: measure(DPIPE, "refit", grown, *CLUSTER)),
        ("Full", lambda: fit(whole, table)),
    ]:
        done = run()
        info = done.result
        unseen = measure(DPIPE, "evaluate", info["store"], table.unseen, *CLUSTER, "--no-prefect").result
        print_row(
            *(
                name + ", incremental" * info["incremental"],
                f"{done.seconds:.0f} s",
                f"{done.driver / 1e6:.0f} MB",
            ),
            *(f"{info['timings'].get(stage, 0):.1f}" for stage in ("drift", "gate", *STAGES)),
            *(f"{info['graph']['recall']:.3f}", info["spectra"][0]["products"]),
            *(
                "{:.4f} ({:.4f} to {:.4f})".format(s["score"], *s["interval"])
                for s in (info["held_out"], unseen)
            ),
        )


if __name__ == "__main__":
    main()

"""A re-fit of 5% new rows beside a full fit of the same rows: python -m benchmarks.living FOLDER."""

import argparse
from pathlib import Path

from benchmarks.inputs import manifold, synthetic
from benchmarks.measure import DPIPE, measure, print_header, print_row
from benchmarks.scale import STAGES
from benchmarks.speed import CLUSTER, fit, grow, warm_up


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the inputs and stores")
    parser.add_argument("--rows", type=int, default=1_000_000)
    arguments = parser.parse_args()
    warm_up(folder := arguments.folder.resolve())
    table = synthetic(manifold, arguments.rows, folder)
    grown, whole = folder / "living", folder / f"{table.name}-store"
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
        ("Re-fit", lambda: grow(grown, table)),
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

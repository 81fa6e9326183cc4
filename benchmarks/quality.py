"""Decisions against tuned classifiers on the public tables: python -m benchmarks.quality TABLES FOLDER.

Each trial's results are kept in FOLDER, so a run that is cut short goes on where it stopped. After a
change to dpipe, delete FOLDER/ours.
"""

import argparse
import json
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import product
from pathlib import Path

from threadpoolctl import threadpool_limits

from benchmarks.classifiers import peer_scores
from benchmarks.inputs import PUBLIC
from benchmarks.quality_report import print_report
from benchmarks.trials import CONDITIONS, TIMED, Split, Trial, score, split
from dpipe.cluster.connection import IN_PROCESS
from dpipe.ingest.schema.scales import find_order
from dpipe.ingest.sources.gather import gather
from dpipe.progress import Progress
from dpipe.query.base import Base
from dpipe.query.info import describe
from dpipe.settings import Columns, Settings
from dpipe.stages import pipeline
from dpipe.stages.scoring import score_table

BALANCED = Trial("diabetes130", "balanced", 0)


def unordered_kinds(data: Split, folder: str) -> str:
    """A schema file. The peers know no order of words, so dpipe is not to use one."""
    ordered = [name for name in data.features if find_order(set(data.base[name]) - {""})]
    kinds = Path(folder, "kinds.toml")
    kinds.write_text("\n".join(["[kinds]", *(f'"{name}" = "word"' for name in ordered)]))
    return str(kinds)


def our_results(data: Split, trial: Trial) -> dict:
    """The default fit. Its stages run in this process, so that trials can run side by side."""
    roles = data.roles | {"action": tuple(data.roles["action"]), "ignore": tuple(data.roles["ignore"])}
    settings = Settings(seed=trial.seed, metric="balanced" if trial.condition == "balanced" else "score")
    with tempfile.TemporaryDirectory() as folder:
        store, base, test = (str(Path(folder, name)) for name in ("store", "base.csv", "test.csv"))
        data.base.to_csv(base, index=False)
        data.test.to_csv(test, index=False)
        kinds = unordered_kinds(data, folder)
        pipeline.fit(
            store, gather(base), Columns(**roles, schema_file=kinds), settings, IN_PROCESS, Progress()
        )
        action = list(roles["action"])
        return {
            "scores": score(Base(store).decide_many(data.test)[action], data.test[action]).tolist(),
            "fit": describe(store),
            "evaluate": score_table(store, gather(test), IN_PROCESS, Progress()),
        }


def run(tables: Path, folder: Path, trial: Trial) -> None:
    sides = {"ours": partial(our_results, trial=trial)}
    if trial.table != TIMED and trial != BALANCED:
        sides["peers"] = partial(peer_scores, seed=trial.seed)
    for side, find in sides.items():
        if not (path := folder / side / f"{trial}.json").exists():
            started = time.perf_counter()
            path.parent.mkdir(parents=True, exist_ok=True)
            with threadpool_limits(1):
                path.write_text(json.dumps(find(split(trial, tables))))
            print(f"{trial}, {side}: {time.perf_counter() - started:.0f} s", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", type=Path, help="the folder of NAME.csv.gz")
    parser.add_argument("folder", type=Path, help="where the results are kept")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--processes", type=int, default=2)
    arguments = parser.parse_args()
    trials = [
        Trial(table, condition, seed)
        for seed, condition, table in product(arguments.seeds, CONDITIONS, PUBLIC)
    ]
    timed = [Trial(TIMED, "all", seed) for seed in arguments.seeds]
    with ProcessPoolExecutor(arguments.processes) as pool:
        list(pool.map(partial(run, arguments.tables, arguments.folder), [BALANCED, *timed, *trials]))
    print_report(arguments.tables, arguments.folder, trials, timed, BALANCED)


if __name__ == "__main__":
    main()

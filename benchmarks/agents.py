"""A team beside its whole base: python -m benchmarks.agents TABLES FOLDER.

The bases and teams are kept in FOLDER, so a second run only measures.
"""

import argparse
import time
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
from distributed import Client

import dpipe
from benchmarks.inputs import public, read
from benchmarks.measure import print_header, print_row
from dpipe.cluster.clients import connect
from dpipe.query.info import describe

NAMES = ("letter", "covertype_sample")
AGENTS = 8
SINGLE_ROWS, PASSES = 500, 3

opened = cache(dpipe.open)


def decide_on_worker(store: str, frame: pd.DataFrame) -> pd.DataFrame:
    return opened(store).decide_many(frame)


def on_workers(client: Client, stores: list[str], frame: pd.DataFrame, owners: np.ndarray) -> pd.DataFrame:
    """Worker i has store i, and decides the rows that it owns."""
    # Imported by its name, so that a worker keeps its open store between tasks.
    from benchmarks.agents import decide_on_worker

    futures = [
        client.submit(decide_on_worker, store, frame[owners == index], workers=[worker], pure=False)
        for index, (store, worker) in enumerate(zip(stores, sorted(client.nthreads()), strict=True))
    ]
    return pd.concat(client.gather(futures)).sort_index()


def team_on_workers(client: Client, team: dpipe.Team, frame: pd.DataFrame) -> pd.DataFrame:
    return on_workers(client, list(team.agents.values()), frame, team.bids(frame).to_numpy().argmax(axis=1))


def one_by_one(decide: Callable, situations: list[dict]) -> list:
    return [decide(situation) for situation in situations]


def rate(work: Callable) -> str:
    """Decisions a second: the median of a few passes, after one that opens the stores."""
    rows, seconds = len(work()), []
    for _ in range(PASSES):
        started = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - started)
    return f"{rows / np.median(seconds):,.0f}"


def size(store: str | Path) -> int:
    return sum(path.stat().st_size for path in Path(store).rglob("*") if path.is_file())


def prepare(name: str, tables: Path, folder: Path) -> tuple[pd.DataFrame, str]:
    """The unseen rows, and the action's column."""
    folder.mkdir(parents=True, exist_ok=True)
    table = public(name, tables, folder)
    action = table.options[table.options.index("--action") + 1]
    if not (folder / "store").exists():
        dpipe.fit(folder / "store", table.base, action)
    if not (folder / "team").exists():
        dpipe.split(folder / "store", folder / "team", agents=AGENTS)
    return read(str(table.unseen)), action


def print_quality(name: str, folder: Path, frame: pd.DataFrame, action: str) -> None:
    store, team = folder / "store", dpipe.open_team(folder / "team")
    decided = team.decide_many(frame)
    whole, own = (
        dpipe.open(store).decide_many(frame)[action] == frame[action],
        decided[action] == frame[action],
    )
    second = pd.concat(
        team.decide_many(rows, absent=[agent]) for agent, rows in frame.groupby(decided["agent"])
    )
    gap, stores = 100 * (own.astype(int) - whole), team.agents.values()
    print_row(
        *(name, f"{100 * whole.mean():.2f}", f"{100 * own.mean():.2f}"),
        f"{gap.mean():+.2f} ± {1.96 * gap.sem():.2f}",
        f"{100 * (second[action].sort_index() == frame[action]).mean():.2f}",
        f"{max(describe(each)['experiences'] for each in stores) / describe(store)['experiences']:.1%}",
        f"{max(map(size, stores)) / size(store):.1%} of {size(store) / 1e6:.0f} MB",
    )


def print_speed(client: Client, name: str, folder: Path, frame: pd.DataFrame) -> None:
    store = str(folder / "store")
    base, team = dpipe.open(store), dpipe.open_team(folder / "team")
    situations, turns = frame[:SINGLE_ROWS].to_dict("records"), np.arange(len(frame)) % AGENTS
    if not team_on_workers(client, team, frame).equals(team.decide_many(frame).drop(columns="agent")):
        raise SystemExit("The agents on workers decide otherwise than the team in one process.")
    for who, helper, spread in (
        ("whole base", base, partial(on_workers, client, [store] * AGENTS, frame, turns)),
        ("team", team, partial(team_on_workers, client, team, frame)),
    ):
        singles, many = partial(one_by_one, helper.decide, situations), partial(helper.decide_many, frame)
        print_row(name, who, *map(rate, (singles, many, spread)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", type=Path, help="the folder of NAME.csv.gz")
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", default=NAMES)
    parser.add_argument("--untimed", action="store_true", help="only the scores and sizes")
    arguments = parser.parse_args()
    folders = {name: arguments.folder / name for name in arguments.names}
    unseen = {name: prepare(name, arguments.tables, folder) for name, folder in folders.items()}
    print_header(
        f"Scores in percent, and the largest of {AGENTS} agents",
        *("Table", "Whole base", "Team", "Difference", "Best bidder absent", "Rows", "Bytes"),
    )
    for name, folder in folders.items():
        print_quality(name, folder, *unseen[name])
    if arguments.untimed:
        return
    print_header("Decisions a second", "Table", "Who", "`decide`", "`decide_many`", f"On {AGENTS} workers")
    with connect(AGENTS) as client:
        for name, folder in folders.items():
            print_speed(client, name, folder, unseen[name][0])


if __name__ == "__main__":
    main()

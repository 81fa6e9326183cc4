"""The tables of docs/explanation/quality.md, from the results that benchmarks.quality keeps."""

import json
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.inputs import PUBLIC
from benchmarks.measure import print_header, print_row
from benchmarks.trials import CONDITIONS, Trial, split
from dpipe.rounds.kinds import ROUND_KINDS
from dpipe.selection.intervals import Gain

PEERS = {"neighbors": "Neighbours", "forest": "Forest", "boosting": "Boosting", "spreading": "LabelSpreading"}
CALIBRATED_ROWS = 5000
DIFFUSING = [name for name, kind in ROUND_KINDS.items() if kind.diffuses]


def load(folder: Path, side: str, trial: Trial) -> dict:
    return json.loads((folder / side / f"{trial}.json").read_text())


def row_of(tables: Path, folder: Path, trial: Trial, peers: bool) -> dict:
    ours, data = load(folder, "ours", trial), split(trial, tables)
    reported, found = ours["fit"]["held_out"], ours["evaluate"]
    # The two scores are independent. Each interval adds its reach towards the other score.
    gap = reported["score"] - found["score"]
    reaches = np.abs([np.subtract(each["interval"], each["score"]) for each in (reported, found)])
    below, above = np.hypot(reaches[0], reaches[1][::-1])
    row = vars(trial) | {
        "rows": len(data.base) + len(data.test),
        "held_out_by": "time" if data.roles["time"] else "group" if data.roles["group"] else "row",
        "ours": np.mean(ours["scores"]),
        "covered": -above <= gap <= below,
        "width": below + above,
        "calibration": max(error for error in found["calibration_errors"].values() if error is not None),
        "round": ours["fit"]["rounds"][-1].split()[0],
        **{f"step {name}": step["score"] for name, step in found["steps"].items()},
    }
    if peers:
        theirs, group = load(folder, "peers", trial), data.roles["group"]
        units = pd.factorize(data.test[group])[0] if group else np.arange(len(data.test))
        row |= {name: np.mean(scores) for name, scores in theirs.items()}
        row["margin"] = Gain.of(np.subtract(ours["scores"], theirs["neighbors"]), units).margin
    return row


def print_report(
    tables: Path, folder: Path, trials: list[Trial], timed: list[Trial], balanced: Trial
) -> None:
    runs = pd.DataFrame([row_of(tables, folder, trial, trial in trials) for trial in [*trials, *timed]])
    compared = runs[runs.table.isin(list(PUBLIC))]
    means = compared.groupby(["condition", "table"], sort=False).mean(numeric_only=True)

    print_header(
        "Mean score in percent",
        "",
        "dpipe",
        *PEERS.values(),
        "Over neighbours",
        "Over the better of forest and boosting",
        "Over each table's better",
    )
    for condition, title in CONDITIONS.items():
        own = means.loc[condition]
        mean, best = own.mean(), own[["forest", "boosting"]].max(axis=1).mean()
        leads = mean.ours - np.array([mean.neighbors, max(mean.forest, mean.boosting), best])
        print_row(title, *map(percent, mean[["ours", *PEERS]]), *(f"{100 * lead:+.1f}" for lead in leads))

    print_header(
        "What each ingredient adds",
        "",
        "Plain vote",
        "Features weighted",
        "Guide",
        "Served",
        "Runs that serve diffusion",
    )
    for condition, title in CONDITIONS.items():
        own = compared[compared.condition == condition]
        steps = [own[f"step {name}"].mean() for name in ("euclidean", "weighted", "guided", "served")]
        print_row(title, *map(percent, steps), f"{own['round'].isin(DIFFUSING).sum()} of {len(own)}")

    for condition, title in CONDITIONS.items():
        peers = [name for name in PEERS if means.loc[condition, name].notna().any()]
        print_header(
            title, "Table", "dpipe", *(PEERS[name] for name in peers), "Over neighbours", "Mostly decides by"
        )
        for table, own in compared[compared.condition == condition].groupby("table", sort=False):
            margin = np.sqrt(np.square(own.margin).sum()) / len(own)
            lead = f"{100 * (own.ours - own.neighbors).mean():+.1f} ± {100 * margin:.1f}"
            kind = Counter(own["round"]).most_common(1)[0][0].replace("most", "most common action")
            print_row(table, *(percent(own[name].mean()) for name in ["ours", *peers]), lead, kind)

    print_header(
        "The largest calibration error of any part: mean (worst seed)", "Table", *CONDITIONS.values()
    )
    for table, own in compared[compared.rows > CALIBRATED_ROWS].groupby("table", sort=False):
        errors = [own.calibration[own.condition == condition] for condition in CONDITIONS]
        print_row(table, *(f"{each.mean():.3f} ({each.max():.3f})" for each in errors))

    print_header(
        "The reported score less the test's", "", "Held out by", "Interval covers 0", "Median width", "Widest"
    )
    for condition, title in CONDITIONS.items():
        for unit, own in runs[runs.condition == condition].groupby("held_out_by", sort=False):
            print_row(
                title,
                unit,
                f"{own.covered.sum()} of {len(own)}",
                percent(own.width.median()),
                percent(own.width.max()),
            )

    scores = load(folder, "ours", balanced)["evaluate"]
    gain = scores["gain_over_majority"]
    print(
        f"\n{balanced.table} with --metric balanced: {percent(scores['score'])} against "
        f"{percent(scores['majority_score'])}, a gain of {percent(gain['mean'])} ± {percent(gain['margin'])}."
    )


def percent(share: float) -> str:
    return "" if np.isnan(share) else f"{100 * share:.1f}"

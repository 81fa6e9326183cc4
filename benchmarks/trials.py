"""The trials of decision quality: a public table, a seed, and what is done to its labels."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.inputs import PUBLIC

MOST_ROWS = 20_000
TEST_SHARE = 0.2
REDRAWN_SHARE = 0.2
LABELLED_SHARE, LEAST_LABELLED = 0.02, 40
CONDITIONS = {"all": "All labels", "noisy": "20% of labels redrawn", "few": "2% labelled"}
# The one table that is a series, split by time. It counts towards the intervals' coverage only.
TIMED, TIME_COLUMN = "wall_robot_timed", "reading"


@dataclass(frozen=True)
class Trial:
    table: str
    condition: str
    seed: int

    def __str__(self) -> str:
        return f"{self.table}-{self.condition}-{self.seed}"


@dataclass(frozen=True)
class Split:
    """Every cell is text. `roles` holds the keywords of `dpipe.fit`."""

    base: pd.DataFrame
    test: pd.DataFrame
    roles: dict

    @property
    def features(self) -> list[str]:
        roles = self.roles
        taken = {*roles["action"], *roles["ignore"], roles["id"], roles["group"], roles["time"]}
        return [name for name in self.base if name not in taken]


def split(trial: Trial, tables: Path) -> Split:
    name = trial.table.removesuffix("_timed")
    frame = pd.read_csv(tables / f"{name}.csv.gz", dtype=str, keep_default_na=False)
    roles, random = _roles(name, list(frame)), np.random.default_rng(trial.seed)
    if trial.table == TIMED:
        roles["time"] = TIME_COLUMN
        frame = frame.assign(**{TIME_COLUMN: frame.index.astype(str)})[: len(frame) - 700 * trial.seed]
        is_test = frame.index >= (1 - TEST_SHARE) * len(frame)
    else:
        units = pd.factorize(frame[roles["group"]])[0] if roles["group"] else np.arange(len(frame))
        places = random.permutation(units.max() + 1)[units]
        kept = places < np.bincount(places).cumsum().searchsorted(MOST_ROWS, "right")
        frame, places = frame[kept], places[kept]
        is_test = places < TEST_SHARE * (places.max() + 1)
    base, action = frame[~is_test].reset_index(drop=True), roles["action"]
    if trial.condition == "noisy":
        # A whole action is redrawn, each distinct one as likely as another.
        rows, actions = random.random(len(base)) < REDRAWN_SHARE, base[action].drop_duplicates().to_numpy()
        base.loc[rows, action] = actions[random.integers(len(actions), size=rows.sum())]
    if trial.condition == "few":
        labelled = max(LEAST_LABELLED, round(LABELLED_SHARE * len(base)))
        base.loc[random.permutation(len(base)) >= labelled, action] = ""
    return Split(base, frame[is_test].reset_index(drop=True), roles)


def _roles(name: str, columns: list[str]) -> dict:
    words = PUBLIC[name].split()
    options = dict(zip(words[::2], words[1::2], strict=True))
    first, _, last = options["--action"].partition("..")
    return {
        "action": columns[columns.index(first) : columns.index(last) + 1] if last else first.split(","),
        "ignore": options["--ignore"].split(",") if "--ignore" in options else [],
        **{role: options.get(f"--{role}") for role in ("id", "group", "time")},
    }


def score(decided: pd.DataFrame, truth: pd.DataFrame) -> np.ndarray:
    """The share of each row's known parts that are right."""
    known = (truth != "").to_numpy()
    return ((decided.to_numpy() == truth.to_numpy()) & known).sum(axis=1) / known.sum(axis=1)

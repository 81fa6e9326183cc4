"""What a store should hold, in plain Python, and the operations that change it. The rows are synthetic."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from unittest.mock import patch

import pandas as pd

import dpipe
from dpipe.living import compacting, upkeep
from dpipe_storage.store import Store
from tests.living import refit_here

COLUMNS = ["key", "x", "y", "action"]


def action_at(x):
    return "go" if x > 0.5 else "wait"


def new_row(key, random):
    """A gap parts the two actions, so that no version errs and the gate passes each."""
    x = random.choice([0, 0.55]) + 0.45 * random.random()
    return key, round(x, 5), round(x + 0.1 * random.random(), 5), action_at(x)


@dataclass(frozen=True)
class Model:
    rows: dict = field(default_factory=dict)  # by the precedent's name, such as "past.csv:3"
    versions: int = 0
    served: int = 0
    pruned: frozenset = frozenset()
    is_fitted: bool = False  # whether some version has exactly these rows


@dataclass(frozen=True)
class Add:
    name = "add"
    path: Path
    rows: tuple

    def write(self):
        frame = pd.DataFrame(self.rows, columns=COLUMNS)
        (frame.to_csv if self.path.suffix == ".csv" else frame.to_parquet)(self.path, index=False)
        return self

    def run(self, location):
        dpipe.add(location, self.path)

    def after(self, model):
        named = {f"{self.path.name}:{number}": row for number, row in enumerate(self.rows, 1)}
        news = {name: row for name, row in named.items() if row not in model.rows.values()}
        kept = _without(model.rows, {row[0] for row in news.values()})
        return replace(model, rows=kept | news, is_fitted=False) if news else model


@dataclass(frozen=True)
class Withdraw:
    name = "withdraw"
    keys: tuple

    def run(self, location):
        dpipe.withdraw(location, self.keys)

    def after(self, model):
        kept = _without(model.rows, self.keys)
        return model if kept == model.rows else replace(model, rows=kept, is_fitted=False)


@dataclass(frozen=True)
class Refit:
    name = "re-fit"
    full: bool = False

    def run(self, location):
        refit_here(location, self.full)

    def after(self, model):
        if model.is_fitted and not self.full:
            return model
        return replace(model, versions=model.versions + 1, served=model.versions + 1, is_fitted=True)


@dataclass(frozen=True)
class Rollback:
    name = "rollback"
    version: int

    def run(self, location):
        upkeep.rollback(location, self.version)

    def after(self, model):
        return replace(model, served=self.version)


@dataclass(frozen=True)
class Prune:
    name = "prune"
    keep: int

    def run(self, location):
        upkeep.prune(location, self.keep, grace_minutes=0)

    def after(self, model):
        others = set(range(1, model.versions - self.keep + 1)) - {model.served}
        return replace(model, pruned=model.pruned | others)


@dataclass(frozen=True)
class Compact:
    name = "compact"

    def run(self, location):
        with patch.object(compacting, "FAN_IN", 2):
            compacting.compact(Store.open(location))

    def after(self, model):
        return model


def _without(rows, keys):
    return {name: row for name, row in rows.items() if row[0] not in keys}

"""A seeded life of a store without faults. Each trial starts from the files as they were before one step."""

from dataclasses import dataclass

import pandas as pd

from dpipe_storage.experiences.unlogged import superseded_folders
from dpipe_storage.log import read_state
from dpipe_storage.store import Store
from tests.faults.model import COLUMNS, Add, Compact, Model, Prune, Refit, Rollback, Withdraw, new_row
from tests.faults.reading import Reader
from tests.living import fit_here

FIRST_ROWS = 80


@dataclass(frozen=True, eq=False)
class Step:
    operation: object
    files: dict
    model: Model
    unused: tuple  # folders that only earlier readers may need


def live(folder, backend, random):
    """The steps, and a reader that remembers what was decided in each state."""
    past = Add(folder / "past.csv", tuple(new_row(f"past-{n}", random) for n in range(FIRST_ROWS))).write()
    operations = list(_operations(folder, list(past.rows), random))
    rows = {row for each in [past, *operations] if isinstance(each, Add) for row in each.rows}
    reader = Reader(pd.DataFrame(sorted(rows), columns=COLUMNS)[["x", "y"]])
    backend.load({})
    fit_here(backend.location, past.path, "action", id="key", components=4)
    model = Refit().after(past.after(Model()))
    steps = []
    for operation in operations:
        reader.remember(backend.location, model)
        store = Store.open(backend.location)
        steps.append(
            Step(operation, backend.files(), model, tuple(superseded_folders(store, read_state(store))))
        )
        operation.run(backend.location)
        model = operation.after(model)
    reader.remember(backend.location, model)
    return steps, reader


def _operations(folder, untouched, random):
    random.shuffle(untouched)

    def some(count):
        return [untouched.pop() for _ in range(count)]

    def add(name, new, corrected, repeated):
        keys = [*(f"{name}-{n}" for n in range(new)), *(row[0] for row in some(corrected))]
        return Add(folder / name, (*some(repeated), *(new_row(key, random) for key in keys))).write()

    def withdraw(count):
        return Withdraw(tuple(row[0] for row in some(count)))

    yield add("monday.csv", new=4, corrected=2, repeated=3)
    yield withdraw(3)
    yield Refit()
    yield Rollback(1)
    yield Prune(keep=0)
    yield add("tuesday.parquet", new=3, corrected=0, repeated=0)
    yield withdraw(1)
    yield Compact()
    yield Refit(full=True)
    yield Rollback(1)
    yield Rollback(3)
    yield Prune(keep=1)
    yield withdraw(2)
    yield add("wednesday.csv", new=0, corrected=2, repeated=1)
    yield add("thursday.csv", new=2, corrected=1, repeated=0)
    yield Compact()

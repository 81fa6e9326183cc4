"""Reading a store as its users do, and holding what it serves against the model."""

import dpipe
from dpipe.query.info import describe
from tests.faults.model import COLUMNS, action_at
from tests.living import stored

# So far from the gap, every neighbour has the same action.
CLEAR = 0.3


class WrongError(AssertionError):
    pass


def require(condition, problem):
    if not condition:
        raise WrongError(problem)


class Reader:
    """It asks about every row that the store ever holds, so a withdrawn one would be its own precedent."""

    def __init__(self, situations):
        self._situations = situations
        self._decided = {}

    def remember(self, location, model):
        self._decided[_state(model)] = self._decisions(location, model)
        self.check(location, [model])

    def check(self, location, models, *, is_damaged=False):
        """The one of these models that the store is in. Only a damaged store may refuse to be read."""
        for read in (_by_rows, _by_versions):
            try:
                models = read(location, models)
            except dpipe.StoreError:
                require(is_damaged, "a store with no damage cannot be read")
        try:
            decisions = self._decisions(location, models[0])
        except dpipe.StoreError:
            require(is_damaged, "a store with no damage cannot decide")
        else:
            expected = self._decided.get(_state(models[0]), decisions)
            require(decisions.equals(expected), "the decisions differ from those without a fault")
        return models[0]

    def _decisions(self, location, model):
        base = dpipe.open(location)
        require(base.version == model.served, f"version {base.version} is served, not {model.served}")
        # A compaction or a mend adds entries to the log, and so changes the state's name.
        decisions = base.decide_many(self._situations).drop(columns="state")
        voters = {name for names in decisions["precedents"] for name in names.split("; ")}
        require(voters <= model.rows.keys(), f"{sorted(voters - model.rows.keys())} must not vote")
        for x, action in zip(self._situations["x"], decisions["action"], strict=True):
            require(abs(x - 0.5) < CLEAR or action == action_at(x), f"the action at {x} is {action}")
        return decisions


def _state(model):
    """A mend's re-fit makes versions that the history lacks, and prunes others."""
    return frozenset(model.rows), model.versions, model.served, model.pruned


def _by_rows(location, models):
    table = stored(location)[COLUMNS].astype({"x": float, "y": float})
    rows = sorted(table.itertuples(index=False, name=None))
    fitting = [model for model in models if sorted(model.rows.values()) == rows]
    require(fitting, f"the rows differ from the model's in {set(rows) ^ set(models[0].rows.values())}")
    return fitting


def _by_versions(location, models):
    states = [each["state"] for each in describe(location)["versions"]]
    pruned = {number for number, state in enumerate(states, 1) if state == "pruned"}
    found = len(states), states.index("served") + 1, pruned
    fitting = [model for model in models if (model.versions, model.served, model.pruned) == found]
    require(fitting, f"the versions are {states}")
    return fitting

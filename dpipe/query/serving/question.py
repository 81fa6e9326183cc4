"""What a caller asks: a situation, and the options of its decision."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real

from dpipe.errors import InputError
from dpipe.query.limits.accepting import Accept
from dpipe.query.limits.conditions import Conditions, Where, conditions_of, where_conditions
from dpipe.query.voting import Query

# For each row of a table, the cells that `accept` reads.
RowCells = Sequence[Mapping[str, object]]


@dataclass(frozen=True)
class DecideOptions:
    """What a caller asks of a decision."""

    min_confidence: float = 0.0
    accept: Accept | Where | None = None
    # Whether the situation's nearest experiences are known to be in another store, which makes it unfamiliar.
    outside: bool = False
    where: Where | None = None
    # Those of `where`, and those of `accept` unless it is a function.
    conditions: Conditions = field(init=False, default=())
    accepted: Conditions = field(init=False, default=())

    def __post_init__(self) -> None:
        if not (isinstance(self.min_confidence, (float, Real)) and 0 <= self.min_confidence <= 1):
            raise InputError(f"The least confidence is {self.min_confidence!r}. Give a number from 0 to 1.")
        if self.where is not None:
            object.__setattr__(self, "conditions", where_conditions(self.where))
        if self.accept is None or callable(self.accept):
            return
        if not isinstance(self.accept, Mapping):
            raise InputError(
                f"accept is {self.accept!r:.80}. Give a function that takes an action, or a dictionary with "
                "the values that each part may have."
            )
        object.__setattr__(self, "accepted", conditions_of(self.accept, "accept"))

    @property
    def accept_columns(self) -> list[str]:
        return list(dict.fromkeys(condition.column for condition in self.accepted if condition.column))

    def abstentions(self, confidence: Mapping[str, float]) -> tuple[str, ...]:
        """The parts of an accepted action to leave empty."""
        if not self.min_confidence:
            return ()
        return tuple(name for name, chance in confidence.items() if chance < self.min_confidence)


# Made once, since checking options takes a twentieth of a short decision.
PLAINLY = DecideOptions()


@dataclass(slots=True)
class Question:
    """One encoded situation, and what its caller asks of the decision."""

    query: Query
    unused: tuple[str, ...]  # the features that could not be used
    options: DecideOptions
    situation: Mapping[str, object]  # as it was given

"""A decision, as the caller gets it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

from dpipe.query.precedents import Precedent


@dataclass(frozen=True)
class Alternative:
    action: dict[str, object]
    confidence: dict[str, float]


@dataclass(frozen=True)
class Decision:
    action: dict[str, object]  # None for a part that is abstained on
    confidence: dict[str, float]
    version: int
    round: str
    # Whether the situation is far from every experience with a known action, or is mostly empty.
    unfamiliar: bool
    # The features that were empty, or had a word that no experience has.
    unused: tuple[str, ...]
    # The parts that fell short of `min_confidence`, or all of them if `accept` passed no action.
    abstained: tuple[str, ...]
    _load_precedents: Callable[[], list[Precedent]] = field(repr=False, compare=False)
    _load_alternatives: Callable[[], list[Alternative]] = field(repr=False, compare=False)
    agent: int | None = None  # in a team, the one that decided
    # With a policy, each action's expected discounted reward, highest first. Several parts make a tuple.
    values: dict[object, float] | None = None

    @cached_property
    def precedents(self) -> list[Precedent]:
        """The experiences that voted, largest share first. They are read when first asked for."""
        return self._load_precedents()

    @cached_property
    def alternatives(self) -> list[Alternative]:
        """The next best actions, best first."""
        return self._load_alternatives()

    def __getstate__(self) -> dict[str, object]:
        # Another process gets the lists themselves, not the open store behind them.
        loaded = {"precedents": self.precedents, "alternatives": self.alternatives}
        return vars(self) | loaded | {"_load_precedents": None, "_load_alternatives": None}

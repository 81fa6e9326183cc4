"""A decision, as the caller gets it."""

import math
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any

from dpipe.forks import delays_fork
from dpipe.query.precedents import Precedent
from dpipe.query.reasons import Reason


@dataclass(frozen=True)
class Alternative:
    """An action that ranked below the decided one.

    Attributes:
        action: The value of each part.
        confidence: For each part, the estimated probability that its value is right.

    Examples:
        >>> decision = dpipe.open("store").decide({"Level": "High", "Crowd": "yes", "DistanceKm": 6.5})
        >>> decision.alternatives[0].action
        {'Approach': 'RushTo', 'Handling': 'Monitor'}
    """

    action: dict[str, object]
    confidence: dict[str, float]


@dataclass(frozen=True)
class Decision:
    """The action for one situation, with its confidence and the evidence for it.

    Attributes:
        action: The value of each part, or `None` for a part that is left undecided.
        confidence: For each part that is no amount, the calibrated probability that its value is right.
        version: The number of the version that decided.
        round: How it was decided. The wording is meant for people, and may change.
        unfamiliar: Whether the situation is far from every experience with a known action, or lacks most of
            its important features.
        unused: The features that were missing, were far out of range, or had an unseen category.
        abstained: The parts that fell short of `min_confidence`, or all of them if `accept` accepted no
            action.
        agent: The number of the agent that decided, or `None` outside a team.
        values: Each action's expected discounted reward, highest first, or `None` without a policy. An action
            with several parts is a tuple.
        ranges: For each amount, the lowest and highest value of a range that holds the right amount in 90% of
            situations.
        novelty: The share of held-out rows that were nearer to their precedents than this situation is, from
            0 to 1. It is `None` with a policy, or if the fit measured no held-out rows.
        state: Text that names the version, and the rows that had been added and withdrawn when it decided.
            `dpipe.open(store, at=state)` decides the same again.

    Examples:
        >>> decision = dpipe.open("store").decide({"Level": "High", "Crowd": "yes", "DistanceKm": 6.5})
        >>> decision.action
        {'Approach': 'RushTo', 'Handling': 'Disperse'}
        >>> decision.confidence["Approach"] > 0.9, decision.unfamiliar
        (True, False)
    """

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
    ranges: dict[str, tuple[float, float]] = field(default_factory=dict)
    novelty: float | None = None
    _load_reasons: Callable[[list[Precedent]], list[Reason]] = field(
        default=lambda _: [], repr=False, compare=False
    )
    # Equal decisions may come from different places in the log.
    state: str = field(default="", compare=False)

    @cached_property
    @delays_fork
    def precedents(self) -> list[Precedent]:
        """The experiences that voted, largest share first. They are read from the store when first asked for.

        All copies of a situation vote, but only the first 100 are listed. If the version always answers the
        most common action, these are the nearest experiences.
        """
        return self._load_precedents()

    @cached_property
    @delays_fork
    def alternatives(self) -> list[Alternative]:
        """The next five actions, best first. After an abstention, the first of them is the best action."""
        return self._load_alternatives()

    @cached_property
    @delays_fork
    def reasons(self) -> list[Reason]:
        """The features that brought the precedents near, and then those against each part's runner-up.

        Each list has up to five, strongest first. They are worked out when first asked for. An amount has no
        runner-up, nor has a decision by a policy.
        """
        return self._load_reasons(self.precedents)

    def to_dict(self) -> dict[str, Any]:
        """Return every attribute in JSON's types. `values` becomes a list of actions, each with its value.

        Examples:
            >>> decision = dpipe.open("store").decide({"Level": "High", "Crowd": "yes", "DistanceKm": 6.5})
            >>> decision.to_dict()["precedents"][0]["source"]
            'past.csv'
        """
        values = None
        if self.values is not None:
            values = [{"action": self._named(key), "value": value} for key, value in self.values.items()]
        record: dict[str, Any] = json_safe(
            {
                "action": self.action,
                "confidence": self.confidence,
                "version": self.version,
                "round": self.round,
                "unfamiliar": self.unfamiliar,
                "unused": self.unused,
                "abstained": self.abstained,
                "alternatives": [asdict(alternative) for alternative in self.alternatives],
                "precedents": [precedent.__getstate__() for precedent in self.precedents],
                "agent": self.agent,
                "values": values,
                "ranges": self.ranges,
                "novelty": self.novelty,
                "reasons": [vars(reason) for reason in self.reasons],
                "state": self.state,
            }
        )
        return record

    def _named(self, action: object) -> dict[str, object]:
        return dict(zip(self.action, action if isinstance(action, tuple) else [action], strict=True))

    def __getstate__(self) -> dict[str, object]:
        # Another process gets the lists themselves, not the open store behind them.
        loaded = {"precedents": self.precedents, "alternatives": self.alternatives, "reasons": self.reasons}
        return vars(self) | loaded | {f"_load_{name}": None for name in loaded}


def json_safe(value: Any) -> Any:
    """A copy with lists for tuples. JSON has no NaN and no infinity, so they become None and text."""
    if isinstance(value, dict):
        return {key: json_safe(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [json_safe(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    return value

"""A decision, as the caller gets it."""

import math
from dataclasses import asdict, dataclass, field, fields
from numbers import Integral
from typing import Any, Protocol

from dpipe.deferred import deferring, loader_of
from dpipe.errors import InputError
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


class DecisionEvidence(Protocol):
    """Works out what lies behind a decision, when that is first asked for."""

    def precedents(self, decision: "Decision", count: int | None = None) -> list[Precedent]:
        """All of them, or at least the first `count`."""

    def alternatives(self, decision: "Decision") -> list[Alternative]: ...

    def reasons(self, decision: "Decision") -> list[Reason]: ...


@deferring("precedents", "alternatives", "reasons")
@dataclass(frozen=True)
class Decision:
    """The action for one situation, with its confidence and the evidence for it.

    The precedents, the alternatives and the reasons are each worked out when first asked for.

    Attributes:
        action: The value of each part, or `None` for a part that is left undecided.
        confidence: For each part that is no amount, the calibrated probability that its value is right.
        version: The number of the version that decided.
        round: How it was decided. The wording is meant for people, and may change.
        unfamiliar: Whether the situation is far from every experience with a known action, or lacks most of
            its important features.
        unused: The features that were missing, were far out of range, or had an unseen category.
        abstained: The parts that fell short of `min_confidence`, or that no experience within `where` knows;
            or all of them if `accept` accepted no action.
        precedents: The experiences that voted, largest share first. All copies of a situation vote, but only
            the first 100 are listed. If the version always answers the most common action, these are the
            nearest experiences. If `accept` refused the best action, they are the nearest that took the
            chosen one.
        alternatives: The next five actions, best first. After an abstention, the first of them is the best
            action.
        reasons: The features that brought the precedents near, and then those against each part's runner-up.
            Each list has up to five, strongest first. An amount has no runner-up, nor has a decision by a
            policy.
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

    action: dict[str, object]
    confidence: dict[str, float]
    version: int
    round: str
    unfamiliar: bool
    unused: tuple[str, ...]
    abstained: tuple[str, ...]
    alternatives: list[Alternative] = field(repr=False, compare=False)
    precedents: list[Precedent] = field(repr=False, compare=False)
    agent: int | None = None
    values: dict[object, float] | None = None
    ranges: dict[str, tuple[float, float]] = field(default_factory=dict)
    novelty: float | None = None
    reasons: list[Reason] = field(default_factory=list, repr=False, compare=False)
    # Equal decisions may come from different places in the log.
    state: str = field(default="", compare=False)

    def to_dict(self) -> dict[str, Any]:
        """Return every attribute in JSON's types. `values` becomes a list of actions, each with its value.

        Examples:
            >>> decision = dpipe.open("store").decide({"Level": "High", "Crowd": "yes", "DistanceKm": 6.5})
            >>> decision.to_dict()["precedents"][0]["source"]
            'past.csv'
        """
        record = self.summary(0) | json_safe(
            {
                "alternatives": [asdict(alternative) for alternative in self.alternatives],
                "precedents": [precedent.__getstate__() for precedent in self.precedents],
                "reasons": [vars(reason) for reason in self.reasons],
            }
        )
        return {each.name: record[each.name] for each in fields(self)}

    @delays_fork
    def summary(self, precedents: int = 3) -> dict[str, Any]:
        """Return the part of `to_dict` that is quick to work out, which suits a service.

        It lacks the alternatives, the reasons, and each precedent's differences.

        Args:
            precedents: How many of the leading precedents to give.

        Examples:
            >>> decision = dpipe.open("store").decide({"Level": "High", "Crowd": "yes", "DistanceKm": 6.5})
            >>> [each["source"] for each in decision.summary(precedents=2)["precedents"]]
            ['past.csv', 'past.csv']
        """
        if not (isinstance(precedents, (int, Integral)) and precedents >= 0):
            raise InputError(f"precedents is {precedents!r}. Give a whole number, 0 or more.")
        values = None
        if self.values is not None:
            values = [{"action": self._named(key), "value": value} for key, value in self.values.items()]
        return {
            "action": _with_json_cells(self.action),
            "confidence": dict(self.confidence),
            "version": self.version,
            "round": self.round,
            "unfamiliar": self.unfamiliar,
            "unused": list(self.unused),
            "abstained": list(self.abstained),
            "precedents": list(map(summary_of, leading_precedents(self, precedents))),
            "agent": self.agent,
            "values": values and json_safe(values),
            "ranges": {name: json_safe(ends) for name, ends in self.ranges.items()},
            "novelty": self.novelty,
            "state": self.state,
        }

    def _named(self, action: object) -> dict[str, object]:
        return dict(zip(self.action, action if isinstance(action, tuple) else [action], strict=True))

    def __getstate__(self) -> dict[str, object]:
        # Another process gets the lists themselves, not the open store behind them.
        return {each.name: getattr(self, each.name) for each in fields(self)}


def leading_precedents(decision: Decision, count: int) -> list[Precedent]:
    """Return the first precedents, without working out the others."""
    if count and "precedents" not in vars(decision):
        evidence: DecisionEvidence = loader_of(decision)
        return evidence.precedents(decision, count)[:count]
    return decision.precedents[:count] if count else []


def summary_of(precedent: Precedent) -> dict[str, Any]:
    return {
        "values": _with_json_cells(precedent.values),
        "experience": precedent.experience,
        "source": precedent.source,
        "row": precedent.row,
        "share": precedent.share,
        "distance": precedent.distance,
    }


def _with_json_cells(cells: dict[str, object]) -> dict[str, object]:
    """As `json_safe`, where an empty cell is None already."""
    is_finite = {math.inf, -math.inf}.isdisjoint(cells.values())
    return dict(cells if is_finite else json_safe(cells))


def json_safe(value: Any) -> Any:
    """A copy with lists for tuples. JSON has no NaN and no infinity, so they become None and text."""
    if isinstance(value, dict):
        return {key: json_safe(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [json_safe(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    return value

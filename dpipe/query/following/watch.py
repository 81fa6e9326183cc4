"""A decision that is kept up to date as more of its situation becomes known."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dpipe.errors import InputError
from dpipe.forks import delays_fork
from dpipe.messages import suggestion
from dpipe.query.decision import Decision
from dpipe.query.following.expectancies import EXPECTING, Expectancy, expectancy_of, holds
from dpipe.query.following.neighbours import Neighbours, by_feature
from dpipe.query.following.worth import NEAREST, worth_of
from dpipe.query.info import feature_weights
from dpipe.query.serving.question import DecideOptions
from dpipe.query.serving.served import Served
from dpipe.space.features.feature import Feature
from dpipe.space.numbers import stands_in
from dpipe.space.values import MISSING, spell
from dpipe.version.empties import without_unused

# The features that matter are the heaviest, up to this share of the squared weights.
MATTERING = 0.95


@dataclass(frozen=True)
class Update:
    """What came of new facts about a situation.

    Attributes:
        broken: The expectancies that the new values do not meet, as they stood before.
        changed: Whether the action differs from the one before.
        decision: The decision that stands now.
        previous: The decision before.

    Examples:
        >>> watch = dpipe.open("store").follow({"Level": "High", "Crowd": "yes", "DistanceKm": 6.5})
        >>> update = watch.update({"Level": "Low", "DistanceKm": 0.2})
        >>> [each.feature for each in update.broken], update.changed
        (['DistanceKm', 'Level'], True)
    """

    broken: list[Expectancy]
    changed: bool
    decision: Decision
    previous: Decision


class Watch:
    """One situation, followed as it unfolds. `Base.follow` makes one.

    It keeps to the state in which it began, so only the situation can change its decision. Use it from one
    thread at a time.

    Examples:
        >>> watch = dpipe.open("store").follow({"Level": "High", "DistanceKm": 6.5})
        >>> watch.next_feature
        'Crowd'
        >>> watch.update({"Crowd": "yes"}).decision.action
        {'Approach': 'RushTo', 'Handling': 'Disperse'}
    """

    def __init__(self, served: Served, situation: Mapping[str, object], options: DecideOptions) -> None:
        self._served = served
        self._options = options
        self._asked: frozenset[str] = frozenset()
        blank = dict.fromkeys(feature.column for feature in served.encoder.schema.features)
        if len(situation):
            # This refuses a misspelled key, which would pass once the blanks are filled in.
            served.encode_one(situation)
        self._now = _Assessment(served, blank | self._named(situation), options, self._asked)

    @property
    def situation(self) -> dict[str, object]:
        """All that is known so far, with `None` for the other features."""
        return dict(self._now.situation)

    @property
    def decision(self) -> Decision:
        """The decision on what is known so far."""
        return self._now.decision

    @property
    @delays_fork
    def expectancies(self) -> dict[str, Expectancy]:
        """For each feature that matters or is unknown, what the precedents had. The heaviest comes first."""
        return self._now.expectancies_of(list(self._now.features))

    @property
    @delays_fork
    def worth(self) -> dict[str, float]:
        """For each unknown feature, how many bits it is likely to tell about the action, largest first."""
        return dict(self._now.worth)

    @property
    def next_feature(self) -> str | None:
        """The unknown feature that is most worth finding out, or `None` if none is left."""
        return next(iter(self.worth), None)

    @delays_fork
    def update(self, changes: Mapping[str, object]) -> Update:
        """Take in new or corrected values, and decide again. After an error, the watch is as it was.

        Args:
            changes: Values by their features' names. `None` says that a feature is empty or cannot be found
                out, so it is no longer asked for.

        Examples:
            >>> watch = dpipe.open("store").follow({"Level": "High", "Crowd": "yes", "DistanceKm": 6.5})
            >>> update = watch.update({"DistanceKm": 6.6})
            >>> update.broken, update.changed
            ([], False)
        """
        before = self._now
        named = self._named(changes)
        known = list(dict.fromkeys([*self._served.encoder.schema.columns, *before.situation]))
        if strangers := [name for name in named if name not in known]:
            raise InputError(
                f"{strangers[0]!r} is not a column of the store, nor a key of the situation. Name a feature. "
                f"{suggestion(strangers[0], known)}"
            )
        asked = self._asked.union(named)
        after = _Assessment(self._served, before.situation | named, self._options, asked)
        tested = before.expectancies_of(
            [name for name in after.features if after.has_new_value(name, before)]
        )
        broken = [
            each for name, each in tested.items() if not holds(each, after.features[name], after.cells[name])
        ]
        self._now = after
        self._asked = asked
        return Update(
            broken, after.decision.action != before.decision.action, after.decision, before.decision
        )

    def _named(self, situation: Mapping[str, object]) -> dict[str, object]:
        if not hasattr(situation, "keys") or hasattr(situation, "columns"):
            raise InputError(f"Give a dictionary of features, not a {type(situation).__name__}.")
        return self._served.encoder.schema.respelled(dict(situation))


class _Assessment:
    """What follows from the situation as it is known at one time."""

    def __init__(
        self, served: Served, situation: dict[str, object], options: DecideOptions, asked: frozenset[str]
    ) -> None:
        self._served = served
        self._asked = asked
        self.situation = situation
        self._question = served.question(situation, options)
        by_name = {feature.name: feature for feature in served.encoder.schema.features}
        self._weights = feature_weights(served.version)
        # What a date's weekday or hour would tell, the date tells.
        self.features = {name: by_name[name] for name in self._weights if not by_name[name].aspect}
        self._unknown = {feature.name for feature in by_name.values() if self._is_unknown(feature)}
        points, unused, _ = served.encode_one(situation)
        if unused is not None:
            # An empty cell may say something about the action, but one that was never asked for does not.
            telling = [name for name in served.empty_as_value if by_name[name].column in asked]
            self._question.query.points = without_unused(served.encoder, points, unused, telling)
        self.decision = served.decide(self._question)
        self.cells = {
            name: cells[0] for name, cells in by_feature(served.encoder, self._question.query.points).items()
        }

    def has_new_value(self, name: str, before: "_Assessment") -> bool:
        if name in self._unknown:
            return False
        return name in before._unknown or not np.array_equal(self.cells[name], before.cells[name])

    def expectancies_of(self, names: list[str]) -> dict[str, Expectancy]:
        """Return the expectancies of those named features that matter or are unknown."""
        squares = np.square(list(self._weights.values()))
        heavier = dict(zip(self._weights, squares.cumsum() - squares, strict=True))
        found = (
            expectancy_of(self.features[name], self._precedents, self._served.experiences)
            for name in names
            if name in self._unknown or heavier[name] < MATTERING * squares.sum()
        )
        return {expectancy.feature: expectancy for expectancy in found if expectancy}

    @cached_property
    def worth(self) -> dict[str, float]:
        schema = self._served.encoder.schema
        order = {name: place for place, name in enumerate(self._weights)}
        open_features = [
            f for f in schema.features if f.name in self._unknown and f.column not in self._asked
        ]
        open_features.sort(key=lambda feature: order[feature.name])
        columns = {feature.name: feature.column for feature in open_features}
        by_column: dict[str, float] = {}
        for name, bits in worth_of(self._question.query, open_features).items():
            by_column.setdefault(columns[name], bits)
        return by_column

    def _is_unknown(self, feature: Feature) -> bool:
        """An unseen word or a far number is unused too, but it is known, and may break an expectancy."""
        text = spell(self.situation[feature.column])
        return feature.name in self._question.unused and (
            text.lower() in MISSING or stands_in(text, feature.missing)
        )

    @cached_property
    def _precedents(self) -> Neighbours:
        """The nearest experiences that agree with the decision in the most parts, in the voters' distance."""
        served = self._served
        space = served.rounds[-1].space
        part_group = served.node_index.part_groups[space][0]
        (nodes,), _ = self._question.query.voters(space, part_group.index, NEAREST)
        nearest = Neighbours.at(served.node_index, part_group, nodes)
        agreeing = np.zeros(len(nearest.experiences), np.int64)
        for index, actions in nearest.actions.items():
            name = served.parts[index].name
            is_decided = [value == self.decision.action[name] for value in served.values[name]]
            agreeing += np.array(is_decided)[actions]
        return nearest[np.flatnonzero(agreeing == agreeing.max(initial=0))[:EXPECTING]]

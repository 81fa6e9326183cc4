"""One version, opened."""

import math
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from numbers import Real
from operator import getitem
from typing import cast

import numpy as np

from dpipe.compiled.loading import LOADER
from dpipe.errors import InputError
from dpipe.query.amounts import ranges_of, with_amounts
from dpipe.query.deadline import RoundCost
from dpipe.query.decided_rows import DecidedRows, decide_by_vote
from dpipe.query.decider import Decider
from dpipe.query.decision import Alternative, Decision
from dpipe.query.opened import OpenVersion
from dpipe.query.outcome import Outcome
from dpipe.query.policy import POLICY, policy_reader
from dpipe.query.precedents import Precedent, load_precedents
from dpipe.query.reasons import Reason, load_reasons
from dpipe.query.voting import Query
from dpipe.rounds.confidence import PRIOR_VOTE
from dpipe.rounds.round import Round
from dpipe.space.encoder import ReadCells
from dpipe.space.parts.kinds import kind_of_part, typed_values
from dpipe.space.points import Ints, Mask, Points
from dpipe.version.record import Version, read_version, why_no_action
from dpipe_storage.experiences.contents import Contents
from dpipe_storage.log import State, read_state
from dpipe_storage.records import too_new
from dpipe_storage.store import Store

ALTERNATIVES = 5
# A coarse clock may not move during a round.
SHORTEST_SECONDS = 1e-6

Accept = Callable[[dict[str, object]], object]


@dataclass(frozen=True)
class DecideOptions:
    """What a caller asks of a decision."""

    min_confidence: float = 0.0
    accept: Accept | None = None
    # Whether the situation's nearest experiences are known to be in another store, which makes it unfamiliar.
    outside: bool = False

    def __post_init__(self) -> None:
        if not (isinstance(self.min_confidence, (float, Real)) and 0 <= self.min_confidence <= 1):
            raise InputError(f"The least confidence is {self.min_confidence!r}. Give a number from 0 to 1.")
        if self.accept is not None and not callable(self.accept):
            raise InputError(f"accept is {self.accept!r}. Give a function that takes an action.")

    def abstentions(self, confidence: Mapping[str, float]) -> tuple[str, ...]:
        """The parts of an accepted action to leave empty."""
        if not self.min_confidence:
            return ()
        return tuple(name for name, chance in confidence.items() if chance < self.min_confidence)


def rounds_worth_running(version: Version) -> dict[Round, float]:
    """Best last, each with its measured seconds.

    Between the first and the last, a round is left out unless it is cheaper than every better one.
    """
    rounds = version.rounds
    costs = version.serving.costs if version.serving else ()
    return {
        round: cost
        for index, (round, cost) in enumerate(zip(rounds, costs, strict=True))
        if not index or version.settings.method == "paper" or cost < min(costs[index + 1 :], default=math.inf)
    }


@dataclass(slots=True)
class Question:
    """One encoded situation, and what its caller asks of the decision."""

    query: Query
    unused: tuple[str, ...]  # the features that could not be used
    options: DecideOptions
    situation: Mapping[str, object]  # as it was given


class Served(OpenVersion, Decider):
    """A version that decides by vote."""

    def __init__(
        self,
        store: Store,
        state: State,
        number: int,
        version: Version,
        contents: Contents,
        *,
        keep: bool,
        earlier: OpenVersion | None,
    ) -> None:
        OpenVersion.__init__(self, store, state, number, version, contents, keep=keep, earlier=earlier)
        Decider.__init__(
            self, self.node_index, version, version.evaluated, version.published, version.empty_as_value
        )
        self.parts = self.node_index.schema.parts
        self.values = {part.name: typed_values(part) for part in self.parts}
        self._amounts = [self.parts[index] for index in self.node_index.values.amounts]
        self._offsets = self.node_index.values.offsets.tolist()
        seconds = rounds_worth_running(version)
        self.timed_rounds = list(seconds)
        self._costs = [RoundCost(cost / seconds[self.rounds[0]]) for cost in seconds.values()]

    def question(
        self, situation: Mapping[str, object], options: DecideOptions, cells: ReadCells | None = None
    ) -> Question:
        points, mask, unused = self.encode_one(situation, cells)
        query = self.new_query(points, mask, outside=options.outside)
        # A copy, since the caller may change the situation before asking for the reasons.
        return Question(query, unused, options, dict(situation))

    def decide_situation(self, situation: Mapping[str, object], options: DecideOptions) -> Decision:
        """As `decide`. If the kernel can sum the decision up, the rest is worked out when it is asked for."""
        cells = self.encoder.read_one(situation)
        is_plain = LOADER.kernels and options.accept is None and not (options.outside or self.by_value)
        compiled = self._compiled(self.rounds[-1], 1) if is_plain else None
        if compiled is None or (summary := compiled.run_cells(cells)) is None:
            return self.decide(self.question(situation, options, cells))
        codes, chances, novelty, is_unfamiliar = summary
        action = dict(zip(self.values, map(getitem, self.values.values(), codes), strict=True))
        confidence = dict(zip(self.values, chances, strict=True))
        abstained = options.abstentions(confidence)
        whole = _WholeDecision(self, dict(situation), options, cells)
        return Decision(
            action=action | dict.fromkeys(abstained) if abstained else action,
            confidence=confidence,
            version=self.number,
            round=str(self.rounds[-1]),
            unfamiliar=is_unfamiliar,
            unused=(),
            abstained=abstained,
            _load_precedents=whole.precedents,
            _load_alternatives=whole.alternatives,
            novelty=None if math.isnan(novelty) else novelty,
            _load_reasons=whole.reasons,
            state=self.state_name,
        )

    def decide(self, question: Question) -> Decision:
        return self._decision(question, self.run(self.rounds[-1], question.query))

    def decide_in_time(self, question: Question, started: float, deadline: float) -> Decision:
        """The first round, and then the best that fits: the ones before that would only be replaced."""
        best = self.run(self.rounds[0], question.query)
        begun = time.perf_counter()
        first_cost = max(begun - started, SHORTEST_SECONDS)
        left = (started + deadline - begun) / first_cost
        for index in reversed(range(1, len(self._costs))):
            if self._costs[index].admits(left):
                best = self.run(self.timed_rounds[index], question.query)
                self._costs[index].record((time.perf_counter() - begun) / first_cost, left)
                break
        return self._decision(question, best)

    def refine(self, question: Question) -> Iterator[Decision]:
        for round in self.timed_rounds:
            yield self._decision(question, self.run(round, question.query))

    def decide_rows(self, points: Points, unused: Mask, options: DecideOptions) -> DecidedRows:
        return decide_by_vote(self, self.new_query(points, unused, outside=options.outside))

    def _decision(self, question: Question, outcome: Outcome) -> Decision:
        decide_options = question.options
        rank = 0 if decide_options.accept is None else self._first_accepted(outcome, decide_options.accept)
        final = self._deciding(outcome, self._ranked(outcome)[rank]) if rank else outcome
        chosen = self._as_alternative(final)
        abstained = tuple(chosen.action) if rank is None else decide_options.abstentions(chosen.confidence)
        ranges = {
            part.name: tuple(kind_of_part(part).typed(part, final.ranges[0, place]))
            for place, part in enumerate(self._amounts)
        }
        novelty = outcome.novelty.item()
        return Decision(
            action=chosen.action | dict.fromkeys(abstained),
            confidence=chosen.confidence,
            version=self.number,
            round=str(outcome.deciding(0, 0)),
            unfamiliar=outcome.unfamiliar.item(),
            unused=question.unused,
            abstained=abstained,
            _load_precedents=partial(load_precedents, self.experiences, outcome),
            # What was abstained on is the first thing to offer.
            _load_alternatives=partial(self._alternatives, outcome, (rank or 0) + (not abstained)),
            ranges=cast(dict[str, tuple[float, float]], ranges),
            novelty=None if math.isnan(novelty) else novelty,
            _load_reasons=partial(load_reasons, self, question.situation, question.query, final),
            state=self.state_name,
        )

    def _first_accepted(self, outcome: Outcome, accept: Accept) -> int | None:
        for rank, codes in enumerate(self._ranked(outcome)):
            if accept(self._candidate(outcome, codes).action):
                return rank
        return None

    def _alternatives(self, outcome: Outcome, start: int) -> list[Alternative]:
        return [
            self._candidate(outcome, codes) for codes in self._ranked(outcome)[start : start + ALTERNATIVES]
        ]

    def _ranked(self, outcome: Outcome) -> Ints:
        # With the prior's say in the confidence, so that both put the other values in the same order.
        shares = outcome.round_votes.votes.totals[0] + PRIOR_VOTE * self.node_index.prior.totals[0]
        ranked = self.rule.ranked(shares, outcome.codes[0])
        values = self.node_index.values
        if not values.amounts:
            return ranked
        # Only precedents can say which amount goes with a category.
        votes = outcome.round_votes.votes.totals[0, ranked + values.offsets]
        has_votes = np.asarray((votes[:, values.is_category] > 0).all(axis=1))
        has_votes[0] = True
        return np.asarray(ranked[has_votes])

    def _candidate(self, outcome: Outcome, codes: Ints) -> Alternative:
        return self._as_alternative(self._deciding(outcome, codes))

    def _deciding(self, outcome: Outcome, codes: Ints) -> Outcome:
        """One situation's outcome with other values, and with the amounts that go with those."""
        estimates = with_amounts(outcome.query, outcome.round, outcome.round_votes, codes[None])
        ranges = ranges_of(outcome.query, estimates, self._calibrations[outcome.round], outcome.unfamiliar)
        return replace(outcome, codes=codes[None], actions=estimates.actions, ranges=ranges)

    def _as_alternative(self, outcome: Outcome) -> Alternative:
        action = {}
        confidence = {}
        for index, (part, code) in enumerate(zip(self.parts, outcome.codes.tolist()[0], strict=True)):
            if index in self.node_index.values.amounts:
                (action[part.name],) = kind_of_part(part).typed(part, outcome.actions[:, index])
            else:
                action[part.name] = self.values[part.name][code]
                confidence[part.name] = outcome.probabilities.item(0, self._offsets[index] + code)
        return Alternative(action, confidence)


@dataclass(slots=True)
class _WholeDecision:
    """Decides a situation again, this time with all that lies behind the decision."""

    served: Served
    situation: Mapping[str, object]
    options: DecideOptions
    cells: ReadCells
    _decision: Decision | None = None

    def precedents(self) -> list[Precedent]:
        return self._decided().precedents

    def alternatives(self) -> list[Alternative]:
        return self._decided().alternatives

    def reasons(self, _: list[Precedent]) -> list[Reason]:
        return self._decided().reasons

    def _decided(self) -> Decision:
        if self._decision is None:
            self._decision = self.served.decide(
                self.served.question(self.situation, self.options, self.cells)
            )
        return self._decision


def open_version(
    store: Store,
    number: int | None,
    *,
    keep: bool = True,
    state: State | None = None,
    earlier: OpenVersion | None = None,
) -> OpenVersion:
    """The served version has an overlay, and one asked for by number is as it was fitted.

    Late experiences that an `earlier` one has read are not read again.
    """
    state = state or read_state(store)
    found, version = read_version(store, state, number)
    for needed in state.versions[found - 1].published.attachments.keys() - {POLICY}:
        raise too_new(f"Version {found} of {store.root}", f"a {needed!r}, which this dpipe does not know")
    contents = state.contents if number is None else state.fitted(found)
    kind: type[OpenVersion] = Served if version.evaluation else OpenVersion
    if state.attachment(found, POLICY):
        kind = policy_reader().ServedPolicy
    return kind(store, state, found, version, contents, keep=keep, earlier=earlier)


def deciding(opened: OpenVersion) -> Served:
    if not isinstance(opened, Served):
        raise InputError(why_no_action(opened.version.schema.awaited))
    return opened


def open_served(store: Store, number: int | None, *, keep: bool = True, state: State | None = None) -> Served:
    """As `open_version`, for a use that needs actions."""
    return deciding(open_version(store, number, keep=keep, state=state))

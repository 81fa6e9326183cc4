"""One version, opened."""

import math
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import repeat
from numbers import Real
from operator import getitem

import numpy as np

from dpipe.compiled.loading import LOADER
from dpipe.deferred import deferred
from dpipe.errors import InputError
from dpipe.query.compiled.round import CompiledRound
from dpipe.query.deadline import RoundCost
from dpipe.query.decided_rows import DecidedRows, decide_by_vote
from dpipe.query.decider import Decider
from dpipe.query.decision import Alternative, Decision
from dpipe.query.limits.accepting import Accept, accept_functions
from dpipe.query.limits.candidates import NONE_ACCEPTED, first_accepted, ranked, with_codes
from dpipe.query.limits.conditions import Conditions, Where, conditions_of, where_conditions
from dpipe.query.limits.excluding import LimitedOverlay
from dpipe.query.limits.held_out import measure, plain_round
from dpipe.query.limits.supporters import poll_supporters
from dpipe.query.opened import OpenVersion
from dpipe.query.outcome import Outcome
from dpipe.query.policy import POLICY, policy_reader
from dpipe.query.precedents import Precedent, PrecedentLoader, supporters_of, voters_of
from dpipe.query.reasons import Reason, load_reasons
from dpipe.query.voting import Query
from dpipe.rounds.round import Round
from dpipe.space.encoder import ReadCells
from dpipe.space.parts.kinds import kind_of_part
from dpipe.space.points import Floats, Mask, Points
from dpipe.version.record import Version, read_version, why_no_action
from dpipe_storage.experiences.contents import Contents
from dpipe_storage.log import State, read_state
from dpipe_storage.records import too_new
from dpipe_storage.store import Store

ALTERNATIVES = 5
# A coarse clock may not move during a round.
SHORTEST_SECONDS = 1e-6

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
        self._amounts = [self.parts[index] for index in self.node_index.values.amounts]
        self._offsets = self.node_index.values.offsets.tolist()
        seconds = rounds_worth_running(version)
        self.timed_rounds = list(seconds)
        self._costs = [RoundCost(cost / seconds[self.rounds[0]]) for cost in seconds.values()]

    def _limit_to(self, overlay: LimitedOverlay) -> None:
        super()._limit_to(overlay)
        round = plain_round(self.version)
        self.rounds = (round,)
        self.timed_rounds = [round]
        self.rule = replace(self.rule, prior=self.node_index.prior)
        self.unknown_parts = np.flatnonzero(overlay.unknown_parts).tolist()
        self._costs = self._costs[:1]
        self._compiled_rounds = {}
        self._has_silent_components = False
        calibration, familiarity = measure(self, overlay, round)
        self._calibrations = {round: calibration}
        self._familiarity = {round.space: familiarity}

    def under(self, options: DecideOptions) -> "Served":
        """What decides with these options. It is this one itself, unless they have a `where`."""
        if options.conditions and self.by_value:
            raise InputError(
                f"Version {self.number} decides by values that were learned from all its experiences, so "
                "where cannot limit them. Fit a store on those rows alone."
            )
        return self.limited_to(options.conditions)

    def accept_functions(self, options: DecideOptions, situations: RowCells) -> list[Accept] | None:
        if callable(options.accept):
            return list(repeat(options.accept, len(situations)))
        return accept_functions(self.parts, options.accepted, situations) if options.accepted else None

    def question(
        self, situation: Mapping[str, object], options: DecideOptions, cells: ReadCells | None = None
    ) -> Question:
        """Of the one that decides `under` these options."""
        assert options.conditions == self.conditions
        points, mask, unused = self.encode_one(situation, cells)
        query = self.new_query(points, mask, outside=options.outside)
        # A copy, since the caller may change the situation before asking for the reasons.
        return Question(query, unused, options, dict(situation))

    def decide_situation(self, situation: Mapping[str, object], options: DecideOptions) -> Decision:
        """As `decide`. If the kernel can sum the decision up, the rest is worked out when it is asked for."""
        if options.conditions != self.conditions:
            return self.under(options).decide_situation(situation, options)
        cells = self.encoder.read_one(situation)
        round = self.rounds[-1]
        is_plain = LOADER.kernels and options.accept is None and not (options.outside or self.by_value)
        compiled = self.compiled(round, 1) if is_plain else None
        if compiled is None or (summary := compiled.run_cells(cells)) is None:
            return self.decide(self.question(situation, options, cells))
        codes, chances, novelty, is_unfamiliar, voters = summary
        values = self.values
        action = dict(zip(values, map(getitem, values.values(), codes)))  # noqa: B905
        confidence = dict(zip(values, chances))  # noqa: B905
        abstained = options.abstentions(confidence)
        return deferred(
            Decision,
            action=action | dict.fromkeys(abstained) if abstained else action,
            confidence=confidence,
            version=self.number,
            round=str(round),
            unfamiliar=is_unfamiliar,
            unused=(),
            abstained=abstained,
            ranges={},
            novelty=None if math.isnan(novelty) else novelty,
            state=self.state_name,
            _loader=_SummedEvidence(self, compiled, voters, dict(situation), options, cells),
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

    def decide_rows(
        self, points: Points, unused: Mask, options: DecideOptions, cells: RowCells | None = None
    ) -> DecidedRows:
        served = self.under(options)
        query = served.new_query(points, unused, outside=options.outside)
        return decide_by_vote(served, query, self.accept_functions(options, cells or [{}] * len(points)))

    def _decision(self, question: Question, outcome: Outcome) -> Decision:
        final = outcome
        rank = 0
        if accepts := self.accept_functions(question.options, [question.situation]):
            final, ranks = first_accepted(self, outcome, accepts)
            rank = ranks.item()
        chosen = self.as_alternative(final)
        abstained = question.options.abstentions(chosen.confidence)
        if rank == NONE_ACCEPTED or self.unknown_parts:
            empty = {*abstained, *(self.parts[index].name for index in self.unknown_parts)}
            abstained = tuple(name for name in chosen.action if rank == NONE_ACCEPTED or name in empty)
        ranges = {
            part.name: tuple(kind_of_part(part).typed(part, final.ranges[0, place]))
            for place, part in enumerate(self._amounts)
            if chosen.action[part.name] is not None
        }
        novelty = outcome.novelty.item()
        return deferred(
            Decision,
            action=chosen.action | dict.fromkeys(abstained),
            confidence=chosen.confidence,
            version=self.number,
            round=str(outcome.deciding(0, 0)),
            unfamiliar=outcome.unfamiliar.item(),
            unused=question.unused,
            abstained=abstained,
            ranges=ranges,
            novelty=None if math.isnan(novelty) else novelty,
            state=self.state_name,
            _loader=_VoteEvidence(self, question, outcome, final, max(rank, 0)),
        )

    def as_alternative(self, outcome: Outcome) -> Alternative:
        amounts = self.node_index.values.amounts
        confidence = {
            part.name: outcome.probabilities.item(0, self._offsets[index] + code)
            for index, (part, code) in enumerate(zip(self.parts, outcome.codes.tolist()[0], strict=True))
            if index not in amounts
        }
        return Alternative(self.action(outcome.actions[0]), confidence)


@dataclass(slots=True)
class _VoteEvidence:
    served: Served
    question: Question
    outcome: Outcome
    final: Outcome  # with the action that was accepted, which has this rank
    rank: int

    def precedents(self, _: Decision, count: int | None = None) -> list[Precedent]:
        served = self.served
        outcome = self.outcome
        query = outcome.query
        if self.rank:
            polled = poll_supporters(served, query, self.final.codes[0], outcome.codes[0])
            return supporters_of(served.experiences, query, *polled)
        # Only the kernel's outcomes know their leading voters.
        compiled = None if outcome.leading_voters is None else served.compiled(outcome.round, 1)
        if compiled is None or (listed := compiled.list_voters(compiled.voters_of(outcome), count)) is None:
            return voters_of(served.experiences, outcome)
        numbers, shares, distances = listed
        listing = PrecedentLoader(served.experiences, served.node_index, lambda: query.points, numbers)
        return listing.precedents(shares, distances)

    def alternatives(self, decision: Decision) -> list[Alternative]:
        served = self.served
        if len(served.unknown_parts) == len(served.parts):
            return []
        # What was abstained on is the first thing to offer.
        start = self.rank + (len(decision.abstained) == len(served.unknown_parts))
        return [
            served.as_alternative(with_codes(served, self.outcome, codes[None]))
            for codes in ranked(served, self.outcome, 0)[start : start + ALTERNATIVES]
        ]

    def reasons(self, decision: Decision) -> list[Reason]:
        question = self.question
        return load_reasons(self.served, question.situation, question.query, self.final, decision.precedents)


@dataclass(slots=True)
class _SummedEvidence:
    """The kernel has left enough to list the precedents. For the rest, the situation is decided again."""

    served: Served
    compiled: CompiledRound
    voters: Floats
    situation: Mapping[str, object]
    options: DecideOptions
    cells: ReadCells
    _whole: _VoteEvidence | None = None

    def precedents(self, decision: Decision, count: int | None = None) -> list[Precedent]:
        if (listed := self.compiled.list_voters(self.voters, count)) is None:
            return self._again().precedents(decision)
        numbers, shares, distances = listed
        listing = PrecedentLoader(self.served.experiences, self.served.node_index, self._point, numbers)
        return listing.precedents(shares, distances)

    def alternatives(self, decision: Decision) -> list[Alternative]:
        return self._again().alternatives(decision)

    def reasons(self, decision: Decision) -> list[Reason]:
        return self._again().reasons(decision)

    def _point(self) -> Points:
        return self.served.encoder.encode_cells(self.cells)[0]

    def _again(self) -> _VoteEvidence:
        if self._whole is None:
            served = self.served
            question = served.question(self.situation, self.options, self.cells)
            outcome = served.run(served.rounds[-1], question.query)
            self._whole = _VoteEvidence(served, question, outcome, outcome, 0)
        return self._whole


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

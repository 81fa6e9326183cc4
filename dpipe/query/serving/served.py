"""An opened version that has an action, and decides by vote."""

import math
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import compress, repeat
from operator import getitem

import numpy as np

from dpipe.compiled.loading import LOADER
from dpipe.deferred import deferred
from dpipe.errors import InputError
from dpipe.query.compiled.round import CompiledRound, Summary
from dpipe.query.decided_rows import DecidedRows, decide_by_vote
from dpipe.query.decider import Decider
from dpipe.query.decision import Alternative, Decision
from dpipe.query.limits.accepting import Accept, accept_functions
from dpipe.query.limits.candidates import NONE_ACCEPTED, first_accepted
from dpipe.query.limits.excluding import LimitedOverlay
from dpipe.query.limits.held_out import measure, plain_round
from dpipe.query.outcome import Outcome
from dpipe.query.serving.deadline import RoundCost, rounds_worth_running
from dpipe.query.serving.evidence import SummedEvidence, VoteEvidence
from dpipe.query.serving.opened import OpenVersion
from dpipe.query.serving.question import PLAINLY, DecideOptions, Question, RowCells
from dpipe.space.encoder import REACH, ReadCells
from dpipe.space.parts.kinds import kind_of_part
from dpipe.space.points import Mask, Points
from dpipe.version.record import Version
from dpipe_storage.experiences.contents import Contents
from dpipe_storage.state import State
from dpipe_storage.store import Store

# A coarse clock may not move during a round.
SHORTEST_SECONDS = 1e-6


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
        """Encode a situation. Call this on what `under` returns for these options."""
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
        compiled = self._summing() if options.accept is None and not options.outside else None
        if compiled is None or (summary := compiled.run_cells(cells)) is None:
            return self.decide(self.question(situation, options, cells))
        return self._summed(compiled, summary, situation, options, cells)

    def decide_together(self, situations: Sequence[Mapping[str, object]]) -> dict[int, Decision]:
        """The decisions that the kernel can sum up, by place. `decide_situation` must make the others."""
        if self.encoder.embedded or (compiled := self._summing()) is None:
            return {}
        read = {}
        for place, situation in enumerate(situations):
            with suppress(InputError):
                read[place] = self.encoder.read_one(situation)
        if not read:
            return {}
        numbers, unusable = self.encoder.scale(np.array([cells.raw for cells in read.values()], np.float64))
        codes = np.array([cells.codes for cells in read.values()], np.int32)
        is_whole = np.asarray(~np.hstack([unusable, np.abs(numbers) >= REACH, codes < 0]).any(axis=1))
        if not (places := list(compress(read, is_whole.tolist()))):
            return {}
        summaries = compiled.run_together(self.new_query(Points(numbers[is_whole], codes[is_whole])))
        return {
            place: self._summed(compiled, summary, situations[place], PLAINLY, read[place])
            for place, summary in zip(places, summaries, strict=True)
            if summary is not None
        }

    def _summing(self) -> CompiledRound | None:
        return self.compiled(self.rounds[-1], 1) if LOADER.kernels and not self.by_value else None

    def _summed(
        self,
        compiled: CompiledRound,
        summary: Summary,
        situation: Mapping[str, object],
        options: DecideOptions,
        cells: ReadCells,
    ) -> Decision:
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
            round=str(self.rounds[-1]),
            unfamiliar=is_unfamiliar,
            unused=(),
            abstained=abstained,
            ranges={},
            novelty=None if math.isnan(novelty) else novelty,
            state=self.state_name,
            _loader=SummedEvidence(self, compiled, voters, dict(situation), options, cells),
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
            _loader=VoteEvidence(self, question, outcome, final, max(rank, 0)),
        )

    def as_alternative(self, outcome: Outcome) -> Alternative:
        amounts = self.node_index.values.amounts
        confidence = {
            part.name: outcome.probabilities.item(0, self._offsets[index] + code)
            for index, (part, code) in enumerate(zip(self.parts, outcome.codes.tolist()[0], strict=True))
            if index not in amounts
        }
        return Alternative(self.action(outcome.actions[0]), confidence)

"""Deciding by value, for a version that has a policy."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from dpipe.deferred import deferred
from dpipe.extensions.values.function import BY_VALUE, ActionValues, Summary, ValueFunction, ValueReader
from dpipe.query.decided_rows import DecidedRows
from dpipe.query.decision import Alternative, Decision
from dpipe.query.limits.accepting import Accept
from dpipe.query.limits.candidates import NONE_ACCEPTED
from dpipe.query.precedents import Precedent, precedents_of
from dpipe.query.reasons import Reason, load_reasons
from dpipe.query.serving.evidence import ALTERNATIVES
from dpipe.query.serving.opened import OpenVersion
from dpipe.query.serving.policy import POLICY
from dpipe.query.serving.question import DecideOptions, Question, RowCells
from dpipe.query.serving.served import Served
from dpipe.rounds.poll import LEADING_VOTERS
from dpipe.rounds.votes import UNDECIDED
from dpipe.space.points import Ints, Mask, Points
from dpipe.version.record import Version
from dpipe_storage.attachments import attached
from dpipe_storage.experiences.contents import Contents
from dpipe_storage.experiences.retired import read_retired
from dpipe_storage.state import State
from dpipe_storage.store import Store

LISTED_PRECEDENTS = 100


def read_summary(store: Store, state: State, number: int) -> Summary:
    return _read_function(store, state, number).summary


class ServedPolicy(Served):
    by_value = True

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
        super().__init__(store, state, number, version, contents, keep=keep, earlier=earlier)
        function = _read_function(store, state, self.number)
        retired = read_retired(store, self.contents.retirements)
        self._reader = ValueReader(store, self.version, function, retired, keep=keep)
        self._actions = [
            tuple(values[code] for values, code in zip(self.values.values(), codes, strict=True))
            for codes in function.actions
        ]

    def decide(self, question: Question) -> Decision:
        [found] = self._reader.values_at(question.query.points, question.query.vague)
        ranked = found.ranked[0].tolist()
        candidates = [
            Alternative(
                dict(zip(self.values, self._actions[index], strict=True)),
                dict.fromkeys(self.values, float(found.confidence[0, index])),
            )
            for index in ranked
        ]
        accepts = self.accept_functions(question.options, [question.situation])
        rank = self._first_accepted(found.ranked[0], accepts[0] if accepts else None)
        is_refused = rank == NONE_ACCEPTED
        rank = max(rank, 0)
        chosen = candidates[rank]
        abstained = tuple(chosen.action) if is_refused else question.options.abstentions(chosen.confidence)
        keys = self._actions if len(self.values) > 1 else [value for (value,) in self._actions]
        return deferred(
            Decision,
            action=chosen.action | dict.fromkeys(abstained),
            confidence=chosen.confidence,
            version=self.number,
            round=BY_VALUE,
            unfamiliar=bool(found.unfamiliar[0]),
            unused=question.unused,
            abstained=abstained,
            alternatives=candidates[rank + (not abstained) :][:ALTERNATIVES],
            values={keys[index]: float(found.values[0, index]) for index in ranked},
            ranges={},
            state=self.state_name,
            _loader=_ValueEvidence(self, self._reader, question, found, ranked[rank]),
        )

    def decide_in_time(self, question: Question, started: float, deadline: float) -> Decision:
        return self.decide(question)

    def refine(self, question: Question) -> Iterator[Decision]:
        yield self.decide(question)

    def decide_rows(
        self, points: Points, unused: Mask, options: DecideOptions, cells: RowCells | None = None
    ) -> DecidedRows:
        tiles = []
        query = self.under(options).new_query(points, unused)
        accepts = iter(self.accept_functions(options, cells or [{}] * len(points)) or ())
        for each in self._reader.values_at(query.points, query.vague):
            ranks = np.array([self._first_accepted(row, next(accepts, None)) for row in each.ranked], int)
            best = each.ranked[np.arange(len(ranks)), ranks.clip(min=0)]
            second = np.where(ranks > 0, each.ranked[:, 0], each.ranked[:, 1])
            examples, _ = self._reader.examples(each.step, best, LEADING_VOTERS)
            confidence = each.confidence[np.arange(len(best)), best]
            tiles.append((best, second, confidence, each.unfamiliar, examples, each.values, ranks))
        best, second, confidence, unfamiliar, examples, values, ranks = map(
            np.concatenate, zip(*tiles, strict=True)
        )
        names = [f"value({'; '.join(map(str, action))})" for action in self._actions]
        return DecidedRows(
            np.where(ranks[:, None] == NONE_ACCEPTED, UNDECIDED, self._reader.actions[best]),
            self._reader.actions[second],
            confidence[:, None].repeat(len(self.values), axis=1),
            unfamiliar,
            np.full(len(best), BY_VALUE, object),
            examples,
            tuple(zip(names, values.T, strict=True)),
        )

    def _first_accepted(self, ranked: Ints, accept: Accept | None) -> int:
        if accept is None:
            return 0
        actions = (dict(zip(self.values, self._actions[index], strict=True)) for index in ranked.tolist())
        return next((rank for rank, action in enumerate(actions) if accept(action)), NONE_ACCEPTED)


@dataclass(frozen=True)
class _ValueEvidence:
    served: Served
    reader: ValueReader
    question: Question
    found: ActionValues
    action: int

    def precedents(self, _: Decision, count: int | None = None) -> list[Precedent]:
        [experiences], [shares] = self.reader.examples(
            self.found.step, np.array([self.action]), LISTED_PRECEDENTS
        )
        listed = experiences >= 0
        by_experience = dict(zip(experiences[listed].tolist(), shares[listed].tolist(), strict=True))
        served = self.served
        return precedents_of(served.experiences, served.node_index, self.question.query.points, by_experience)

    def reasons(self, decision: Decision) -> list[Reason]:
        question = self.question
        return load_reasons(self.served, question.situation, question.query, None, decision.precedents)


def _read_function(store: Store, state: State, number: int) -> ValueFunction:
    function = attached(store, state, number, POLICY, ValueFunction)
    assert function is not None
    return function

"""Deciding by value, for a version that has a policy."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from dpipe.extensions.values.function import BY_VALUE, ActionValues, Summary, ValueFunction, ValueReader
from dpipe.query.decided_rows import DecidedRows
from dpipe.query.decision import Alternative, Decision
from dpipe.query.opened import OpenVersion
from dpipe.query.policy import POLICY
from dpipe.query.precedents import Precedent, precedents_of
from dpipe.query.reasons import load_reasons
from dpipe.query.served import ALTERNATIVES, DecideOptions, Question, Served
from dpipe.rounds.poll import LEADING_VOTERS
from dpipe.space.points import Mask, Points
from dpipe.version.record import Version
from dpipe_storage.attachments import attached
from dpipe_storage.experiences.contents import Contents
from dpipe_storage.experiences.retired import read_retired
from dpipe_storage.log import State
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
        accept = question.options.accept or (lambda _: True)
        rank = next((rank for rank, each in enumerate(candidates) if accept(dict(each.action))), None)
        chosen = candidates[rank or 0]
        abstained = tuple(chosen.action) if rank is None else question.options.abstentions(chosen.confidence)
        keys = self._actions if len(self.values) > 1 else [value for (value,) in self._actions]
        return Decision(
            action=chosen.action | dict.fromkeys(abstained),
            confidence=chosen.confidence,
            version=self.number,
            round=BY_VALUE,
            unfamiliar=bool(found.unfamiliar[0]),
            unused=question.unused,
            abstained=abstained,
            _load_precedents=partial(self._precedents, question.query.points, found, ranked[rank or 0]),
            _load_alternatives=partial(list, candidates[(rank or 0) + (not abstained) :][:ALTERNATIVES]),
            values={keys[index]: float(found.values[0, index]) for index in ranked},
            _load_reasons=partial(load_reasons, self, question.situation, question.query, None),
            state=self.state_name,
        )

    def decide_in_time(self, question: Question, started: float, deadline: float) -> Decision:
        return self.decide(question)

    def refine(self, question: Question) -> Iterator[Decision]:
        yield self.decide(question)

    def decide_rows(self, points: Points, unused: Mask, options: DecideOptions) -> DecidedRows:
        tiles = []
        query = self.new_query(points, unused)
        for each in self._reader.values_at(query.points, query.vague):
            best, second = each.ranked[:, :2].T
            examples, _ = self._reader.examples(each.step, best, LEADING_VOTERS)
            confidence = each.confidence[np.arange(len(best)), best]
            tiles.append((best, second, confidence, each.unfamiliar, examples, each.values))
        best, second, confidence, unfamiliar, examples, values = map(np.concatenate, zip(*tiles, strict=True))
        names = [f"value({'; '.join(map(str, action))})" for action in self._actions]
        return DecidedRows(
            self._reader.actions[best],
            self._reader.actions[second],
            confidence[:, None].repeat(len(self.values), axis=1),
            unfamiliar,
            np.full(len(best), BY_VALUE, object),
            examples,
            tuple(zip(names, values.T, strict=True)),
        )

    def _precedents(self, point: Points, found: ActionValues, action: int) -> list[Precedent]:
        [experiences], [shares] = self._reader.examples(found.step, np.array([action]), LISTED_PRECEDENTS)
        listed = experiences >= 0
        by_experience = dict(zip(experiences[listed].tolist(), shares[listed].tolist(), strict=True))
        return precedents_of(self.experiences, self.node_index, point, by_experience) if by_experience else []


def _read_function(store: Store, state: State, number: int) -> ValueFunction:
    function = attached(store, state, number, POLICY, ValueFunction)
    assert function is not None
    return function

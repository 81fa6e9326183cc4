"""The precedents, alternatives and reasons of a vote, which are worked out when first asked for."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from dpipe.query.compiled.round import CompiledRound
from dpipe.query.decision import Alternative, Decision
from dpipe.query.limits.candidates import ranked, with_codes
from dpipe.query.limits.supporters import poll_supporters
from dpipe.query.outcome import Outcome
from dpipe.query.precedents import Precedent, PrecedentLoader, supporters_of, voters_of
from dpipe.query.reasons import Reason, load_reasons
from dpipe.query.serving.question import DecideOptions, Question
from dpipe.space.encoder import ReadCells
from dpipe.space.points import Floats, Points

if TYPE_CHECKING:
    from dpipe.query.serving.served import Served

ALTERNATIVES = 5


@dataclass(slots=True)
class VoteEvidence:
    served: "Served"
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
class SummedEvidence:
    """The kernel has left enough to list the precedents. For the rest, the situation is decided again."""

    served: "Served"
    compiled: CompiledRound
    voters: Floats
    situation: Mapping[str, object]
    options: DecideOptions
    cells: ReadCells
    _whole: VoteEvidence | None = None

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

    def _again(self) -> VoteEvidence:
        if self._whole is None:
            served = self.served
            question = served.question(self.situation, self.options, self.cells)
            outcome = served.run(served.rounds[-1], question.query)
            self._whole = VoteEvidence(served, question, outcome, outcome, 0)
        return self._whole

"""Decisions as `Decision.summary` gives them, without reading and encoding a precedent's row each time."""

import msgspec

from dpipe.query.decision import Decision, leading_precedents, summary_of
from dpipe.query.precedents import Precedent, number_of
from dpipe.results import Json

MOST_KEPT_BYTES = 1 << 26
# What a kept precedent takes beside its values.
PRECEDENT_BYTES = 400


class Summaries:
    """A cache of encoded precedents, for the decisions of one state of a store."""

    def __init__(self) -> None:
        self._kept: dict[int, Json] = {}
        self._bytes = 0

    def of(self, decision: Decision, precedents: int) -> Json:
        summary = decision.summary(0)
        summary["precedents"] = [
            {
                **(self._kept.get(number_of(each)) or self._read(each)),
                "share": each.share,
                "distance": each.distance,
            }
            for each in leading_precedents(decision, precedents)
        ]
        return summary

    def _read(self, precedent: Precedent) -> Json:
        summary = summary_of(precedent)
        summary["values"] = msgspec.Raw(msgspec.json.encode(summary["values"]))
        if self._bytes < MOST_KEPT_BYTES:
            self._bytes += PRECEDENT_BYTES + len(summary["values"])
            self._kept[number_of(precedent)] = summary
        return summary

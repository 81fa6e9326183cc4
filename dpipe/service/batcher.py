"""Deciding the requests that arrive together in one call, which reads the guide's trees only once."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass

from dpipe.forks import delays_fork
from dpipe.query.decision import Decision
from dpipe.query.serving.opened import OpenVersion
from dpipe.query.serving.served import Served
from dpipe.service.bodies import Situation

# Fewer situations than this are decided sooner one by one.
SMALLEST_BATCH = 4


@dataclass(slots=True)
class _Waiting:
    situation: Situation
    decision: Decision | None = None


class Batcher:
    """A request waits for one turn of the event loop, and never for others that have yet to arrive."""

    def __init__(self, opened: OpenVersion) -> None:
        self._opened = opened
        self._batch: list[_Waiting] = []

    async def decide(self, situation: Situation) -> Decision | None:
        """Return None if the situation must be decided by itself, which is also how it meets any error."""
        batch = self._batch
        batch.append(own := _Waiting(situation))
        await asyncio.sleep(0)
        if batch is self._batch:
            self._batch = []
            if len(batch) >= SMALLEST_BATCH:
                self._decide_all(batch)
        return own.decision

    @delays_fork
    def _decide_all(self, batch: list[_Waiting]) -> None:
        if isinstance(self._opened, Served):
            with suppress(Exception):
                for place, decision in self._opened.decide_together(
                    [each.situation for each in batch]
                ).items():
                    batch[place].decision = decision

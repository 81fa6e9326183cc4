"""Which rounds are worth running, and whether one fits in the time that is left."""

import math
from statistics import median

from dpipe.rounds.round import Round
from dpipe.version.record import Version

# Enough that a call on cold files does not move the median.
REMEMBERED_COSTS = 9
# After so many calls that a busy spell has kept it out of, a round is tried again. Each failure doubles that.
FIRST_RETRY = 4
LATEST_RETRY = 32


class RoundCost:
    """A round's time, as a multiple of the first round's in the same call.

    A round is timed only when it runs. So one that a busy spell has made look slow is tried again now and
    then, if it would fit at its quickest.
    """

    def __init__(self, published: float) -> None:
        self._recent = (published,) * REMEMBERED_COSTS
        self._quickest = published
        self._skipped = 0
        self._retry_after = FIRST_RETRY

    def admits(self, left: float) -> bool:
        if median(self._recent) <= left:
            return True
        if self._quickest > left:
            return False
        self._skipped += 1
        return self._skipped > self._retry_after

    def record(self, cost: float, left: float) -> None:
        """What the round took, and how much was left when it began."""
        was_retry = self._skipped > self._retry_after
        self._skipped = 0
        if was_retry and cost <= left:
            self._recent = (cost,) * REMEMBERED_COSTS
            self._retry_after = FIRST_RETRY
            return
        if was_retry:
            self._retry_after = min(2 * self._retry_after, LATEST_RETRY)
        self._recent = (*self._recent[1:], cost)
        self._quickest = min(self._quickest, median(self._recent))


def rounds_worth_running(version: Version) -> dict[Round, float]:
    """Return the rounds with their measured seconds, the best last.

    Between the first and the last, a round is left out unless it is cheaper than every better one.
    """
    rounds = version.rounds
    costs = version.serving.costs if version.serving else ()
    return {
        round: cost
        for index, (round, cost) in enumerate(zip(rounds, costs, strict=True))
        if not index or version.settings.method == "paper" or cost < min(costs[index + 1 :], default=math.inf)
    }

"""Whether a re-fit is clearly worse than the version that it would replace."""

from dataclasses import dataclass
from typing import Literal

from dpipe.selection.intervals import Gain

LEAST_ROWS = 10
# A smaller loss is not worth leaving the new experiences unfitted for, however sure it is.
TOLERATED_LOSS = 0.01


@dataclass(frozen=True)
class Gate:
    """Both versions on the same rows: those that are newer than the served one, or older ones."""

    served: int
    rows: int
    served_score: float
    candidate_score: float
    gain: Gain
    asked: Literal["new", "older"] = "new"
    # The share of the served version's experiences that has been withdrawn, which may cost as much.
    withdrawn: float = 0.0

    @property
    def rejects(self) -> bool:
        if self.rows < LEAST_ROWS or self.gain.margin is None:
            return False
        loss = -self.gain.mean - self.withdrawn
        # A second test is a second chance of a false alarm, so it asks for more.
        if self.asked == "older":
            return loss > self.gain.margin + TOLERATED_LOSS
        return loss > max(self.gain.margin, TOLERATED_LOSS)

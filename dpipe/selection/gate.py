"""Whether a re-fit is clearly worse than the version that it would replace."""

from dataclasses import dataclass

from dpipe.selection.scores import Gain

LEAST_ROWS = 10
# A smaller loss is not worth leaving the new experiences unfitted for, however sure it is.
TOLERATED_LOSS = 0.01


@dataclass(frozen=True)
class Gate:
    """Both versions on the same rows, which are newer than the served one."""

    served: int
    rows: int
    served_score: float
    candidate_score: float
    gain: Gain

    @property
    def rejects(self) -> bool:
        loss = Gain(-self.gain.mean, self.gain.margin)
        return self.rows >= LEAST_ROWS and loss.is_clear and loss.mean > TOLERATED_LOSS

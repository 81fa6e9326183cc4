"""A round is one way to reach a decision."""

from dataclasses import dataclass
from typing import Literal

# The paper's grids: how many experiences vote, and how many binders carry a new situation into a map.
VOTE_SIZES = (3, 5, 10, 20, 30, 40)
BINDER_COUNTS = (1, 3, 4, 7, 10, 20)


@dataclass(frozen=True)
class Round:
    kind: Literal["majority", "euclidean", "diffusion"]
    k: int
    epsilon: float = 0.0
    level: int = 0
    binders: int = 0

    def __str__(self) -> str:
        if self.kind == "majority":
            return "most common action"
        if self.kind == "euclidean":
            return f"euclidean k={self.k}"
        return f"diffusion epsilon={self.epsilon:g} level={self.level} k={self.k} binders={self.binders}"

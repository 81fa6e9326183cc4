"""A round is one way to reach a decision."""

from dataclasses import dataclass, fields, replace
from typing import Literal

# The paper's grids: how many experiences vote, and how many binders carry a new situation into a map.
VOTE_SIZES = (3, 5, 10, 20, 30, 40)
BINDER_COUNTS = (1, 3, 4, 7, 10, 20)
GRADED_SIZES = (3, 5, 10, 20, 40, 80)
WAVELET_COUNTS = (256, 16, 64, 1024)

# A vote of the nearest is named for the distance in which they are found.
Space = Literal["euclidean", "weighted", "guided"]
Kind = Literal[
    Space, "majority", "diffusion", "nystrom", "walk", "poisson", "regression", "adapted", "wavelet", "match"
]
MAP_KINDS = ("diffusion", "nystrom")
# These spread the known actions over the graph beforehand, into a field with a row for each node.
FIELD_KINDS = ("walk", "poisson", "regression", "adapted", "wavelet")


@dataclass(frozen=True, kw_only=True)
class Round:
    kind: Kind
    epsilon: float = 0.0
    level: int = 0
    k: int = 0
    binders: int = 0
    bandwidth: float = 0.0  # of a field, as a multiple of the distance to the last neighbour
    steps: int = 0
    eigenvectors: int = 0
    functions: int = 0  # the coarsest of the wavelet basis
    graded: bool = False  # whether nearer voters count for more
    trust: float = 0.0  # the guide's say among the values that got votes

    @property
    def space(self) -> Space:
        """Where its search begins."""
        if self.kind in ("euclidean", "match"):
            return "euclidean"
        return "guided" if self.kind == "guided" else "weighted"

    @property
    def diffuses(self) -> bool:
        return self.kind in MAP_KINDS or self.kind in FIELD_KINDS

    @property
    def untrusting(self) -> "Round":
        return replace(self, trust=0.0) if self.trust else self

    def __str__(self) -> str:
        if self.kind == "majority":
            return "most common action"
        if self.kind == "match":
            return "matching experience"
        settings = [(field.name, getattr(self, field.name)) for field in fields(self)[1:]]
        return " ".join(
            [
                self.kind,
                *(name if value is True else f"{name}={value:g}" for name, value in settings if value),
            ]
        )


MAJORITY = Round(kind="majority")
# The experiences that match a situation, all of which vote. It overrules any round, and is never stored.
MATCH = Round(kind="match", k=1 << 30)
# With `auto`, this decides where a map or a field has nothing to say.
NEAREST = Round(kind="weighted", k=10, graded=True)

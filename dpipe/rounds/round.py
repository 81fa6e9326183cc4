"""A round is one way to reach a decision."""

from dataclasses import dataclass, fields, replace
from functools import cached_property

from dpipe.rounds.kinds import DEFAULT_SIZE, ROUND_KINDS, RoundKind, Space

# The paper's grid of how many binders carry a new situation into a map.
BINDER_COUNTS = (1, 3, 4, 7, 10, 20)


@dataclass(frozen=True, kw_only=True)
class Round:
    kind: str  # a key of ROUND_KINDS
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

    def __post_init__(self) -> None:
        # While a record is read, this error makes it one of a later release.
        if self.kind not in ROUND_KINDS:
            raise ValueError(f"{self.kind!r} is no kind of round")

    @property
    def definition(self) -> RoundKind:
        return ROUND_KINDS[self.kind]

    @property
    def space(self) -> Space:
        return self.definition.space

    @property
    def diffuses(self) -> bool:
        return self.definition.diffuses

    @property
    def untrusting(self) -> "Round":
        return replace(self, trust=0.0) if self.trust else self

    def __hash__(self) -> int:
        return hash(self._name)

    def __str__(self) -> str:
        return self._name

    @cached_property
    def _name(self) -> str:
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
NEAREST = Round(kind="weighted", k=DEFAULT_SIZE, graded=True)

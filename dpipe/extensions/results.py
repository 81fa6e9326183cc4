"""What the extensions' jobs return: the objects that their commands print with `--json`.

docs/reference/output.md explains each key.
"""

from typing import Literal, TypedDict


class LevelResult(TypedDict):
    steps: int
    scaling_functions: int
    wavelets: int
    entries: int


class TreeResult(TypedDict):
    version: int
    epsilon: float
    precision: float
    graph: Literal["direct", "coarsened"]
    reason: str | None
    nodes: int
    vertices: int
    folder: str
    levels: list[LevelResult]


class WaveletsResult(TreeResult):
    timings: dict[str, float]


class TraitResult(TypedDict):
    feature: str
    here: str
    sibling: str
    strength: float


class UsualActionResult(TypedDict):
    part: str
    value: str
    share: float
    known: int


class CutResult(TypedDict):
    by: Literal["eigenvector", "components"]
    eigenvalue: float | None
    residual: float | None
    converged: bool


class GroupResult(TypedDict):
    number: int
    depth: int
    size: int
    dimension: float | None
    features: list[TraitResult]
    actions: list[UsualActionResult]
    cut: CutResult | None


class ArraysResult(TypedDict):
    folders: list[str]
    offsets: list[int]


class GroupsResult(TypedDict):
    version: int
    arrays: ArraysResult
    timings: dict[str, float]
    epsilon: float
    depth: int
    min_size: int
    smoothing: int
    groups: list[GroupResult]


class AgentResult(TypedDict):
    agent: int
    store: str
    experiences: int
    bytes: int
    round: str


class SplitResult(TypedDict):
    team: str
    version: int
    overlap: float
    experiences: int
    bytes: int
    summary_bytes: int
    agents: list[AgentResult]


class DirectResult(TypedDict):
    array: str
    mean_value: float
    gap: float
    untried: int
    levels: int
    residual: float


class PolicyResult(TypedDict):
    version: int
    basis: str
    size: int
    epsilon: float
    discount: float
    actions: int
    transitions: int
    endings: int
    cut_short: int
    incomplete: int
    iterations: int
    outcome: str
    direct: DirectResult | None

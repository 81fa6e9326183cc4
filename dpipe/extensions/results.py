"""What the extensions' jobs return: the objects that their commands print with `--json`.

docs/reference/output.md explains each key.
"""

from typing import Literal, TypedDict

from dpipe.results import Json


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


class GroupResult(TypedDict):
    number: int
    depth: int
    size: int
    dimension: float | None
    features: list[Json]
    actions: list[Json]
    cut: Json | None


class GroupsResult(TypedDict):
    version: int
    arrays: Json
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
    direct: Json | None

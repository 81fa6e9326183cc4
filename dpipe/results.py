"""What the jobs return: the objects that the commands print with `--json`.

docs/reference/output.md explains each key.
"""

from typing import Any, Literal, NotRequired, TypedDict

Json = dict[str, Any]


class HeldTable(TypedDict):
    table: str
    rows: int
    reason: str


class IngestResult(TypedDict):
    experiences: int


class AddResult(TypedDict):
    added: int
    replaced: int
    experiences: int
    held_back: NotRequired[list[HeldTable]]
    waiting: NotRequired[int]
    removed: NotRequired[int]


class RefusedId(TypedDict):
    id: str
    reason: str


class ConfirmResult(AddResult):
    repeated: int
    outdated: int
    unknown: int
    unknown_ids: list[str]
    refused: list[RefusedId]


class MonitorResult(TypedDict):
    version: int
    alerts: list[str]
    confirmations: int
    promised_by: int
    parts: dict[str, Json]
    decisions: int
    novel: float | None
    drifted: list[Json]


class WithdrawResult(TypedDict):
    withdrawn: int
    unknown: int
    experiences: int
    restored: NotRequired[int]
    erased: NotRequired[int]
    not_reached: NotRequired[list[str]]


class DecideResult(TypedDict):
    rows: int


class GainResult(TypedDict):
    mean: float
    margin: float | None


class ScoresResult(TypedDict):
    rows: int
    metric: str
    with_costs: bool
    score: float
    interval: list[float]
    steps: dict[str, Json]
    euclidean_score: float
    majority_score: float
    gain_over_euclidean: GainResult
    gain_over_majority: GainResult
    exact_match: float
    part_scores: dict[str, float | None]
    calibration_errors: dict[str, float | None]
    amounts: dict[str, Json]
    costs: dict[str, Json]


class EvaluateResult(ScoresResult):
    version: int
    overlap: int


class CompareResult(TypedDict):
    versions: list[int]
    states: list[str]
    rows: int
    changed: int
    overlap: int
    parts: dict[str, Json]


class InfoResult(TypedDict):
    store: str
    version: int
    experiences: int
    added_since: int
    retired_since: int
    fitted_experiences: int
    labelled_experiences: int
    situations: int
    features: dict[str, str]
    action: list[str]
    method: str
    metric: str
    weight: str | None
    kernel: str
    alpha: float
    score: float | None
    euclidean_score: float | None
    majority_score: float | None
    held_out: ScoresResult | None
    rounds: list[str]
    round_seconds: list[float]
    whole_actions: bool
    distance: Json
    selection: Json | None
    graph: Json
    epsilons: list[float]
    levels: list[int]
    spectra: list[Json]
    skipped_epsilons: list[Json]
    maps: str
    warnings: list[str]
    timings: dict[str, float]
    incremental: bool
    attached: list[str]
    policy: Json | None
    versions: list[Json]
    waiting: int
    held_back: list[HeldTable]
    awaited: list[str]
    parts: dict[str, str]
    erasing: bool


class RefitOutcome(TypedDict):
    outcome: Literal["unchanged", "served", "rejected", "overtaken"]
    version: int | None
    full: bool
    reasons: list[str]
    gate: Json | None
    kept_geometry: bool


class RefitResult(InfoResult):
    refit: RefitOutcome
    # Of a scheduled re-fit:
    inbox: NotRequired[Json]
    prune: NotRequired[Json]

"""The options of a fit and its cluster, checked once."""

import codecs
import math
import operator
from dataclasses import dataclass
from numbers import Integral, Real

from dpipe.errors import InputError
from dpipe.space.kernels import KERNELS

METHODS = ("auto", "paper")
METRICS = ("score", "balanced", "exact")
DISTANCES = ("euclidean", "cosine")
DATE_ORDERS = ("day-first", "month-first", "year-first", "clock")
MAX_COMPONENTS = 512
MAX_LEVEL = 1 << 20
KEPT_VERSIONS = 2
GRACE_MINUTES = 60.0
# How long a file in an inbox must have stood unchanged.
SETTLE_SECONDS = 10.0


@dataclass(frozen=True)
class Columns:
    """What the user said of the columns. `action` and `ignore` may hold ranges, FIRST..LAST."""

    action: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    id: str | None = None
    group: str | None = None
    time: str | None = None
    schema_file: str | None = None
    weight: str | None = None
    missing: tuple[str, ...] = ()
    no_group: bool = False


@dataclass(frozen=True)
class Reading:
    """What the user says of how files are written. What is None is found from each file."""

    encoding: str = "utf-8"
    sheet: str | None = None
    header: int | None = None  # its row, from 1; 0 if there is none
    separator: str | None = None
    decimal: str | None = None
    dates: str | None = None
    # Whether rows that equal stored ones are those experiences again ("skip") or new ones ("keep").
    repeats: str | None = None

    def __post_init__(self) -> None:
        try:
            b" ".decode(self.encoding, "ignore")
        except LookupError:
            raise InputError(f"--encoding is {self.encoding!r}. Give one such as cp1252 or utf-16.") from None
        object.__setattr__(self, "encoding", codecs.lookup(self.encoding).name)
        if self.separator in ("tab", r"\t"):
            object.__setattr__(self, "separator", "\t")
        if self.separator is not None and not (
            len(self.separator) == 1 and self.separator.isascii() and self.separator not in '"\r\n'
        ):
            raise InputError(f"--separator is {self.separator!r}. Give one character, such as ';', or tab.")
        if self.header is not None:
            keep_whole(self, "header", 0)
        for name, allowed in {
            "decimal": (".", ","),
            "dates": DATE_ORDERS,
            "repeats": ("skip", "keep"),
        }.items():
            if getattr(self, name) not in (None, *allowed):
                raise InputError(
                    f"--{name} is {getattr(self, name)!r}. Use {' or '.join(map(repr, allowed))}."
                )


@dataclass(frozen=True)
class ClusterOptions:
    workers: int | None = None
    memory_limit: str | None = None
    scheduler: str | None = None

    def __post_init__(self) -> None:
        # A deployment's unset variable comes as an empty text.
        object.__setattr__(self, "scheduler", self.scheduler or None)
        if self.scheduler is not None and self.memory_limit is not None:
            raise InputError(
                "--memory-limit sizes local workers, and --scheduler uses an existing cluster's. "
                "Give one or the other."
            )
        if self.workers is not None:
            keep_whole(self, "workers", 1)


@dataclass(frozen=True, kw_only=True)
class Settings:
    epsilons: tuple[float, ...] | None = None
    levels: tuple[int, ...] | None = None
    neighbors: int = 15
    components: int = 32
    method: str = "auto"
    metric: str = "score"
    guide: bool = True
    # Whether a regression on diffusion wavelets is among the candidates.
    wavelets: bool = False
    # Whether to decide only actions that some experience took. None does so where parts are nested.
    whole_actions: bool | None = None
    distance: str = "euclidean"
    kernel: str = "gaussian"
    alpha: float = 0.0
    materialize: bool = False
    seed: int = 0
    # The solver's budget of block products, for each ε.
    max_products: int = 20_000
    # Nodes in a shard. None leaves it to the memory plan.
    shard_rows: int | None = None

    def __post_init__(self) -> None:
        for name, allowed in {
            "method": METHODS,
            "metric": METRICS,
            "distance": DISTANCES,
            "kernel": KERNELS,
        }.items():
            if getattr(self, name) not in allowed:
                raise InputError(f"--{name} is {getattr(self, name)!r}. Use {' or '.join(allowed)}.")
        if self.wavelets and self.method == "paper":
            raise InputError("--wavelets adds a round that --method paper does not try. Leave one out.")
        keep_number(self, "alpha", 0, 1)
        for name in ("guide", "wavelets", "whole_actions", "materialize"):
            _keep_flag(self, name, optional=name == "whole_actions")
        try:
            epsilons = None if self.epsilons is None else tuple(map(float, self.epsilons))
            levels = None if self.levels is None else tuple(map(operator.index, self.levels))
        except (TypeError, ValueError) as error:
            raise InputError(
                f"Give epsilons as a list of numbers and levels as a list of whole numbers: {error}."
            ) from error
        if epsilons is not None and not (epsilons and all(0 < epsilon < math.inf for epsilon in epsilons)):
            raise InputError(f"--epsilons is {list(epsilons)}. Give numbers above 0, such as 1.0,0.7.")
        if levels == ():
            raise InputError("--levels is empty. Give whole numbers, such as 1,2,4.")
        object.__setattr__(self, "epsilons", epsilons)
        object.__setattr__(
            self, "levels", levels and tuple(_whole("levels", t, 1, MAX_LEVEL) for t in levels)
        )
        keep_whole(self, "neighbors", 1)
        keep_whole(self, "components", 1, MAX_COMPONENTS)
        keep_whole(self, "seed", 0, (1 << 31) - 1)
        keep_whole(self, "max_products", 1)
        if self.shard_rows is not None:
            keep_whole(self, "shard_rows", 1)


# NumPy's numbers have no JSON, so both of these leave Python's in the field.
def keep_whole(options: object, name: str, least: int, most: float = math.inf) -> None:
    object.__setattr__(options, name, _whole(name, getattr(options, name), least, most))


def keep_number(options: object, name: str, least: float, most: float) -> None:
    if not (isinstance(value := getattr(options, name), Real) and least <= float(value) <= most):
        raise InputError(f"--{name} is {value!r}. Give a number from {least:g} to {most:g}.")
    object.__setattr__(options, name, float(value))


def _keep_flag(options: object, name: str, *, optional: bool) -> None:
    value = getattr(options, name)
    if value is None and optional:
        return
    if value not in (True, False):
        raise InputError(f"{name} is {value!r}. Give True or False.")
    object.__setattr__(options, name, bool(value))


def _whole(name: str, value: object, least: int, most: float) -> int:
    if not (isinstance(value, Integral) and least <= int(value) <= most):
        allowed = f"of {least} or more" if most == math.inf else f"from {least} to {most}"
        raise InputError(f"--{name.replace('_', '-')} is {value!r}. Give a whole number {allowed}.")
    return int(value)

"""The options of `wavelets`, `groups`, `split` and `policy`, checked once."""

import math
from dataclasses import dataclass
from numbers import Integral, Real

from dpipe.errors import InputError
from dpipe.settings import check_whole

FINEST_PRECISION, COARSEST_PRECISION = 1e-9, 0.1
MOST_CELLS = 4096
MOST_DEPTH, MOST_SMOOTHING = 8, 100
# An experience's holders are the bits of one word.
MOST_AGENTS = 64
BASES = ("eigenvectors", "wavelets")


@dataclass(frozen=True, kw_only=True)
class WaveletOptions:
    precision: float = 1e-5
    epsilon: float | None = None  # None is the widest
    cells: int | None = None  # None coarsens only a graph that needs it

    def __post_init__(self) -> None:
        _number(self, "precision", FINEST_PRECISION, COARSEST_PRECISION)
        if self.cells is not None:
            _whole(self, "cells", 2, MOST_CELLS)


@dataclass(frozen=True, kw_only=True)
class GroupOptions:
    depth: int = 5
    min_size: int = 20
    smoothing: int = 3
    epsilon: float | None = None

    def __post_init__(self) -> None:
        _whole(self, "depth", 1, MOST_DEPTH)
        _whole(self, "min_size", 2)
        _whole(self, "smoothing", 0, MOST_SMOOTHING)


@dataclass(frozen=True, kw_only=True)
class SplitOptions:
    agents: int
    # So that an agent holds just under twice an equal share.
    overlap: float = 0.9

    def __post_init__(self) -> None:
        _whole(self, "agents", 2, MOST_AGENTS)
        _number(self, "overlap", 0, self.agents - 1)


@dataclass(frozen=True, kw_only=True)
class PolicyOptions:
    discount: float = 0.95
    basis: str = "eigenvectors"
    size: int | None = None  # functions for each action
    epsilon: float | None = None
    iterations: int = 30
    direct: bool = False

    def __post_init__(self) -> None:
        _number(self, "discount", 0, 0.9999)
        if self.basis not in BASES:
            raise InputError(f"--basis is {self.basis!r}. Use {' or '.join(BASES)}.")
        _whole(self, "iterations", 1)
        if self.size is not None:
            _whole(self, "size", 1)


# NumPy's numbers have no JSON, so both of these keep Python's.
def _whole(options: object, name: str, least: int, most: float = math.inf) -> None:
    if isinstance(value := getattr(options, name), Integral):
        object.__setattr__(options, name, value := int(value))
    check_whole(f"--{name.replace('_', '-')}", value, least, most)


def _number(options: object, name: str, least: float, most: float) -> None:
    if not (isinstance(value := getattr(options, name), Real) and least <= float(value) <= most):
        raise InputError(f"--{name} is {value!r}. Give a number from {least:g} to {most:g}.")
    object.__setattr__(options, name, float(value))

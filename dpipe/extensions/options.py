"""The options of `wavelets`, `groups`, `split` and `policy`, checked once."""

from dataclasses import dataclass

from dpipe.errors import InputError
from dpipe.settings import keep_number, keep_whole

FINEST_PRECISION = 1e-9
COARSEST_PRECISION = 0.1
MOST_CELLS = 4096
MOST_DEPTH = 8
MOST_SMOOTHING = 100
# An experience's holders are the bits of one word.
MOST_AGENTS = 64
BASES = ("eigenvectors", "wavelets")


@dataclass(frozen=True, kw_only=True)
class WaveletOptions:
    precision: float = 1e-5
    epsilon: float | None = None  # None is the widest
    cells: int | None = None  # None coarsens only a graph that needs it

    def __post_init__(self) -> None:
        keep_number(self, "precision", FINEST_PRECISION, COARSEST_PRECISION)
        if self.cells is not None:
            keep_whole(self, "cells", 2, MOST_CELLS)


@dataclass(frozen=True, kw_only=True)
class GroupOptions:
    depth: int = 5
    min_size: int = 20
    smoothing: int = 3
    epsilon: float | None = None

    def __post_init__(self) -> None:
        keep_whole(self, "depth", 1, MOST_DEPTH)
        keep_whole(self, "min_size", 2)
        keep_whole(self, "smoothing", 0, MOST_SMOOTHING)


@dataclass(frozen=True, kw_only=True)
class SplitOptions:
    agents: int
    # So that an agent holds just under twice an equal share.
    overlap: float = 0.9

    def __post_init__(self) -> None:
        keep_whole(self, "agents", 2, MOST_AGENTS)
        keep_number(self, "overlap", 0, self.agents - 1)


@dataclass(frozen=True, kw_only=True)
class PolicyOptions:
    discount: float = 0.95
    basis: str = "eigenvectors"
    size: int | None = None  # functions for each action
    epsilon: float | None = None
    iterations: int = 30
    direct: bool = False

    def __post_init__(self) -> None:
        keep_number(self, "discount", 0, 0.9999)
        if self.basis not in BASES:
            raise InputError(f"--basis is {self.basis!r}. Use {' or '.join(BASES)}.")
        keep_whole(self, "iterations", 1)
        if self.size is not None:
            keep_whole(self, "size", 1)

"""Decisions by precedent, on the diffusion geometry of a table of experiences."""

import importlib
import os
from typing import TYPE_CHECKING, Any

from dpipe.errors import FitError, InputError

if TYPE_CHECKING:
    from dpipe.api import add, evaluate, fit, refit, withdraw
    from dpipe.extensions.agents import split
    from dpipe.extensions.groups import find_groups
    from dpipe.extensions.values import policy
    from dpipe.extensions.wavelets import build_wavelets, open_wavelets
    from dpipe.query.agents.team import Team, open_team
    from dpipe.query.base import Base
    from dpipe.query.decision import Alternative, Decision
    from dpipe.query.groups import Groups
    from dpipe.query.precedents import Precedent
    from dpipe.report.page import write_report
    from storage.files import PrunedError, StoreError

__all__ = [
    "Alternative",
    "Base",
    "Decision",
    "FitError",
    "Groups",
    "InputError",
    "Precedent",
    "PrunedError",
    "StoreError",
    "Team",
    "add",
    "build_wavelets",
    "evaluate",
    "find_groups",
    "fit",
    "open",
    "open_team",
    "open_wavelets",
    "policy",
    "refit",
    "split",
    "withdraw",
    "write_report",
]

# Loaded on first use, so that a process that only decides never imports what fitting needs.
_HOMES = {
    "Alternative": "dpipe.query.decision",
    "Base": "dpipe.query.base",
    "Decision": "dpipe.query.decision",
    "Groups": "dpipe.query.groups",
    "find_groups": "dpipe.extensions.groups",
    "Precedent": "dpipe.query.precedents",
    "split": "dpipe.extensions.agents",
    **dict.fromkeys(["Team", "open_team"], "dpipe.query.agents.team"),
    "policy": "dpipe.extensions.values",
    "write_report": "dpipe.report.page",
    **dict.fromkeys(["PrunedError", "StoreError"], "storage.files"),
    **dict.fromkeys(["build_wavelets", "open_wavelets"], "dpipe.extensions.wavelets"),
    **dict.fromkeys(["add", "evaluate", "fit", "refit", "withdraw"], "dpipe.api"),
}


def open(store: str | os.PathLike[str], version: int | None = None) -> "Base":
    """The query helper for a store's served version, or for the one named."""
    from dpipe.query.base import Base

    return Base(store, version)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'dpipe' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)

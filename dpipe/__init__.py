"""Decisions by precedent, on the diffusion geometry of a table of experiences."""

import importlib
import os
from typing import TYPE_CHECKING, Any

from dpipe.errors import FitError, InputError
from dpipe.forks import delays_fork

if TYPE_CHECKING:
    from dpipe.api.changing import accept, add, confirm, withdraw
    from dpipe.api.extensions import groups, policy, split, wavelets
    from dpipe.api.fitting import fit, refit
    from dpipe.api.judging import audit, compare, evaluate, monitor, suggest
    from dpipe.extensions.agents.team import Team, open_team
    from dpipe.extensions.groups.attached import Groups, open_groups
    from dpipe.extensions.wavelets.attached import Wavelets, open_wavelets
    from dpipe.extensions.wavelets.tree import wavelet_tree
    from dpipe.query.base import Base
    from dpipe.query.decision import Alternative, Decision
    from dpipe.query.following.expectancies import Expectancy
    from dpipe.query.following.watch import Update, Watch
    from dpipe.query.map_scores import map_scores
    from dpipe.query.precedents import Precedent
    from dpipe.query.reasons import Reason
    from dpipe.report.page import write_report
    from dpipe_storage.backends.files import PrunedError, StoreError

__all__ = [
    "Alternative",
    "Base",
    "Decision",
    "Expectancy",
    "FitError",
    "Groups",
    "InputError",
    "Precedent",
    "PrunedError",
    "Reason",
    "StoreError",
    "Team",
    "Update",
    "Watch",
    "Wavelets",
    "accept",
    "add",
    "audit",
    "compare",
    "confirm",
    "evaluate",
    "fit",
    "groups",
    "map_scores",
    "monitor",
    "open",
    "open_groups",
    "open_team",
    "open_wavelets",
    "policy",
    "refit",
    "split",
    "suggest",
    "wavelet_tree",
    "wavelets",
    "withdraw",
    "write_report",
]

# Loaded on first use, so that a process that only decides never imports what fitting needs.
_HOMES = {
    "Alternative": "dpipe.query.decision",
    "Base": "dpipe.query.base",
    "Decision": "dpipe.query.decision",
    "Expectancy": "dpipe.query.following.expectancies",
    **dict.fromkeys(["Update", "Watch"], "dpipe.query.following.watch"),
    "Precedent": "dpipe.query.precedents",
    "Reason": "dpipe.query.reasons",
    "map_scores": "dpipe.query.map_scores",
    "wavelet_tree": "dpipe.extensions.wavelets.tree",
    "write_report": "dpipe.report.page",
    **dict.fromkeys(["PrunedError", "StoreError"], "dpipe_storage.backends.files"),
    **dict.fromkeys(["fit", "refit"], "dpipe.api.fitting"),
    **dict.fromkeys(["accept", "add", "confirm", "withdraw"], "dpipe.api.changing"),
    **dict.fromkeys(["audit", "compare", "evaluate", "monitor", "suggest"], "dpipe.api.judging"),
    **dict.fromkeys(["groups", "policy", "split", "wavelets"], "dpipe.api.extensions"),
    **dict.fromkeys(["Groups", "open_groups"], "dpipe.extensions.groups.attached"),
    **dict.fromkeys(["Team", "open_team"], "dpipe.extensions.agents.team"),
    **dict.fromkeys(["Wavelets", "open_wavelets"], "dpipe.extensions.wavelets.attached"),
}


@delays_fork
def open(store: str | os.PathLike[str], version: int | None = None, *, at: str | None = None) -> "Base":
    """Open a fitted store, to decide new situations.

    This imports none of Prefect, Dask, Numba and pynndescent, and reads data only when it is needed.

    Args:
        store: The store's folder or URL.
        version: A version's number. The default is the served version, together with the rows that have been
            added and withdrawn since it was fitted. A numbered version ignores those changes.
        at: A decision's `state`, in place of `version`. The base then decides exactly as it did at that time.

    Examples:
        >>> base = dpipe.open("store")
        >>> base.decide({"Level": "High", "Crowd": "yes", "DistanceKm": 6.5}).action
        {'Approach': 'RushTo', 'Handling': 'Disperse'}
    """
    from dpipe.query.base import Base

    if version is not None and at is not None:
        raise InputError("A state already names its version. Give either `version` or `at`.")
    return Base(store, version if at is None else str(at))


@delays_fork
def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'dpipe' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)

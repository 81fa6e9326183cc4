"""What dpipe does to a store. The Python functions, the commands and the flows all call these.

Each job takes its host first. It finds what mistakes it can before it starts any worker.
"""

import importlib
from typing import TYPE_CHECKING, Any

from dpipe.forks import delays_fork

if TYPE_CHECKING:
    from dpipe.jobs.adding import add, confirm, ingest
    from dpipe.jobs.deciding import decide
    from dpipe.jobs.extensions import groups, policy, split, wavelets
    from dpipe.jobs.fitting import Routine, fit, plan_fit, refit
    from dpipe.jobs.host import Host, is_small_job, workers_if_named
    from dpipe.jobs.judging import audit, compare, evaluate, suggest
    from dpipe.jobs.monitoring import monitor
    from dpipe.jobs.withdrawing import withdraw

__all__ = [
    "Host",
    "Routine",
    "add",
    "audit",
    "compare",
    "confirm",
    "decide",
    "evaluate",
    "fit",
    "groups",
    "ingest",
    "is_small_job",
    "monitor",
    "plan_fit",
    "policy",
    "refit",
    "split",
    "suggest",
    "wavelets",
    "withdraw",
    "workers_if_named",
]

# Loaded on first use, so that deciding or monitoring never imports what fitting needs.
_MODULES = {
    "adding": ["ingest", "add", "confirm"],
    "deciding": ["decide"],
    "extensions": ["wavelets", "groups", "split", "policy"],
    "fitting": ["Routine", "plan_fit", "fit", "refit"],
    "host": ["Host", "is_small_job", "workers_if_named"],
    "judging": ["evaluate", "compare", "suggest", "audit"],
    "monitoring": ["monitor"],
    "withdrawing": ["withdraw"],
}

if not TYPE_CHECKING:  # or mypy would let a misspelt job pass

    @delays_fork
    def __getattr__(name: str) -> Any:
        for module, names in _MODULES.items():
            if name in names:
                return getattr(importlib.import_module(f"{__name__}.{module}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

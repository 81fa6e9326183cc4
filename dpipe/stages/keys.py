"""Running a stage of a fit with only what its key holds, so that a stored output is never a stale one."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TypeVar

from dpipe.cluster.run import Run
from dpipe.settings import MapSettings
from dpipe.stages.staging import Stages
from dpipe.version.record import Fit

Result = TypeVar("Result")

# Raise a stage's revision when the same inputs would give another output than in the last release.
REVISIONS = {"cells": 4, "distance": 5, "neighbors": 2, "spectrum": 2, "evaluate": 6, "publish": 2}


def run_keyed(
    stages: Stages, run: Run, name: str, kind: type[Result], build: Callable[..., Result], *inputs: object
) -> Result:
    """`build(run, *inputs, folder)`, unless the store has its output. A partial's keywords are inputs too."""
    function, keywords = (build.func, build.keywords) if isinstance(build, partial) else (build, {})
    given = [_without_budget(each) for each in inputs]
    if name == "distance":
        given.append(run.plan.boosted_rows)
    key = (REVISIONS[name], function.__name__, run.seed, run.plan.shard_rows, given, keywords)
    return stages.keyed(name, key, kind, build, run.with_new_workers(), *inputs)


def _without_budget(given: object) -> object:
    """A budget decides whether there is a result, and never what it is."""
    if isinstance(given, Fit):
        return replace(given, settings=replace(given.settings, max_products=1, disk_limit=None))
    return replace(given, max_products=1) if isinstance(given, MapSettings) else given

"""How long a fit will take: a model of each stage's work, scaled by a short probe of this machine.

The coefficients are a processor's seconds, as measured on public tables and on `manifold`.
`python -m benchmarks.scale FOLDER forecast` prints the forecasts beside the present times.
"""

import math
import os
import time
from collections.abc import Mapping

import numpy as np

from dpipe.cluster.plan import Shape, boosted_rows
from dpipe.cluster.run import Plan
from dpipe.learn.boosting import MOST_TREES
from dpipe.learn.sample import OUTNUMBERING_ROWS, sample_size
from dpipe.settings import Settings
from dpipe.spectral.scales import RATIOS

# What the probe took on the machine of the coefficients.
PROBE_SECONDS = 0.025
PROBES = 5
# Importing the libraries and loading the compiled code; and starting workers and Prefect's server.
LOADING_SECONDS = 3.5
WORKERS_SECONDS = 8.0
PREFECT_SECONDS = 10.0
# n workers are n to this power times as fast as one.
SPEED_UP = 0.8
# So many tasks share the learning of each part, and the scoring of each ε.
LEARNING_TASKS = 3
SCORING_TASKS = 3
SCORED_ROWS = 16_000


def measure_slowness() -> float:
    """How many times as long this machine takes. Other processes' load hardly changes the answer."""
    values = np.random.default_rng(0).random(204_800, np.float32)
    seconds = []
    for _ in range(PROBES):
        started = time.thread_time()
        values.argsort(kind="stable")
        sum(number * number for number in range(100_000))
        seconds.append(time.thread_time() - started)
    return float(np.median(seconds)) / PROBE_SECONDS


def stage_seconds(shape: Shape, settings: Settings, plan: Plan) -> dict[str, float]:
    """Return each stage's seconds on the machine of the coefficients."""
    rows = shape.rows
    nodes = shape.nodes
    maps = len(settings.epsilons or RATIOS)
    is_learned = settings.method != "paper" and shape.parts > 0

    def shared(seconds: float, tasks: float) -> float:
        return float(seconds / min(plan.workers, max(1, math.ceil(tasks))) ** SPEED_UP)

    def sharded(microseconds: float) -> float:
        return shared(microseconds / 1e6, rows / plan.shard_rows)

    layout = rows * (4 + 0.22 * shape.sketch)
    # Products grow 1.75 times for each tenfold of nodes, and then stream from scratch files.
    solve = 13e-6 * (nodes + 3000) * max(1, nodes / 1e6) ** 0.35 * max(0.5, settings.components / 32)
    scored = math.sqrt(min(rows, SCORED_ROWS))
    racing = 0.012 * maps * scored * shape.parts**0.45
    voting = (0.035 if is_learned else 0.01) * scored * shape.parts**0.3
    searching = (8 + 3 * maps) * nodes * bool(shape.parts)
    stages = {
        "ingest": sharded(0.3 * rows * shape.columns),
        "cells": sharded(layout),
        "distance": 0.0,
        "neighbors": sharded(nodes * (6 + 0.5 * shape.features) * max(0.5, settings.neighbors / 15)),
        "spectrum": shared(maps * solve, max(maps, nodes / plan.shard_rows)),
        "evaluate": shared(racing + voting + searching / 1e6, SCORING_TASKS * maps),
    }
    if not is_learned:
        return stages
    tasks = LEARNING_TASKS * shape.parts
    sample = min(rows, sample_size(shape.features, shape.parts))
    models = 5.6e-3 * sample**0.7 * shape.features**0.4 * shape.parts**0.3
    trees = min(MOST_TREES, 250 * shape.parts * (shape.values if shape.values > 2 else 1))
    boosting = 6.4e-6 * trees * boosted_rows(shape, settings, plan) ** 0.75
    weights_only = shared(models / 2, tasks) + sharded(layout)
    guided = shared(models, tasks) + sharded(2 * layout + 12 * rows)
    # Only the fit finds out whether a large table's guide merely advises, or boosts on all the rows. So the
    # forecast is the geometric mean of the two fits.
    least = guided if settings.guide and rows < OUTNUMBERING_ROWS else weights_only
    most = guided + shared(boosting, tasks) if settings.guide else least
    others = sum(stages.values())
    return stages | {"distance": math.sqrt((others + least) * (others + most)) - others}


def on_this_machine(
    stages: Mapping[str, float], local_workers: int, *, with_workers: bool, with_prefect: bool
) -> dict[str, float]:
    """The stages' seconds, after the start. Workers on other machines count as no faster than this one."""
    crowding = max(1, local_workers / (os.cpu_count() or 1)) ** SPEED_UP
    start = LOADING_SECONDS + WORKERS_SECONDS * with_workers + PREFECT_SECONDS * with_prefect
    slowness = measure_slowness()
    seconds = {"start": start} | {name: crowding * value for name, value in stages.items()}
    return {name: round(slowness * value, 1) for name, value in seconds.items()}

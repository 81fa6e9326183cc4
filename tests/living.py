"""Stores that change, fitted in this process: the same stages, without the cost of Dask's round trips."""

import shutil

import numpy as np
import pandas as pd

from dpipe.cluster.connection import IN_PROCESS
from dpipe.ingest.sources.gather import gather
from dpipe.living.export import experiences_of
from dpipe.progress import Progress
from dpipe.settings import Columns, Settings
from dpipe.stages import pipeline
from dpipe.stages import refit as refitting
from tests.tables import frame_of, mixed

QUICK = {"method": "paper", "epsilons": (0.5,), "levels": (1,), "components": 8}


def numbered(rows, seed=0):
    """`mixed`, with ids that differ from those of every other seed."""
    return mixed(rows, seed).assign(key=[f"{seed}-{row}" for row in range(rows)])


def halves(rows, seed=0):
    """Two numbers, the first of which settles the action; with ids."""
    points = np.random.default_rng(seed).random((rows, 2))
    keys = [f"{seed}-{row}" for row in range(rows)]
    return frame_of(points, action=np.where(points[:, 0] > 0.5, "go", "wait"), key=keys)


def fit_here(store, source=None, action=("action", "gear"), *, progress=None, **options):
    roles = {
        name: options.pop(name)
        for name in ("id", "group", "time", "weight", "amount", "ignore")
        if name in options
    }
    sources, columns = ([], Columns()) if source is None else (gather(source), Columns(action, **roles))
    pipeline.fit(
        str(store), sources, columns, Settings(**QUICK | options), IN_PROCESS, progress or Progress()
    )
    return store


def refit_here(store, full=False, progress=None):
    return refitting.refit(str(store), full, IN_PROCESS, progress or Progress())


def copy_of(store, folder):
    return shutil.copytree(store, folder / "store")


def stored(store):
    return pd.concat([piece.to_pandas() for piece in experiences_of(str(store), None)], ignore_index=True)


def placed(opened, frame):
    """A frame's rows as vectors whose Euclidean distances are the version's plain ones."""
    columns = []
    for feature in opened.version.schema.features:
        cells = frame[feature.name]
        if feature.kind == "word":
            columns += [(cells == word) / np.sqrt(2) for word in ["rain", "hail", "snow", "fog", "sun"]]
        else:
            numbers = cells == "yes" if feature.kind == "flag" else cells
            columns.append((numbers - feature.low) / (feature.high - feature.low))
    return np.column_stack(columns)

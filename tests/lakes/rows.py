"""Synthetic rows for lakes, and the ways in which their owners write them."""

import shutil
from uuid import uuid4

import numpy as np
import pandas as pd


def rows(count, seed=0):
    """`speed` settles the action."""
    speed, load = np.random.default_rng(seed).random((2, count))
    keys = [f"{seed}-{row}" for row in range(count)]
    return pd.DataFrame(
        {"speed": speed, "load": load, "key": keys, "action": np.where(speed > 0.5, "go", "wait")}
    )


def corrected(frame, every=10):
    flipped = frame["action"].map({"go": "wait", "wait": "go"})
    return frame.assign(action=frame["action"].where(np.arange(len(frame)) % every != 0, flipped))


def append(folder, frame, files=1):
    """Each file has a name of its own, as Spark gives."""
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / f"part-{number}-{uuid4()}.parquet" for number in range(files)]
    for path, own in zip(paths, np.array_split(np.arange(len(frame)), files), strict=True):
        frame.iloc[own].to_parquet(path, index=False)
    return paths


def rewrite(folder, frame, files=1):
    shutil.rmtree(folder)
    return append(folder, frame, files)


def changes(done):
    return done["added"], done["replaced"], done.get("removed", 0)

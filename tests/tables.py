"""Small synthetic tables, and a way into a fitted store."""

import numpy as np
import pandas as pd

from dpipe.cluster.run import Plan, Run
from dpipe.ingest.sources.gather import gather
from dpipe.query.serving.opening import open_served
from dpipe.settings import Reading
from dpipe.stages.evaluate.questions import HeldOutDecider
from dpipe.stages.evaluate.selecting import Comparison
from dpipe.stages.sampling import draw
from dpipe_storage.store import Store
from dpipe_storage.tables import Member


def served(store):
    return open_served(Store.open(store), None)


def frame_of(points, **columns):
    return pd.DataFrame(points).add_prefix("x").assign(**columns)


def mixed(rows, seed=0):
    """Numbers, a flag and words; an action of two parts that follows them, with noise."""
    random = np.random.default_rng(seed)
    points = random.random((rows, 3))
    weather = random.choice(["rain", "hail", "snow"], rows)
    return frame_of(
        points,
        weather=weather,
        night=random.choice(["yes", "no"], rows),
        action=np.where(points[:, 0] + 0.15 * random.normal(size=rows) > 0.5, "go", "wait"),
        gear=np.where(random.random(rows) < 0.8, weather, "none"),
    )


def spirals(rows=1500, known=0.12, seed=0):
    random = np.random.default_rng(seed)
    arm, turn = random.integers(2, size=rows), 3 + 14 * np.sqrt(random.random(rows))
    points = (turn * np.array([np.cos(turn + np.pi * arm), np.sin(turn + np.pi * arm)])).T
    action = np.where(random.random(rows) < known, np.array(["left", "right"])[arm], None)
    return frame_of(points + 0.15 * random.normal(size=(rows, 2)), action=action)


def blobs(sizes, seed=0):
    """Far-apart clusters, each with an action of its own."""
    blob = np.repeat(np.arange(len(sizes)), sizes)
    points = np.random.default_rng(seed).normal(size=(len(blob), 2)) + 100 * np.c_[blob % 15, blob // 15]
    return frame_of(points, action=[f"blob{index}" for index in blob])


def folds_of(opened):
    situations = opened.node_index.situations["weighted"]
    shards = range(len(situations.nodes.shards))
    members = np.concatenate([situations.rows("members").chunk(shard) for shard in shards])
    return members[members[:, Member.EXPERIENCE].argsort(), Member.FOLD]


def in_process(opened):
    return Run(None, opened.store, opened.version.settings.seed, Plan(1, 1 << 33, 0))


def trial_of(opened, rows=None):
    """Labelled experiences of a fitted store, ready to be asked with their folds hidden."""
    run, version = in_process(opened), opened.version
    asked = draw(run, opened.node_index.situations["euclidean"], np.ones(10), 0)[:rows]
    return Comparison(run, HeldOutDecider(run.store, version, opened.rule.taken, whole=False), asked)


def source_of(table, **reading):
    (source,) = gather(table, Reading(**reading))
    return source

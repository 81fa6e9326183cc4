"""The demo's first half: labelling scikit-learn's digits with few labels, chosen and at random."""

import tempfile
from pathlib import Path

import pandas as pd
from sklearn.datasets import load_digits

import dpipe
from dpipe import jobs
from dpipe.cluster.connection import IN_PROCESS
from dpipe.progress import Progress
from dpipe.settings import Columns

POOL_ROWS = 1400
BATCHES = 2
BATCH_ROWS = 25


def show_labelling() -> str:
    """The table is small, so it is fitted in this process."""
    host = jobs.Host(IN_PROCESS, Progress())
    digits = load_digits(as_frame=True).frame.sample(frac=1, random_state=0, ignore_index=True)
    pool = digits[:POOL_ROWS].assign(key=lambda rows: rows.index)
    new = digits[POOL_ROWS:]
    columns = Columns(action=("target",), id="key")
    labels = BATCHES * BATCH_ROWS
    with tempfile.TemporaryDirectory() as folder:
        chosen = str(Path(folder, "chosen"))
        jobs.fit(host, chosen, pool.assign(target=None), columns, {})
        for _ in range(BATCHES):
            keys = dpipe.suggest(chosen, BATCH_ROWS)["key"].astype(int)
            dpipe.add(chosen, pool.loc[keys, ["key", "target"]], update=True)
            jobs.refit(host, chosen, full=False)
        scores = jobs.evaluate(host, chosen, new)

        random = str(Path(folder, "random"))
        few = pool.assign(target=pd.array(pool["target"].where(pool.index < labels), "Int64"))
        jobs.fit(host, random, few, columns, {})
        by_luck = jobs.evaluate(host, random, new)["score"]
    score = scores["score"]
    plain = scores["euclidean_score"]
    return "\n".join(
        [
            f"dpipe mapped {POOL_ROWS:,} unlabelled digits (Alpaydin and Kaynak, from scikit-learn).",
            f"It asked for {labels} labels in {BATCHES} batches, and was tested on {len(new)} others.",
            f"  {score:.1%} right with the labels that it chose",
            f"  {plain:.1%} by their plain vote: diffusion gained {100 * (score - plain):+.1f} points",
            f"  {by_luck:.1%} with random labels: choosing gained {100 * (score - by_luck):+.1f} points",
        ]
    )

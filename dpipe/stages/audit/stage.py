"""Auditing the served version: a task for each shard and fold, which returns only its worst suspects."""

from functools import partial
from itertools import product

import numpy as np
import pyarrow as pa

from dpipe.cluster.connection import Cluster
from dpipe.cluster.run import require_shared, stream
from dpipe.errors import InputError, require_count
from dpipe.progress import Progress
from dpipe.query.bookmark import Bookmark, served_at
from dpipe.query.serving.opening import open_served
from dpipe.stages.audit.sheet import sheet_of
from dpipe.stages.audit.suspects import Suspects, suspects_in
from dpipe.stages.evaluate.questions import chunks_of
from dpipe.stages.sampling import draw_shard
from dpipe.version.situations import Situations
from dpipe_storage.log import read_state
from dpipe_storage.store import Store

MOST_SUSPECTS = 100_000


def check_audit(location: str, count: int) -> None:
    require_count(count, MOST_SUSPECTS)
    if open_served(Store.open(location), None, keep=False).version.schema.episodes is not None:
        raise InputError(
            "This store holds transitions, whose actions were only tried, so none of them is wrong. "
            "Run `dpipe policy` to find the best ones."
        )


def audit_store(location: str, count: int, cluster: Cluster, progress: Progress) -> pa.RecordBatch:
    store = Store.open(location)
    state = read_state(store)
    served = open_served(store, None, keep=False, state=state)
    if (overlay := served.node_index.overlay) and overlay.late:
        progress.note(
            f"Rows added or corrected since the fit ({len(overlay.late):,}) vote, but are not audited. "
            "To include them, run `dpipe refit` first."
        )
    nodes = served.version.plain_nodes
    tasks = list(product(range(len(nodes.shards)), np.flatnonzero(nodes.labelled).tolist()))
    client = cluster.client()
    require_shared(client, store)

    worst = Suspects.nobody(served)
    results = stream(client, partial(_audit, store, Bookmark.of(state), count), tasks)
    for done, suspects in enumerate(results, 1):
        worst = Suspects.worst([worst, suspects], count)
        progress.advance("auditing", done, len(tasks))
    return sheet_of(served, worst)


def _audit(store: Store, bookmark: Bookmark, count: int, task: tuple[int, int]) -> Suspects:
    shard, fold = task
    served = served_at(store, bookmark)
    version = served.version
    plain = Situations(store, version.schema, version.plain_nodes)
    asked = draw_shard(plain, np.eye(plain.nodes.folds)[fold], 0, True, 0, shard)
    if overlay := served.node_index.overlay:
        asked = asked[~overlay.retired.holds(asked.experiences)]
    found = [suspects for chunk in chunks_of(asked, version) for suspects in suspects_in(served, chunk)]
    return Suspects.worst([Suspects.nobody(served), *found], count)

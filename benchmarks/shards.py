"""The stages that move rows between shards, on tiny shards: python -m benchmarks.shards STORE SHARDS."""

import json
import sys
from dataclasses import dataclass
from unittest.mock import patch

import numpy as np
import pandas as pd
import psutil

from dpipe.cluster.connection import start_cluster
from dpipe.cluster.run import Plan, Run
from dpipe.ingest.sources.gather import gather
from dpipe.living.ingest import ingest
from dpipe.progress import Progress
from dpipe.settings import ClusterOptions, Columns
from dpipe.stages.cells.stage import build_plain_cells
from dpipe.stages.neighbors.stage import build_graph
from dpipe_storage.store import Store

SHARD_ROWS = 16
NEIGHBORS = 3


@dataclass
class TaskCounter(Progress):
    tasks: int = 0

    def advance(self, step: str, done: int, total: int | None) -> None:
        self.tasks += done > 0


def main(location: str, shards: int) -> None:
    points = np.random.default_rng(0).random((shards * SHARD_ROWS, 2))
    frame = pd.DataFrame(points, columns=["x", "y"]).assign(action=points[:, 0] > 0.5)
    table = ingest(location, gather(frame), Columns(("action",)), Progress())
    counter = TaskCounter()
    with (
        start_cluster(ClusterOptions(2, "1.5GB")) as cluster,
        # A table with so many full shards would not be searched exactly.
        patch("dpipe.cluster.plan.EXACT_WORK", 0),
        patch("dpipe.stages.neighbors.stage.RESCUE_WORK", 0),
    ):
        run = Run(
            cluster.client(), Store.at(location), 0, Plan(*cluster.size, SHARD_ROWS, SHARD_ROWS), counter
        )
        idle = psutil.Process().memory_info().rss
        cells = build_plain_cells(run, table.contents, table.schema, "stages/cells")
        graph = build_graph(run, NEIGHBORS, cells.schema, cells.layout.nodes, "stages/neighbors")
    print(json.dumps({"shards": len(graph.shards), "tasks": counter.tasks, "idle": idle}))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))

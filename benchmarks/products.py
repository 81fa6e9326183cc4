"""The time and traffic of one resident block product: python -m benchmarks.products STORE WORKERS."""

import json
import sys
import time
from contextlib import closing
from functools import partial

import numpy as np

from dpipe.cluster.clients import connect
from dpipe.cluster.run import Plan, Run
from dpipe.cluster.teams import TeamMember, run_in_teams
from dpipe.lanes import WIDTH
from dpipe.query.serving.opening import open_served
from dpipe.settings import MapSettings
from dpipe.spectral.kernels import new_block
from dpipe.spectral.operator import Operator
from dpipe.spectral.spill_buffer import SpillBuffer
from dpipe.stages.stored_graph import GraphProblem, StoredGraph
from dpipe_storage.store import Store

PRODUCTS = 30


def time_products(problem: GraphProblem, epsilon: float, member: TeamMember) -> tuple[float, float]:
    share = problem.share(member)
    room = 8 * problem.source.count_edges(share.start, share.start + share.rows) + 32 * share.rows + (1 << 20)
    with closing(SpillBuffer(room, member.scratch_folder)) as spill_buffer:
        operator = Operator(share, spill_buffer, epsilon)
        source, target = new_block(share.extent), new_block(share.extent)
        source[:] = target[:] = np.random.default_rng(0).random((share.extent, WIDTH), np.float32)
        seconds, sent = [], member.bytes_sent
        for _ in range(PRODUCTS):
            started = time.perf_counter()
            operator.multiply(source, target, 1.0, 0.0, 0.0)
            source, target = target, source
            seconds.append(time.perf_counter() - started)
        assert not spill_buffer.scratch_read
    return float(np.median(seconds)), (member.bytes_sent - sent) / PRODUCTS


def main(location: str, workers: int) -> None:
    # By its module's name, so that the workers can import it.
    from benchmarks.products import time_products

    store = Store.open(location)
    version = open_served(store, None).version
    problem = GraphProblem(
        StoredGraph(store, version.nodes, version.graph), version.settings.only(MapSettings), 0, 0
    )
    with connect(workers) as client:
        run = Run(client, store, version.settings.seed, Plan(workers, 0, 0))
        job = partial(time_products, problem, version.maps.spectra[0].epsilon)
        [members] = run_in_teams(run, "products", [job], workers)
    seconds, sent = zip(*members, strict=True)
    print(json.dumps({"seconds": max(seconds), "bytes": sum(sent), "edges": version.graph.edges}))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))

"""What a team's members need of their workers' memory, and what is left for them."""

from dataclasses import dataclass

import psutil

from dpipe.cluster.run import Run
from dpipe.spectral.memory import Footprint, footprint
from dpipe_storage.layout import Graph, Nodes

# Of a worker's limit.
USABLE_MEMORY = 0.72
# What a worker gains after it has been measured: compiled kernels, and freed memory that malloc keeps.
UNMEASURED_BYTES = 64 << 20
# A worker with its libraries loaded and the kernels compiled.
LOADED_WORKER_BYTES = 300_000_000
# Where Dask, by default, pauses a worker of a cluster that the user runs.
PAUSE_FRACTION = 0.8
# Where it kills any worker.
TERMINATE_FRACTION = 0.95


@dataclass(frozen=True)
class Needs:
    """Bytes, for each worker."""

    worker_memory: int  # the least limit
    scratch_disk: int  # at that limit; more memory takes its place


def spectrum_needs(nodes: int, edges: int, components: int, workers: int, idle: int) -> Needs:
    """For a graph of `edges` stored entries, on workers that already hold `idle` bytes."""
    need = _footprint(nodes, edges, components, workers)
    return Needs(int((idle + need.working) / PAUSE_FRACTION), need.spilled + 2 * need.spare)


def _footprint(nodes: int, edges: int, components: int, members: int) -> Footprint:
    rows = -(-nodes // members)
    # A projection: with nodes in spatial order, the halo grows about as the cube root of the members do.
    halo = int(rows * min(members - 1, 0.8 * (members ** (1 / 3) - 1)))
    return footprint(rows, halo, -(-edges // members), components)


def team_size(run: Run, nodes: Nodes, graph: Graph, jobs: int) -> int:
    """Small teams exchange less, so take the smallest that keeps the workers busy and its basis in memory."""
    workers = run.plan.workers
    room = USABLE_MEMORY * run.plan.worker_memory - LOADED_WORKER_BYTES
    for size in range(max(1, min(workers // jobs, len(graph.shards))), workers):
        need = _footprint(nodes.count, graph.edges, run.settings.components, size)
        if need.working + need.spare + need.spilled <= room:
            return size
    return workers


def free_memory(limit: int) -> int:
    """The bytes that this worker may still take."""
    return int(USABLE_MEMORY * limit) - int(psutil.Process().memory_info().rss) - UNMEASURED_BYTES

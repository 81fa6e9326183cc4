"""The memory that the solver needs on each worker, and how much a worker has left."""

from dataclasses import dataclass

import psutil

from dpipe.cluster.run import Run
from dpipe.spectral.memory import Footprint, footprint
from dpipe_storage.layout import Graph, Nodes

# The share of a worker's memory limit that the solver may plan to use.
USABLE_MEMORY = 0.72
# A worker grows by this after it is measured, through compiled kernels and memory that malloc keeps.
UNMEASURED_BYTES = 64 << 20
# The size of a worker once its libraries are loaded and the kernels are compiled.
LOADED_WORKER_BYTES = 300_000_000
# By default, Dask pauses a worker of the user's cluster at this share of its limit.
PAUSE_FRACTION = 0.8
# Dask kills any worker at this share.
TERMINATE_FRACTION = 0.95


@dataclass(frozen=True)
class Needs:
    """The bytes that each worker needs."""

    worker_memory: int  # the lowest memory limit that suffices
    scratch_disk: int  # at that limit
    seldom_written: int  # of those bytes

    def scratch_at(self, limit: int) -> int:
        """Memory takes the place of the scratch file, as far as the solver may use it."""
        room = USABLE_MEMORY * limit - UNMEASURED_BYTES - PAUSE_FRACTION * self.worker_memory
        return max(0, self.scratch_disk - max(0, int(room)))

    def usual_scratch_at(self, limit: int) -> int:
        return max(0, self.scratch_at(limit) - self.seldom_written)


def spectrum_needs(
    nodes: int, edges: int, components: int, workers: int, idle: int, *, may_map: bool = False
) -> Needs:
    """Estimate the needs for a graph of `edges` stored entries, on workers that already hold `idle` bytes."""
    need = _footprint(nodes, edges, components, workers)
    saved = need.mappable if may_map else 0
    scratch = need.spilled + need.spare * (2 if saved else 1)
    return Needs(int((idle + need.working - saved) / PAUSE_FRACTION), scratch, need.seldom_spilled)


def _footprint(nodes: int, edges: int, components: int, members: int) -> Footprint:
    rows = -(-nodes // members)
    # This is an estimate. With nodes in spatial order, the halo grows as the cube root of the team, and its
    # share falls slowly as the graph grows.
    halo = int(rows * min(members - 1, 0.8 * (members ** (1 / 3) - 1)) / max(1, nodes / 1e6) ** 0.12)
    return footprint(rows, halo, -(-edges // members), components)


def team_size(run: Run, nodes: Nodes, graph: Graph, components: int, jobs: int) -> int:
    """Small teams exchange less, so choose the smallest that uses all workers and fits in memory."""
    workers = run.plan.workers
    room = USABLE_MEMORY * run.plan.worker_memory - LOADED_WORKER_BYTES
    for size in range(max(1, min(workers // jobs, len(graph.shards))), workers):
        need = _footprint(nodes.count, graph.edges, components, size)
        if need.working + need.spare + need.spilled <= room:
            return size
    return workers


def free_memory(limit: int) -> int:
    """The bytes that this worker may still take."""
    return int(USABLE_MEMORY * limit) - int(psutil.Process().memory_info().rss) - UNMEASURED_BYTES

"""Where a job runs."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial

from dpipe.cluster.connection import IN_PROCESS, Cluster, Workers, start_cluster
from dpipe.ingest.sources.source import Source
from dpipe.progress import Progress
from dpipe.settings import ClusterOptions
from dpipe.stages.staging import Runner, Stages, run_directly


@dataclass(frozen=True)
class Host:
    """Where a job's tasks run, who hears how it is going, and what runs each of its stages."""

    workers: Workers
    progress: Progress
    runner: Runner = run_directly

    def stages(self, store: str) -> Stages:
        return Stages(store, self.runner, self.progress)

    def cluster(self, store: str, asked: Sequence[Source] = ()) -> AbstractContextManager[Cluster]:
        """Start the cluster for a job on the served version."""
        return start_cluster(self.workers, partial(is_small_job, store, asked))

    def cluster_if_named(self) -> AbstractContextManager[Cluster]:
        """Keep a job in this process, however large, unless the user asks for workers."""
        return start_cluster(self.workers, lambda: True)


def is_small_job(store: str, asked: Sequence[Source] = ()) -> bool:
    """For a job on the served version, which may also answer the rows of some tables."""
    # This imports Numba, which a job that never starts workers does without.
    from dpipe.stages.preview import store_is_small

    return store_is_small(store, asked)


def workers_if_named(workers: Workers) -> Workers:
    """This process with all its threads, unless the user has said anything of workers."""
    return IN_PROCESS if workers == ClusterOptions() else workers

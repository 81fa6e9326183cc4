"""Jobs that run on several workers at once, or as a team of one in this process."""

import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Protocol, TypeVar

from dpipe.cluster.run import Run
from dpipe.spectral.kernels import Array
from dpipe.spectral.team import WorkerTeam

Result = TypeVar("Result")


class TeamMember(WorkerTeam, Protocol):
    bytes_sent: int

    @property
    def scratch_folder(self) -> str: ...


class _Solo:
    """The only member of a team that runs in this process."""

    rank = 0
    size = 1
    bytes_sent = 0

    @property
    def scratch_folder(self) -> str:
        return tempfile.gettempdir()

    def send(self, outgoing: Mapping[int, Array]) -> None:
        pass

    def receive(self, senders: Iterable[int]) -> dict[int, Array]:
        return {}


def run_in_teams(
    run: Run, step: str, jobs: Sequence[Callable[[TeamMember], Result]], size: int
) -> list[list[Result]]:
    """Run each job on a team of up to `size` workers, and return its members' results by rank.

    A job may run again, but only after its earlier members have stopped.
    """
    if run.client is None:
        return run.each(step, lambda job: [job(_Solo())], jobs)
    from dpipe.cluster.dask_teams import run_on_workers

    with run.checking_new_workers():
        return run_on_workers(run.client, run.progress, step, jobs, size)

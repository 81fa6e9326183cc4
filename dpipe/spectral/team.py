"""The processes that solve one problem together.

Every member runs the same code on its own rows and makes the same calls to `send` in the same order, so
the numerics read as if there were one process.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import Protocol

import numpy as np

from dpipe.spectral.kernels import Array


class WorkerTeam(Protocol):
    @property
    def rank(self) -> int: ...

    @property
    def size(self) -> int: ...

    def send(self, outgoing: Mapping[int, Array]) -> None:
        """Begin an exchange: start to send arrays to some members. They must not be changed afterwards."""

    def receive(self, senders: Iterable[int]) -> dict[int, Array]:
        """Wait for the array that each of `senders` sends in the present exchange."""


def others(team: WorkerTeam) -> list[int]:
    return [rank for rank in range(team.size) if rank != team.rank]


def _send_to_all(team: WorkerTeam, array: Array) -> None:
    team.send(dict.fromkeys(others(team), array.copy()) if team.size > 1 else {})


def gather(team: WorkerTeam, part: Array) -> list[Array]:
    """Return every member's `part`, in the order of their ranks."""
    _send_to_all(team, part)
    parts = team.receive(others(team)) | {team.rank: part}
    return [parts[rank] for rank in range(team.size)]


def total(team: WorkerTeam, part: Array) -> Array:
    """Sum the members' parts. All members add them in the same order, and so get the same bits."""
    first, *rest = gather(team, part)
    return sum(rest, first)


def agree(team: WorkerTeam, compute: Callable[[], Array]) -> Array:
    """Call `compute` on the first member only, and return its result on every member."""
    if team.rank:
        team.send({})
        return team.receive([0])[0]
    result = compute()
    _send_to_all(team, result)
    return result


def eigh(team: WorkerTeam, matrix: Array) -> tuple[Array, Array]:
    """Return the eigenvalues, largest first, and eigenvectors of a symmetric matrix that all members hold.

    Only one member computes them, because two machines' LAPACKs may choose different signs.
    """
    stacked = agree(team, lambda: np.vstack(np.linalg.eigh(matrix)))
    return stacked[0, ::-1], stacked[1:, ::-1]

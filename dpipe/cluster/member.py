"""A Dask worker's place in a team, whose members send arrays straight to one another.

A round trip through the scheduler takes as long as a block product, so a job is one long task on each
member, and its messages use the workers' own connections. A sender does not wait for its messages to be
acknowledged, so an exchange takes the network's delay once, and not there and back.
"""

import asyncio
import concurrent.futures
import pickle
import threading
import time
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from distributed import Worker, get_worker, secede
from distributed.protocol.serialize import to_serialize
from numpy.typing import NDArray

from dpipe.cluster.scheduler import POLL_SECONDS
from dpipe.spectral.team import gather

Array = NDArray[Any]

# How long to wait for a worker to take up its place in a team.
JOIN_SECONDS = 120


class DisbandedError(Exception):
    """A team has lost a worker, or its job has been cancelled."""


@dataclass
class _Mailbox:
    """The messages that one team has sent to this worker, by sender and turn."""

    messages: dict[tuple[int, int], Array] = field(default_factory=dict)
    changed: threading.Condition = field(default_factory=threading.Condition)
    claimed: bool = False
    closed: bool = False


_mailboxes: dict[str, _Mailbox] = {}


def open_mailbox(team: str, worker: Worker) -> None:
    worker.handlers["dpipe_deliver"] = _deliver
    _mailboxes[f"{team} {worker.address}"] = _Mailbox()


def dismiss(team: str, worker: Worker) -> bool:
    """Tell a team's member on this worker to stop, and return whether none is at work any more."""
    if mailbox := _mailboxes.pop(f"{team} {worker.address}", None):
        with mailbox.changed:
            mailbox.closed = True
            mailbox.changed.notify_all()
    return not any(team in str(key) for key in worker.active_keys)


def _deliver(to: str, sender: int, turn: int, array: Array) -> None:
    if mailbox := _mailboxes.get(to):
        with mailbox.changed:
            mailbox.messages[sender, turn] = array
            mailbox.changed.notify_all()


def take_part(job: bytes, team: str, addresses: Sequence[str], rank: int) -> Any:
    """A member's task, whose key must contain the team's name."""
    mailbox = _mailboxes.get(f"{team} {addresses[rank]}")
    # Dask may run a task again, but the others cannot go back to the start with it.
    if mailbox is None or mailbox.claimed:
        raise DisbandedError
    mailbox.claimed = True
    try:
        member = WorkerMember(team, addresses, rank, mailbox)
        # Two fits on one cluster could otherwise each hold a thread that the other's team waits for.
        secede()
        gather(member, np.zeros(1))  # wait until every member has started
        # If the job cannot be unpickled here, that is a plain error. Inside Dask it would stop the worker.
        result = pickle.loads(job)(member)
        member.flush()
        return result
    finally:
        _mailboxes.pop(f"{team} {addresses[rank]}", None)


class WorkerMember:
    def __init__(self, team: str, addresses: Sequence[str], rank: int, mailbox: _Mailbox) -> None:
        self.rank = rank
        self.size = len(addresses)
        self.bytes_sent = 0
        self.turn = 0
        self._team = team
        self._addresses = addresses
        self._mailbox = mailbox
        self._worker = get_worker()
        self._task = self._worker.state.tasks[self._worker.get_current_task()]
        self._unacknowledged: deque[concurrent.futures.Future[None]] = deque()

    @property
    def scratch_folder(self) -> str:
        return str(self._worker.local_directory)

    def send(self, outgoing: Mapping[int, Array]) -> None:
        self._check()
        self.turn += 1
        loop = self._worker.loop.asyncio_loop  # type: ignore[attr-defined]
        for rank, array in outgoing.items():
            self.bytes_sent += array.nbytes
            self._unacknowledged.append(
                asyncio.run_coroutine_threadsafe(self._send(self._addresses[rank], self.turn, array), loop)
            )

    def receive(self, senders: Iterable[int]) -> dict[int, Array]:
        return {sender: self._receive(sender) for sender in senders}

    def flush(self) -> None:
        """Wait until every message has arrived. Another member would wait for ever for one that is lost."""
        while self._unacknowledged:
            concurrent.futures.wait(self._unacknowledged, POLL_SECONDS)
            self._check()

    async def _send(self, address: str, turn: int, array: Array) -> None:
        try:
            await self._worker.rpc(address).dpipe_deliver(
                to=f"{self._team} {address}", sender=self.rank, turn=turn, array=to_serialize(array)
            )
        except (OSError, RuntimeError) as error:  # the latter if this worker is closing
            raise DisbandedError(f"{self._addresses[self.rank]} cannot reach {address}") from error

    def _receive(self, sender: int) -> Array:
        mailbox = self._mailbox
        deadline = time.monotonic() + JOIN_SECONDS
        with mailbox.changed:
            while (sender, self.turn) not in mailbox.messages:
                self._check()
                if self.turn == 1 and time.monotonic() > deadline:
                    raise DisbandedError(f"{self._addresses[sender]} never joined")
                mailbox.changed.wait(POLL_SECONDS)
            return mailbox.messages.pop((sender, self.turn))

    def _check(self) -> None:
        # The scheduler cancels the tasks of a driver that has gone, and a worker without a scheduler closes.
        is_closing = self._worker.status.name in ("closing", "closed", "failed")
        if self._mailbox.closed or self._task.state == "cancelled" or is_closing:
            raise DisbandedError
        while self._unacknowledged and self._unacknowledged[0].done():
            self._unacknowledged.popleft().result()

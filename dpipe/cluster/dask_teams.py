"""Teams of Dask workers, whose members send arrays straight to one another.

A round trip through the scheduler takes as long as a block product, so a job is one long task on each
member, and its messages use the workers' own connections. A team that loses a member is disbanded, and
its job starts again on the workers that there are then.
"""

import asyncio
import pickle
import secrets
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
from distributed import Client, Future, KilledWorker, Worker, get_worker, secede
from distributed.protocol.serialize import to_serialize
from numpy.typing import NDArray

from dpipe.cluster.workers import Watchdog, Workers, list_workers, running, stuck_tasks, supervised
from dpipe.errors import FitError
from dpipe.progress import Progress
from dpipe.spectral.team import gather

Result = TypeVar("Result")
Array = NDArray[Any]

ATTEMPTS = 3
POLL_SECONDS = 0.5
# How long to wait for a worker to take up its place in a team.
JOIN_SECONDS = 120
# How long the members of a disbanded team get to notice.
LEAVE_SECONDS = 60
FETCH_SECONDS = 10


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


def _open_mailbox(team: str, dask_worker: Worker) -> None:
    dask_worker.handlers["dpipe_deliver"] = _deliver
    _mailboxes[team] = _Mailbox()


def _close_mailbox(team: str) -> None:
    if mailbox := _mailboxes.pop(team, None):
        with mailbox.changed:
            mailbox.closed = True
            mailbox.changed.notify_all()


def _deliver(team: str, sender: int, turn: int, array: Array) -> None:
    if mailbox := _mailboxes.get(team):
        with mailbox.changed:
            mailbox.messages[sender, turn] = array
            mailbox.changed.notify_all()


class WorkerMember:
    """A worker's place in a team."""

    def __init__(self, team: str, addresses: Sequence[str], rank: int) -> None:
        self.rank = rank
        self.size = len(addresses)
        self.bytes_sent = 0
        self._team = team
        self._addresses = addresses
        self._worker = get_worker()
        self._task = self._worker.state.tasks[self._worker.get_current_task()]
        self._turn = 0
        # Dask may run a task again, but the others cannot go back to the start with it.
        if team not in _mailboxes or _mailboxes[team].claimed:
            raise DisbandedError
        self._mailbox = _mailboxes[team]
        self._mailbox.claimed = True

    @property
    def scratch_folder(self) -> str:
        return str(self._worker.local_directory)

    def swap(self, outgoing: Mapping[int, Array], senders: Iterable[int]) -> dict[int, Array]:
        self._check()
        self._turn += 1
        loop = self._worker.loop.asyncio_loop  # type: ignore[attr-defined]
        sends = [asyncio.run_coroutine_threadsafe(self._send(*item), loop) for item in outgoing.items()]
        self.bytes_sent += sum(array.nbytes for array in outgoing.values())
        # The caller may change its arrays once this returns.
        for send in sends:
            while not send.done():
                self._check()
                with suppress(TimeoutError):
                    send.exception(POLL_SECONDS)
            send.result()
        return {sender: self._receive(sender) for sender in senders}

    async def _send(self, rank: int, array: Array) -> None:
        try:
            await self._worker.rpc(self._addresses[rank]).dpipe_deliver(
                team=self._team, sender=self.rank, turn=self._turn, array=to_serialize(array)
            )
        except OSError as error:
            raise DisbandedError(f"{self._addresses[rank]} cannot be reached: {error}") from error

    def _receive(self, sender: int) -> Array:
        mailbox = self._mailbox
        deadline = time.monotonic() + JOIN_SECONDS
        with mailbox.changed:
            while (sender, self._turn) not in mailbox.messages:
                self._check()
                if self._turn == 1 and time.monotonic() > deadline:
                    raise DisbandedError(f"{self._addresses[sender]} never joined")
                mailbox.changed.wait(POLL_SECONDS)
            return mailbox.messages.pop((sender, self._turn))

    def _check(self) -> None:
        # The scheduler cancels the tasks of a driver that has gone.
        if self._mailbox.closed or self._task.state == "cancelled":
            raise DisbandedError


def _take_part(job: bytes, team: str, addresses: Sequence[str], rank: int) -> Any:
    try:
        member = WorkerMember(team, addresses, rank)
        # Two fits on one cluster could otherwise each hold a thread that the other's team waits for.
        secede()
        gather(member, np.zeros(1))  # wait until every member has started
        # If the job cannot be unpickled here, that is a plain error. Inside Dask it would stop the worker.
        return pickle.loads(job)(member)
    finally:
        _close_mailbox(team)


@dataclass(frozen=True)
class _Team:
    name: str
    job: int
    addresses: list[str]
    futures: list[Future[Any]]


def run_on_workers(
    client: Client, progress: Progress, step: str, jobs: Sequence[Callable[[WorkerMember], Result]], size: int
) -> list[list[Result]]:
    waiting = deque(range(len(jobs)))
    attempts = [0] * len(jobs)
    results: dict[int, list[Result]] = {}
    teams: list[_Team] = []
    news = threading.Event()
    watchdog = Watchdog(client, step, progress.note)
    progress.advance(step, 0, len(jobs))

    def disband_all() -> None:
        for team in teams:
            _disband(client, team)

    with supervised(client, step, disband_all):
        while waiting or teams:
            news.clear()
            workers = watchdog.check() if teams else watchdog.await_running()
            stuck = stuck_tasks(client, workers)
            for team in list(teams):
                if by_rank := _results(team):
                    results[team.job] = by_rank
                    teams.remove(team)
                    progress.advance(step, len(results), len(jobs))
                elif loss := _loss(team, workers, stuck):
                    _disband(client, team)
                    teams.remove(team)
                    _allow_retry(progress, step, loss, attempts[team.job])
                    waiting.appendleft(team.job)
                    workers = watchdog.check()
            busy = {address for team in teams for address in team.addresses}
            free = [address for address in running(workers) if address not in busy]
            while waiting and free and len(free) >= min(size, len(free) + len(busy)):
                job = waiting.popleft()
                attempts[job] += 1
                teams.append(_form(client, jobs[job], job, free[:size]))
                for future in teams[-1].futures:
                    future.add_done_callback(lambda _: news.set())
                busy.update(free[:size])
                free = free[size:]
            if teams:
                news.wait(POLL_SECONDS)
    return [results[job] for job in range(len(jobs))]


def _form(client: Client, job: Callable[[WorkerMember], Any], index: int, addresses: list[str]) -> _Team:
    name = secrets.token_hex(8)
    # A member without a mailbox fails as it starts, and so the team is formed again.
    _tell(client, _open_mailbox, name, addresses)
    futures = [
        client.submit(_take_part, pickle.dumps(job), name, addresses, rank, workers=[address], pure=False)
        for rank, address in enumerate(addresses)
    ]
    return _Team(name, index, addresses, futures)


def _tell(client: Client, function: Callable[..., None], team: str, addresses: list[str]) -> None:
    if addresses:
        client.run(function, team, workers=addresses, on_error="ignore")


def _loss(team: _Team, workers: Workers, stuck: set[str]) -> str | None:
    """Return the reason to restart a team's job, or None if there is none. Raise the job's own error."""
    errors = [future.exception() for future in team.futures if future.status == "error"]
    for error in errors:
        if not isinstance(error, DisbandedError | KilledWorker):
            raise error
    if set(team.addresses) - set(workers) or any(future.cancelled() for future in team.futures):
        return "a worker stopped"
    if any(future.key in stuck for future in team.futures):
        return "Dask paused a worker"
    return (str(errors[0]) or "a worker stopped") if errors else None


def _allow_retry(progress: Progress, step: str, loss: str, attempts: int) -> None:
    if attempts == ATTEMPTS:
        raise FitError(
            f"The step '{step}' failed {ATTEMPTS} times: {loss}. Workers most often stop for lack of memory, "
            "so raise --memory-limit or add workers."
        )
    progress.note(f"Part of the step '{step}' starts again: {loss}.")


def _results(team: _Team) -> list[Any] | None:
    """Return every member's result, or None if some are not ready."""
    if all(future.status == "finished" for future in team.futures):
        # A result that went with its worker would be awaited for ever.
        with suppress(TimeoutError):
            return [future.result(FETCH_SECONDS) for future in team.futures]
    return None


def _disband(client: Client, team: _Team) -> None:
    """Stop the members that are left, and wait for them, so that none writes to the store afterwards."""
    deadline = time.monotonic() + LEAVE_SECONDS
    _tell(client, _close_mailbox, team.name, sorted(set(team.addresses) & set(list_workers(client))))
    while time.monotonic() < deadline:
        alive = list_workers(client)
        stuck = stuck_tasks(client, alive)
        places = zip(team.futures, team.addresses, strict=True)
        if all(future.done() or future.key in stuck or address not in alive for future, address in places):
            break
        time.sleep(POLL_SECONDS / 10)
    client.cancel(team.futures)

"""Forming teams of Dask workers, and watching them.

A team that loses a member is disbanded, and its job starts again on the workers that there are then.
"""

import pickle
import secrets
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from distributed import Client, Future, KilledWorker

from dpipe.cluster.member import DisbandedError, WorkerMember, dismiss, open_mailbox, take_part
from dpipe.cluster.scheduler import POLL_SECONDS, RESUME, demanding
from dpipe.cluster.workers import (
    ATTEMPTS,
    Watchdog,
    Workers,
    ask_workers,
    list_workers,
    running,
    stuck_tasks,
    supervised,
)
from dpipe.errors import FitError
from dpipe.progress import Progress

Result = TypeVar("Result")

# How long the members of a disbanded team get to notice.
LEAVE_SECONDS = 60
FETCH_SECONDS = 10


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

    with supervised(client, step, disband_all), demanding(client) as demand:
        while waiting or teams:
            news.clear()
            workers = watchdog.check()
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
                team = _form(client, jobs[waiting[0]], waiting[0], free[:size])
                free = free[size:]
                if team.addresses:
                    attempts[waiting.popleft()] += 1
                    teams.append(team)
                    busy.update(team.addresses)
                    for future in team.futures:
                        future.add_done_callback(lambda _: news.set())
            demand.set(len(busy) + size * len(waiting) if waiting else 0)
            if waiting or teams:
                news.wait(POLL_SECONDS)
    return [results[job] for job in range(len(jobs))]


def _form(client: Client, job: Callable[[WorkerMember], Any], index: int, candidates: list[str]) -> _Team:
    """Start a job on those candidates that answer. The scheduler may still list one that has gone."""
    name = secrets.token_hex(8)
    addresses = sorted(ask_workers(client, partial(open_mailbox, name), candidates))
    futures = [
        client.submit(
            take_part, pickle.dumps(job), name, addresses, rank, workers=[address], key=f"team-{name}-{rank}"
        )
        for rank, address in enumerate(addresses)
    ]
    return _Team(name, index, addresses, futures)


def _loss(team: _Team, workers: Workers, stuck: set[str]) -> str | None:
    """Return the reason to restart a team's job, or None if there is none. Raise the job's own error."""
    errors = [future.exception() for future in team.futures if future.status == "error"]
    for error in errors:
        if error is not None and not isinstance(error, DisbandedError | KilledWorker):
            raise error
    if any(future.cancelled() for future in team.futures):
        return "the scheduler restarted, or cancelled it"
    if set(team.addresses) - set(workers):
        return "a worker stopped"
    if any(future.key in stuck for future in team.futures):
        return "Dask paused a worker"
    return (str(errors[0]) or "a worker stopped") if errors else None


def _allow_retry(progress: Progress, step: str, loss: str, attempts: int) -> None:
    if attempts == ATTEMPTS:
        raise FitError(
            f"The step '{step}' failed {ATTEMPTS} times: {loss}. Workers most often stop for lack of memory, "
            f"so raise --memory-limit or add workers. They must also be able to reach one another. {RESUME}"
        )
    progress.note(f"Part of the step '{step}' starts again: {loss}.")


def _results(team: _Team) -> list[Any] | None:
    """Return every member's result, or None if some are not ready."""
    if all(future.status == "finished" for future in team.futures):
        # A result that went with its worker would be awaited for ever.
        with suppress(OSError, CancelledError):
            return [future.result(FETCH_SECONDS) for future in team.futures]
    return None


def _disband(client: Client, team: _Team) -> None:
    """Stop the members that are left, and wait for them, so that none writes to the store afterwards."""
    deadline = time.monotonic() + LEAVE_SECONDS
    left = set(team.addresses)
    while (left := left & set(list_workers(client))) and time.monotonic() < deadline:
        answers = ask_workers(client, partial(dismiss, team.name), left)
        left -= {address for address, has_stopped in answers.items() if has_stopped}
        time.sleep(POLL_SECONDS / 10)
    client.cancel(team.futures)

"""Clusters whose workers leave, pause or have yet to come, and schedulers that stop."""

import asyncio
import json
import logging
import threading
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import dask
import numpy as np
import pytest
from distributed import Client, LocalCluster, get_worker
from distributed.core import Status

from dpipe import jobs
from dpipe.cluster import scheduler, tasks
from dpipe.cluster.connection import start_cluster
from dpipe.cluster.run import Plan, Run, require_shared, stream
from dpipe.cluster.teams import run_in_teams
from dpipe.cluster.workers import WAIT_SETTING, ask_workers, list_workers, running
from dpipe.errors import FitError, InputError
from dpipe.progress import Progress
from dpipe.settings import Columns
from dpipe_storage.store import Store
from tests.living import QUICK, fit_here
from tests.servers import wait_for
from tests.tables import mixed, served

STEPS = {
    "each": lambda run, task: run.each("testing", task, [0, 1, 2]),
    "stream": lambda run, task: list(stream(run.client, task, [0, 1, 2])),
    "teams": lambda run, task: [
        result for (result,) in run_in_teams(run, "testing", [partial(alone, task, n) for n in range(3)], 1)
    ],
}
every_step = pytest.mark.parametrize("step", STEPS.values(), ids=STEPS)
# The workers are threads of this process, so tasks can reach this.
shared = {}


def alone(task, number, member):
    return task(number)


def double(number):
    return 2 * number


def set_off(number):
    """The first task does what the test has asked for, and ends only once that is done."""
    if action := shared.pop("action", None):
        action()
    return 2 * number


@pytest.fixture(autouse=True)
def quick_checks(monkeypatch):
    monkeypatch.setattr(tasks, "CHECK_SECONDS", 0.05)


@contextmanager
def threads(workers, folder):
    options = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    with (
        dask.config.set({"distributed.comm.timeouts.connect": "1s"}),
        LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            processes=False,
            memory_limit=0,
            scheduler_kwargs={"dashboard": False},
            silence_logs=logging.CRITICAL,
            **options,
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield cluster, Run(client, Store.create(folder), 0, Plan(2, 1 << 32, 1000))


def pause(worker):
    worker.status = Status.paused


@every_step
def test_a_step_without_workers_ends_and_says_so(step, tmp_path):
    with threads(0, tmp_path) as (_, run), dask.config.set({WAIT_SETTING: "100ms"}):
        with pytest.raises(FitError, match=r"no workers left.*rerun skips"):
            step(run, double)
        wait_for(lambda: not run.client.cluster.scheduler.tasks)


@every_step
def test_a_step_whose_last_worker_leaves_ends_and_says_so(step, tmp_path):
    with threads(1, tmp_path) as (cluster, run), dask.config.set({WAIT_SETTING: "100ms"}):
        shared["action"] = partial(cluster.sync, cluster.workers[0].close, executor_wait=False)
        with pytest.raises(FitError, match="no workers left"):
            step(run, set_off)


@every_step
def test_an_adaptive_cluster_is_made_to_start_workers(step, tmp_path):
    with threads(0, tmp_path) as (cluster, run):
        cluster.adapt(minimum=0, maximum=1, interval="50ms", wait_count=1000)
        assert step(run, double) == [0, 2, 4]


def test_joining_an_adaptive_cluster_starts_a_worker(tmp_path):
    with threads(0, tmp_path) as (cluster, run):
        with (
            dask.config.set({WAIT_SETTING: "100ms"}),
            pytest.raises(InputError, match="0 of 1 workers"),
            start_cluster(run.client),
        ):
            pass
        cluster.adapt(minimum=0, maximum=1, interval="50ms", wait_count=1000)
        with start_cluster(run.client) as joined:
            assert joined.size[0] == 1 and run.each("testing", double, [4]) == [8]


def meet(number):
    """Ends only once two workers have had a task."""
    result = set_off(number)
    shared["met"].add(get_worker().address)
    wait_for(lambda: len(shared["met"]) > 1)
    return result


@pytest.mark.slow
@every_step
def test_a_worker_that_joins_in_the_middle_of_a_step_gets_work(step, tmp_path):
    with threads(1, tmp_path) as (cluster, run):
        shared.update(met=set(), action=partial(cluster.scale, 2))
        assert step(run, meet) == [0, 2, 4]


@pytest.mark.slow
def test_jobs_that_wait_for_a_team_make_an_adaptive_cluster_grow(tmp_path):
    shared["met"] = set()
    with threads(0, tmp_path) as (cluster, run):
        cluster.adapt(minimum=0, maximum=2, interval="50ms")
        assert STEPS["teams"](run, meet) == [0, 2, 4]


class After(Progress):
    def __init__(self, action):
        self.action = action

    def finished(self, stage, seconds):
        self.action(stage)


def fit_on(client, store, after):
    jobs.fit(
        jobs.Host(client, After(after)),
        str(store),
        mixed(700),
        Columns(("action",)),
        QUICK | {"shard_rows": 300},
    )
    [pairs] = served(store).version.maps.spectra
    return pairs, json.loads((store / pairs.folder / "zarr.json").read_text())["attributes"]["workers"]


@pytest.mark.slow
def test_a_fit_shares_its_solve_with_a_worker_that_joined_after_it_began(tmp_path):
    def join(stage):
        if stage == "cells":
            cluster.scale(2)
            run.client.wait_for_workers(2)

    with threads(1, tmp_path / "unused") as (cluster, run):
        assert fit_on(run.client, tmp_path / "store", join)[1] == 2


@pytest.mark.slow
def test_a_fit_on_an_adaptive_cluster_starts_a_worker_keeps_it_between_stages_and_lets_it_go(tmp_path):
    def linger(stage):
        time.sleep(0.5)
        seen.append(set(list_workers(run.client)))

    seen = []
    with threads(0, tmp_path / "unused") as (cluster, run):
        cluster.adapt(minimum=0, maximum=1, interval="50ms", wait_count=1)
        pairs, _ = fit_on(run.client, tmp_path / "store", linger)
        wait_for(lambda: not list_workers(run.client))
    assert len(seen[0]) == 1 and all(workers == seen[0] for workers in seen)
    here = fit_here(tmp_path / "here", mixed(700), ("action",), shard_rows=300)
    assert pairs.eigenvalues == pytest.approx(served(here).version.maps.spectra[0].eigenvalues, abs=1e-5)


def count_held(number):
    return number, len(shared["scheduler"].tasks)


def test_the_scheduler_holds_only_a_few_of_a_steps_tasks_at_a_time(tmp_path, monkeypatch):
    monkeypatch.setattr(tasks, "OPEN_TASKS", 2)
    with threads(1, tmp_path) as (cluster, run):
        shared["scheduler"] = cluster.scheduler
        numbers, held = zip(*run.each("testing", count_held, range(40)), strict=True)
    assert numbers == tuple(range(40)) and max(held) < 20


class Adder:
    """Notes when it is pickled, and in which task it is unpickled."""

    def __init__(self, amounts):
        self.amounts = amounts

    def __call__(self, number):
        return number + int(self.amounts[number])

    def __getstate__(self):
        shared["pickled"] += 1
        return vars(self)

    def __setstate__(self, state):
        shared["unpickled"].append(get_worker().get_current_task())
        vars(self).update(state)


def test_what_a_steps_tasks_share_is_pickled_once_and_opened_only_by_workers(tmp_path):
    shared.update(pickled=0, unpickled=[])
    with threads(1, tmp_path) as (_, run):
        assert run.each("testing", Adder(10 * np.arange(5)), range(5)) == [0, 11, 22, 33, 44]
    assert shared["pickled"] == 1
    assert len(set(shared["unpickled"])) == len(shared["unpickled"]) == 5


def test_a_missing_file_is_blamed_on_a_worker_that_lacks_the_store(tmp_path, monkeypatch):
    with threads(1, tmp_path) as (_, run):
        with pytest.raises(FileNotFoundError):
            run.each("testing", Path.read_bytes, [tmp_path / "absent"])
        monkeypatch.setattr(Store, "has", lambda *_: False)
        with pytest.raises(InputError, match="cannot see the store"):
            run.each("testing", Path.read_bytes, [tmp_path / "absent"])


@every_step
def test_a_paused_worker_is_passed_over(step, tmp_path):
    with threads(2, tmp_path) as (cluster, run):
        run.client.run(lambda dask_worker: pause(dask_worker), workers=[min(list_workers(run.client))])
        wait_for(lambda: len(running(list_workers(run.client))) == 1)
        assert step(run, double) == [0, 2, 4]
        ask_workers(run.client, pause)
        with dask.config.set({WAIT_SETTING: "100ms"}), pytest.raises(FitError, match="paused every worker"):
            step(run, double)
        assert len(cluster.workers) == 2


@every_step
def test_a_task_leaves_a_worker_that_pauses_before_starting_it(step, tmp_path):
    with threads(2, tmp_path) as (cluster, run):
        first = min(cluster.workers.values(), key=lambda worker: worker.address)
        compute = first.stream_handlers["compute-task"]

        def pause_first(**message):
            pause(first)
            compute(**message)

        first.stream_handlers["compute-task"] = pause_first
        assert step(run, double) == [0, 2, 4]
        assert first.status == Status.paused and not first.state.executed_count


@every_step
def test_a_scheduler_that_stops_is_named(step, tmp_path):
    with threads(1, tmp_path) as (cluster, run):
        shared["action"] = partial(cluster.sync, cluster.scheduler.close)
        with pytest.raises(FitError, match=r"scheduler has stopped.*rerun skips"):
            step(run, set_off)


@pytest.mark.slow
@every_step
def test_a_step_goes_on_when_its_connection_to_the_scheduler_has_broken(step, tmp_path):
    def hang_up():
        broken.append(run.client.scheduler_comm)
        cluster.loop.add_callback(cluster.scheduler.client_comms[run.client.id].abort)
        wait_for(lambda: run.client.scheduler_comm is not broken[0])

    broken = []
    with threads(1, tmp_path) as (cluster, run):
        shared["action"] = hang_up
        assert step(run, set_off) == [0, 2, 4] and broken


@pytest.mark.slow
def test_a_scheduler_that_is_connected_but_silent_is_given_up(tmp_path, monkeypatch):
    async def never(**_):
        await asyncio.Event().wait()

    monkeypatch.setattr(scheduler, "SCHEDULER_SECONDS", 0.2)
    with threads(0, tmp_path) as (cluster, run):
        cluster.scheduler.handlers["identity"] = never
        with pytest.raises(FitError, match="scheduler has stopped"):
            list_workers(run.client)


def test_a_listed_worker_that_does_not_answer_is_no_error(tmp_path):
    with threads(2, tmp_path) as (cluster, run):
        silent, sound = cluster.workers.values()

        def hang_up(comm, **_):
            comm.abort()

        silent.handlers["run"] = hang_up
        require_shared(run.client, run.store)
        assert list(ask_workers(run.client, lambda worker: True)) == [sound.address]
        with pytest.raises(ZeroDivisionError):
            ask_workers(run.client, lambda worker: 1 / 0)


def fail_beside_a_slow_task(number):
    if number:
        shared["started"].wait()
        raise KeyError("broken")
    shared["started"].set()
    time.sleep(0.5)
    shared["ended"] = True


def test_a_failed_step_waits_for_its_running_tasks(tmp_path):
    shared.update(started=threading.Event(), ended=False)
    with threads(2, tmp_path) as (_, run):
        with pytest.raises(KeyError, match="broken"):
            run.each("testing", fail_beside_a_slow_task, [0, 1])
        assert shared["ended"]

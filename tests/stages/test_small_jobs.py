"""A small job runs in the calling process, and leaves that process as it was."""

import json
import os
import signal
import subprocess
import sys

import pytest
from threadpoolctl import threadpool_info, threadpool_limits
from typer.testing import CliRunner

import dpipe
from dpipe.cluster import clients, plan
from dpipe.cluster.plan import Shape, is_small
from dpipe.cluster.process import one_thread
from dpipe_app.cli.main import app
from tests.tables import mixed

QUICK = {"method": "paper", "epsilons": [0.5], "levels": [1]}


class StartedError(Exception):
    pass


@pytest.fixture
def no_workers(monkeypatch):
    def start(*size):
        raise StartedError

    monkeypatch.setattr(clients, "starting", start)


def threads():
    return {pool["filepath"]: pool["num_threads"] for pool in threadpool_info()}


def test_small_jobs_start_no_worker_and_leave_the_process_as_it_was(tmp_path, no_workers):
    def state():
        handlers = [signal.getsignal(each) for each in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)]
        return dict(os.environ), handlers, signal.pthread_sigmask(signal.SIG_BLOCK, [])

    store = tmp_path / "store"
    with threadpool_limits(2):
        before, limits = state(), threads()
        dpipe.fit(store, mixed(60), "action", **QUICK)
        dpipe.add(store, mixed(5, 1))
        assert dpipe.refit(store)["refit"]["version"] == 2
        assert dpipe.evaluate(store, mixed(20, 2))["rows"] == 20
        assert dpipe.groups(store, depth=1).tree
        assert state() == before
        assert limits.items() <= threads().items()


@pytest.mark.parametrize("options", [{"workers": 1}, {"memory_limit": "1GB"}])
def test_a_small_fit_starts_the_workers_that_it_is_asked_for(tmp_path, no_workers, options):
    with pytest.raises(StartedError):
        dpipe.fit(tmp_path / "store", mixed(60), "action", **QUICK, **options)


def test_a_job_that_grows_large_starts_workers(tmp_path, no_workers, monkeypatch):
    monkeypatch.setattr(plan, "SMALL_ACTIONS", 100)
    store, table = tmp_path / "store", tmp_path / "past.csv"
    mixed(60).to_csv(table, index=False)
    dpipe.fit(store, table, "action", **QUICK)
    with pytest.raises(StartedError):
        dpipe.evaluate(store, mixed(50, 1))
    mixed(200).to_csv(table, index=False)
    with pytest.raises(StartedError):
        dpipe.fit(store, table)
    dpipe.add(store, mixed(50, 1))
    with pytest.raises(StartedError):
        dpipe.refit(store)


def test_width_parts_and_unread_texts_each_make_a_job_large():
    assert is_small(Shape(10_000, 3, 384, 384, 1), 500)
    assert not is_small(Shape(10_000, 3, 384, 384, 1), 10_000)
    assert not is_small(Shape(10_000, 785, 784, 784, 1), 0)
    assert not is_small(Shape(10_000, 20, 10, 10, 10), 0)


def test_of_two_jobs_that_overlap_the_last_restores_the_threads():
    def blas():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    with threadpool_limits(2):
        before = blas()
        first, second = one_thread(), one_thread()
        first.__enter__()
        second.__enter__()
        first.__exit__(None, None, None)
        assert blas() == {1}
        second.__exit__(None, None, None)
        assert blas() == before


@pytest.mark.parametrize(("options", "in_process"), [([], True), (["--workers", "2"], False)])
def test_a_dry_run_says_where_the_fit_would_run(tmp_path, options, in_process):
    mixed(60).to_csv(table := tmp_path / "past.csv", index=False)
    command = ["fit", str(tmp_path / "store"), str(table), "--action", "action", "--dry-run", "--json"]
    planned = json.loads(CliRunner().invoke(app, [*command, *options], catch_exceptions=False).stdout)
    assert (planned["in_process"], planned["workers"]) == (in_process, 1 if in_process else 2)


@pytest.mark.slow
def test_a_small_fit_needs_no_main_guard_and_imports_nothing_for_large_ones(tmp_path):
    mixed(60).to_csv(tmp_path / "past.csv", index=False)
    (tmp_path / "script.py").write_text(
        "import sys, dpipe\n"
        "dpipe.fit('store', 'past.csv', 'action', levels=[1])\n"
        "print(sys.modules.keys() & {'dask', 'distributed', 'prefect', 'pynndescent'})\n"
    )
    run = subprocess.run([sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True)
    assert run.stdout == "set()\n", run.stderr

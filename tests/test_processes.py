"""Fits in a process that is told to end, or that may have no children."""

import multiprocessing
import os
import signal
import subprocess
import sys

import pytest

import dpipe
from dpipe.signals import cleanup_on_signal
from tests.living import QUICK, fit_here
from tests.stalling import stop_midway
from tests.tables import mixed

FROM_PYTHON = f'dpipe.fit("store", "past.csv", "action", workers=1, **{QUICK})'
COMMAND = "fit store past.csv --action action --method paper --workers 1 --no-prefect"
ESTIMATOR = "from dpipe.sklearn import DiffusionMap; DiffusionMap().fit([[x, x * x] for x in range(50)])"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("call", "kill", "number"),
    [
        (FROM_PYTHON, os.kill, signal.SIGTERM),
        (f"sys.argv[1:] = {COMMAND.split()}; main()", os.killpg, signal.SIGTERM),
        (ESTIMATOR, os.kill, signal.SIGHUP),
    ],
    ids=["python", "command", "estimator"],
)
def test_a_signal_leaves_no_scratch_files_and_no_process(tmp_path, call, kill, number):
    mixed(100).to_csv(tmp_path / "past.csv", index=False)
    with (tmp_path / "past.csv").open() as piped:
        status, errors = stop_midway(tmp_path, call, lambda pid: kill(pid, number), stdin=piped)
    assert status == -number and "Traceback" not in errors


def test_a_programs_own_handler_is_left_to_it():
    heard = []
    before = signal.signal(signal.SIGTERM, lambda number, _: heard.append(number))
    try:
        with cleanup_on_signal():
            signal.raise_signal(signal.SIGTERM)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        with cleanup_on_signal():
            assert callable(signal.getsignal(signal.SIGTERM))
        assert signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
    finally:
        signal.signal(signal.SIGTERM, before)
    assert heard == [signal.SIGTERM]


def test_a_signal_leaves_no_draft_of_an_output(tmp_path):
    script = """
import pathlib, signal
from dpipe.output import whole_file
with whole_file(pathlib.Path("decided.csv")) as draft:
    draft.touch()
    signal.raise_signal(signal.SIGTERM)
"""
    assert subprocess.run([sys.executable, "-c", script], cwd=tmp_path).returncode == -signal.SIGTERM
    assert not list(tmp_path.iterdir())


def fit_and_score(store):
    dpipe.fit(store, mixed(150), "action", **QUICK)
    return dpipe.evaluate(store, mixed(20, seed=1))["rows"]


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("method", ["fork", pytest.param("spawn", marks=pytest.mark.slow)])
def test_a_pools_worker_fits_what_any_process_would(tmp_path, method):
    expected = dpipe.open(fit_here(tmp_path / "here", mixed(150), ("action",))).decide_many(mixed(20, seed=1))
    with multiprocessing.get_context(method).Pool(1) as pool:
        assert pool.apply_async(fit_and_score, [tmp_path / "store"]).get(300) == 20
    decided = dpipe.open(tmp_path / "store").decide_many(mixed(20, seed=1))
    assert decided[["action", "action_confidence"]].equals(expected[["action", "action_confidence"]])

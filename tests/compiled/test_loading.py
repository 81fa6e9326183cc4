"""When a new process loads the kernels, and that it decides the same before, meanwhile and after."""

import os
import subprocess
import sys

import pytest

from tests.living import fit_here, halves

START = """
import os, sys, time, dpipe
from dpipe.compiled.loading import LOADER
base = dpipe.open(sys.argv[1])
def decide():
    return base.decide({"x0": 0.52, "x1": 0.3})
first = decide()
assert "numba" not in sys.modules
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    store = fit_here(tmp_path_factory.mktemp("loading") / "store", halves(200), ("action",), id="key")

    def run(script, **environment):
        command = [sys.executable, "-c", START + script, store]
        done = subprocess.run(
            command, env=os.environ | environment, capture_output=True, text=True, timeout=600
        )
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout.split()

    return run


@pytest.mark.slow
def test_a_busy_process_loads_them_meanwhile_and_so_does_a_child_that_it_forks_then(run):
    script = """
while LOADER._thread is None:
    assert decide() == first
child = os.fork()
limit = time.monotonic() + 120
while LOADER.kernels is None and time.monotonic() < limit:
    assert decide() == first
assert decide() == first and any(base._served._compiled_rounds.values())
if not child:
    os._exit(0)
print(os.waitpid(child, 0)[1])
"""
    assert run(script) == ["0"]


@pytest.mark.slow
def test_a_process_that_exits_while_they_load_exits_cleanly(run):
    run("while 'llvmlite.binding' not in sys.modules or not LOADER._is_importing: decide()")


def test_they_can_be_switched_off(run):
    script = "base.warm_up(); print(decide() == first, 'numba' in sys.modules)"
    assert run(script, DPIPE_COMPILED="0") == ["True", "False"]


@pytest.mark.slow
def test_they_are_compiled_where_no_cache_can_be_written(run, tmp_path):
    # Even root can make no folder below a file. Numba would also try the package's own.
    (blocked := tmp_path / "file").touch()
    script = """
base.warm_up()
print(decide() == first, any(base._served._compiled_rounds.values()))
print(LOADER.kernels.decide_rows.stats.cache_path)
"""
    environment = {
        "NUMBA_CACHE_DIR": f"{blocked}/numba",
        "NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator",
    }
    assert run(script, **environment) == ["True", "True", "None"]


@pytest.mark.slow
def test_a_thread_that_outlives_the_main_one_decides_a_table(run):
    script = """
import threading, pandas
base.warm_up()
table = pandas.DataFrame({"x0": [0.1] * 600, "x1": 0.3})
base.decide_many(table)
threading.Thread(target=lambda: (threading.main_thread().join(), print(len(base.decide_many(table))))).start()
"""
    assert run(script, OMP_NUM_THREADS="2") == ["600"]

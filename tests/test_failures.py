"""Workers and drivers that are killed, and a disk that fills."""

import os
import signal
import subprocess
import sys
from contextlib import suppress

import numpy as np
import psutil
import pytest
from distributed import WorkerPlugin

import dpipe
from dpipe.cluster.clients import connect
from dpipe.living.verify import verify
from dpipe.progress import Progress
from dpipe.query.info import describe
from tests.living import QUICK, copy_of, fit_here, numbered, refit_here
from tests.tables import mixed

STAGES = ["cells", "distance", "neighbors", "spectrum", "evaluate", "publish"]


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    store = fit_here(tmp_path_factory.mktemp("failures") / "store", numbered(500), id="key")
    dpipe.add(store, numbered(30, 1))
    return store


def decisions(store, version=None):
    return dpipe.open(store, version).decide_many(mixed(50, seed=9)).drop(columns="state")


class KillsItsWorker(WorkerPlugin):
    """Once in a shard's search and once amid the solver's products, whichever worker gets there."""

    def __init__(self, folder):
        self.folder = folder

    def setup(self, worker):
        from dpipe.graph.tree import BoxTree
        from dpipe.spectral.operator import Operator

        def deadly(function, name, is_time):
            def wrapped(instance, *arguments):
                with suppress(FileExistsError):
                    if is_time(instance):
                        (self.folder / name).mkdir()
                        os.kill(os.getpid(), signal.SIGKILL)
                return function(instance, *arguments)

            return wrapped

        BoxTree.search = deadly(
            BoxTree.search, "neighbors", lambda _: "searching exactly" in worker.get_current_task()
        )
        Operator.multiply = deadly(Operator.multiply, "solver", lambda operator: operator.products == 20)


@pytest.mark.slow
def test_a_fit_that_loses_workers_ends_with_the_same_result(tmp_path):
    (deaths := tmp_path / "deaths").mkdir()
    with connect(workers=2) as client:
        client.register_plugin(KillsItsWorker(deaths))
        troubled = dpipe.fit(
            tmp_path / "troubled", mixed(1500), "action", **QUICK, shard_rows=500, client=client
        )
    calm = dpipe.open(fit_here(tmp_path / "calm", mixed(1500), ("action",), shard_rows=500))
    assert {path.name for path in deaths.iterdir()} == {"neighbors", "solver"}
    np.testing.assert_allclose(troubled.eigenvalues(0.5), calm.eigenvalues(0.5), atol=1e-5)
    assert decisions(tmp_path / "troubled").equals(decisions(tmp_path / "calm"))


# It kills itself when the first stage that it has to build has written its files, but not yet its record.
# Each run lets one more stage finish first.
DYING_DRIVER = """
import os, signal, sys
from dpipe_storage.backends.folder import Folder
from tests.living import refit_here

flush = Folder.make_durable
def dying(files, folder):
    print(folder.removeprefix("stages/").partition("-")[0], flush=True)
    if folder.startswith(f"stages/{sys.argv[2]}-"):
        os.kill(os.getpid(), signal.SIGKILL)
    flush(files, folder)

Folder.make_durable = dying
refit_here(sys.argv[1], sys.argv[3] == "True")
"""


@pytest.mark.slow
@pytest.mark.parametrize("full", [False, True])
def test_a_driver_killed_in_each_stage_resumes_there(fitted, tmp_path, full):
    store, expected = copy_of(fitted, tmp_path), decisions(fitted)
    for before, stage in zip([None, *STAGES], [*STAGES, None], strict=True):
        command = [sys.executable, "-c", DYING_DRIVER, store, str(stage), str(full)]
        run = subprocess.run(command, capture_output=True, text=True)
        assert run.stdout.split() == list(filter(None, [before, stage])), run.stderr
        assert run.returncode == (-signal.SIGKILL if stage else 0)
        assert describe(store)["version"] == (1 if stage else 2)
        assert not stage or decisions(store).equals(expected)
    assert verify(str(store))["sound"]


def test_a_driver_killed_while_it_reads_a_table_adds_none_of_it(fitted, tmp_path):
    store = copy_of(fitted, tmp_path)
    numbered(40, 2).to_csv(table := tmp_path / "new.csv", index=False)
    script = """
import os, signal, sys, dpipe, dpipe_storage.backends.folder
dpipe_storage.backends.folder.Folder.make_durable = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
dpipe.add(*sys.argv[1:])
"""
    assert subprocess.run([sys.executable, "-c", script, store, table]).returncode == -signal.SIGKILL
    assert describe(store)["experiences"] == 530 and verify(str(store))["sound"]
    assert dpipe.add(store, table)["added"] == 40


@pytest.fixture
def small_disk(tmp_path):
    (disk := tmp_path / "disk").mkdir()
    if subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=16m", "tmpfs", disk], capture_output=True
    ).returncode:
        pytest.skip("mounting a small disk takes root")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


def test_a_full_disk_is_named_and_the_rerun_resumes(fitted, small_disk):
    store, ballast = copy_of(fitted, small_disk), small_disk / "ballast"

    class Fills(Progress):
        def finished(self, stage, seconds):
            if stage == "neighbors":
                ballast.write_bytes(bytes(psutil.disk_usage(str(small_disk)).free))

    with pytest.raises(dpipe.StoreError, match="is full"):
        refit_here(store, progress=Fills())
    with pytest.raises(dpipe.StoreError, match="is full"):
        dpipe.add(store, numbered(5, 2))
    assert decisions(store).equals(decisions(fitted)) and verify(str(store))["sound"]
    ballast.unlink()
    assert refit_here(store).outcome == "served"
    assert [len(list(store.glob(f"stages/{stage}-*.json"))) for stage in STAGES] == [2] * 6

import os
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pytest

from dpipe.cluster.clients import connect
from dpipe.cluster.member import DisbandedError
from dpipe.cluster.run import Plan, Run
from dpipe.cluster.teams import run_in_teams
from dpipe.errors import FitError
from dpipe.progress import Progress
from dpipe.settings import MapSettings, Settings
from dpipe.spectral.operator import Operator
from dpipe.spectral.team import total
from dpipe.stages.spectrum.stage import find_spectrum
from dpipe_storage.arrays import read_array
from dpipe_storage.store import Store
from tests.spectral import graphs
from tests.spectral.stored import write_graph

pytestmark = pytest.mark.slow


@dataclass
class Notes(Progress):
    heard: list = field(default_factory=list)

    def note(self, message):
        self.heard.append(message)


def run_on(client, folder):
    plan = Plan(workers=2, worker_memory=1 << 32, shard_rows=1000)
    return Run(client, Store.create(folder), 0, plan, Notes())


def add_ranks(offset, member):
    return int(total(member, np.array([offset + member.rank]))[0])


def fail_on_one(error, member):
    if member.rank:
        raise error
    return add_ranks(0, member)


def die_once(marker):
    """Make the worker that runs this exit in the middle of its next solve."""
    multiply = Operator.multiply

    def doomed(operator, *arguments):
        if operator.products == 20:
            marker.touch()
            os._exit(1)
        multiply(operator, *arguments)

    Operator.multiply = doomed


@pytest.mark.parametrize(("size", "expected"), [(1, [[0], [10], [20]]), (5, [[1, 1], [21, 21], [41, 41]])])
def test_jobs_run_on_teams_of_the_workers_there_are(client, tmp_path, size, expected):
    jobs = [partial(add_ranks, offset) for offset in (0, 10, 20)]
    assert run_in_teams(run_on(client, tmp_path), "sums", jobs, size) == expected


def test_one_members_error_is_raised_and_frees_the_others(client, tmp_path):
    with pytest.raises(KeyError, match="broken"):
        run_in_teams(run_on(client, tmp_path), "sums", [partial(fail_on_one, KeyError("broken"))], 2)
    assert not any(client.run(lambda dask_worker: len(dask_worker.active_threads)).values())


def test_a_team_that_keeps_breaking_is_given_up(client, tmp_path):
    with pytest.raises(FitError, match="failed 3 times"):
        run_in_teams(run_on(client, tmp_path), "sums", [partial(fail_on_one, DisbandedError())], 2)


def test_a_worker_that_dies_costs_time_and_nothing_else(tmp_path):
    with connect(workers=2) as client:
        run = run_on(client, tmp_path / "store")
        settings = Settings(epsilons=(0.2,), levels=(1,)).only(MapSettings)
        nodes, graph = write_graph(run.store, graphs.cloud(1000), shards=3)
        [calm] = find_spectrum(run, settings, nodes, graph, "calm").spectra
        client.run(die_once, tmp_path / "died", workers=list(client.nthreads())[:1])
        [troubled] = find_spectrum(run, settings, nodes, graph, "troubled").spectra
    assert (tmp_path / "died").exists()
    assert any("starts again" in note for note in run.progress.heard)
    np.testing.assert_allclose(troubled.eigenvalues, calm.eigenvalues, atol=1e-6)
    psi = [read_array(run.store, f"{pairs.folder}/psi") for pairs in (calm, troubled)]
    np.testing.assert_allclose(*psi, atol=0.01 * np.abs(psi[0]).max())

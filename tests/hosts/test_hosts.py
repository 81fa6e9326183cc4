"""A scheduler, three workers, a driver and a bucket, on six hosts that share nothing but read-only code."""

import shlex
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import pytest

import dpipe
from dpipe.cluster.connection import IN_PROCESS
from tests.emulators import installed
from tests.hosts import bucket
from tests.hosts.checkout import VARIABLES, add_host, call_on, run_on, served_version
from tests.hosts.image import PROJECT
from tests.hosts.network import network, obstacle
from tests.living import numbered
from tests.servers import PATIENCE_SECONDS, program, running, wait_for
from tests.tables import spirals

pytestmark = pytest.mark.slow

TABLES = {
    "past": numbered(1200).drop(columns="gear"),
    "later": numbered(150, 1).drop(columns="gear"),
    "new": numbered(200, 2).drop(columns="gear"),
    # These are decided in a map, so their answers depend on the solve.
    "spirals": spirals(1200),
    "new-spirals": spirals(200, seed=1),
}
# On a busy machine, a worker may be slower to answer than Dask expects.
PATIENT = {"DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT": "90s"}
ON_THE_CLUSTER = ("--scheduler", "tcp://scheduler:8786", "--workers", "3", "--no-prefect")


class Site:
    def __init__(self, stack, folder):
        self.stack = stack
        self.folder = folder
        self.network = stack.enter_context(network(folder / "mounts"))
        self.variables = stack.enter_context(bucket.serving(self.network, folder / "bucket"))
        self.scheduler = add_host(self.network, "scheduler")
        self.driver = add_host(self.network, "driver")
        self.workers = [add_host(self.network, f"worker{number}") for number in range(3)]
        for host in (self.driver, *self.workers):
            self.network.name(host, [host, self.scheduler])
        self.start_scheduler()
        worker = [str(program("dask")), "worker", "tcp://scheduler:8786", "--nthreads=1", "--no-dashboard"]
        worker += ["--memory-limit=2GB", "--preload=tests.hosts.holding"]
        for host in self.workers:
            # A worker ends with its scheduler. This starts it again, as Docker or systemd would.
            self.start(host, "sh", "-c", f"while sleep 1; do {shlex.join(worker)}; done")
        self.call(bucket.write_tables, TABLES)

    def start(self, host, *words):
        log = self.stack.enter_context((self.folder / f"{host.name}.log").open("ab"))
        keys = {} if host is self.scheduler else self.variables
        options = {"env": VARIABLES | PATIENT | keys, "stdout": log, "stderr": log}
        return self.stack.enter_context(running(*host.command(*words), **options))

    def start_scheduler(self):
        self.scheduling = self.start(self.scheduler, program("dask"), "scheduler", "--no-dashboard")

    def call(self, function, *arguments):
        return call_on(self.driver, self.variables, partial(function, *arguments))

    def dpipe(self, *words):
        run_on(self.driver, self.variables, program("dpipe"), *words)

    def assert_fitted_like(self, store, here):
        found = self.call(served_version, store)
        expected = served_version(here)
        assert found.nodes.count == expected.nodes.count and found.graph.edges == expected.graph.edges
        for ours, theirs in zip(found.maps.spectra, expected.maps.spectra, strict=True):
            assert ours.eigenvalues == pytest.approx(theirs.eigenvalues, abs=2e-5)

    def assert_decides_like(self, store, here, table):
        answers = f"{store}-answers/"
        self.dpipe("decide", store, f"s3://bucket/{table}.parquet", "--output", answers, *ON_THE_CLUSTER)
        found = self.call(bucket.read_answers, answers)
        expected = dpipe.open(here).decide_many(TABLES[table])
        assert found["action"].tolist() == expected["action"].tolist() and found["action"].nunique() == 2
        assert found["action_confidence"].tolist() == pytest.approx(
            expected["action_confidence"].tolist(), abs=1e-3
        )


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    if reason := obstacle():
        pytest.skip(reason)
    installed("weed")
    folder = tmp_path_factory.mktemp("hosts")
    # Before any host borrows the code, so that they all find the kernels compiled.
    dpipe.fit(folder / "whole", TABLES["past"], "action", id="key", shard_rows=400, client=IN_PROCESS)
    with ExitStack() as stack:
        yield Site(stack, folder)


def test_the_hosts_share_no_folder(site):
    for folder in ("/tmp", PROJECT):
        run_on(site.driver, {}, "touch", f"{folder}/written-by-the-driver")
        for seen in (site.workers[0].path(folder), Path(folder)):
            assert not (seen / "written-by-the-driver").exists()


def test_six_hosts_fit_refit_and_decide_as_one_process_does(site):
    here = site.folder / "whole"
    store = "s3://bucket/whole"
    options = shlex.split("--action action --id key --shard-rows 400")
    site.dpipe("fit", store, "s3://bucket/past.parquet", *options, *ON_THE_CLUSTER)
    site.assert_fitted_like(store, here)

    site.dpipe("add", store, "s3://bucket/later.parquet")
    site.dpipe("refit", store, *ON_THE_CLUSTER)
    dpipe.add(here, TABLES["later"])
    assert dpipe.refit(here, client=IN_PROCESS)["refit"]["outcome"] == "served"
    site.assert_fitted_like(store, here)
    site.assert_decides_like(store, here, "new")


def test_a_fit_survives_a_worker_that_is_cut_off_and_a_restart_of_the_scheduler(site):
    here = site.folder / "calm"
    store = "s3://bucket/troubled"
    settings = {"method": "paper", "epsilons": [0.03], "levels": [64], "shard_rows": 400}
    dpipe.fit(here, TABLES["spirals"], "action", client=IN_PROCESS, **settings)
    assert served_version(here).serving.maps
    options = shlex.split("--action action --method paper --epsilons 0.03 --levels 64 --shard-rows 400")
    survivor, _, lost = site.workers
    lost.path("/tmp/hold-3").touch()
    survivor.path("/tmp/hold-2").touch()
    fit = site.start(
        site.driver, program("dpipe"), "fit", store, "s3://bucket/spirals.parquet", *options, *ON_THE_CLUSTER
    )

    wait_for(lost.path("/tmp/held").exists, fit)
    site.network.cut_off(lost)
    lost.path("/tmp/hold-3").unlink()

    # The other two have started the solve again.
    wait_for(survivor.path("/tmp/held").exists, fit)
    site.scheduling.children()[0].kill()
    site.scheduling.wait(PATIENCE_SECONDS)
    site.start_scheduler()
    wait_for(lambda: "scheduler restarted" in (site.folder / "driver.log").read_text(), fit)
    survivor.path("/tmp/hold-2").unlink()

    assert fit.wait(PATIENCE_SECONDS) == 0, (site.folder / "driver.log").read_text()
    site.assert_fitted_like(store, here)
    site.network.connect(lost)
    site.assert_decides_like(store, here, "new-spirals")
    site.dpipe("verify", store)

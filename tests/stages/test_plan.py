import gzip
import sys
from pathlib import Path

import dask
import numpy as np
import pytest

import dpipe
from benchmarks.inputs import manifold
from benchmarks.measure import DPIPE, measure
from dpipe.cluster.connection import IN_PROCESS, start_cluster
from dpipe.cluster.plan import Shape, make_plan, project
from dpipe.ingest.sources.gather import gather
from dpipe.progress import Progress
from dpipe.settings import ClusterOptions, Columns, Settings
from dpipe.space.schema import Roles
from dpipe.stages import pipeline
from dpipe.stages.preview import estimate, preview
from dpipe_storage.store import Store
from tests.living import fit_here, refit_here
from tests.tables import frame_of, mixed


@pytest.mark.parametrize(("millions", "measured"), [(1, 0.65e9), (30, 43.7e9)])
def test_the_disk_to_expect_is_near_what_large_fits_took(millions, measured):
    shape = Shape(millions * 10**6, 36, 34, 34, 2)
    settings = Settings(method="paper", epsilons=(0.3,))
    expected = project(shape, settings, make_plan(shape, settings, 2, 1_500_000_000)).expected_disk_peak
    assert measured / 1.5 < expected < 1.5 * measured


def test_shards_shrink_to_fit_wide_rows():
    narrow, wide = (Shape(10**6, width + 1, width, width, 1) for width in (34, 784))
    plans = [make_plan(shape, Settings(), 2, 1_500_000_000) for shape in (narrow, wide)]
    assert plans[1].shard_rows < plans[0].shard_rows
    assert project(wide, Settings(), plans[1]).worker_peak <= 1_200_000_000


def test_too_little_memory_for_a_shard_is_refused_with_both_numbers_before_any_work(tmp_path):
    with pytest.raises(dpipe.InputError, match=r"A shard of 2,048 .* needs [\d,]+ MB .* limit is 800 MB"):
        dpipe.fit(
            tmp_path / "store", mixed(20_000), "action", neighbors=5000, memory_limit="800MB", workers=1
        )
    assert not (tmp_path / "store").exists()


def test_too_little_memory_to_learn_the_distance_is_refused_but_serves_the_papers_method():
    shape = Shape(20_000, 17, 16, 16, 1)
    with pytest.raises(dpipe.InputError, match=r"Learning the distance needs .* 600 MB.* --method paper"):
        make_plan(shape, Settings(), 2, 600_000_000)
    assert make_plan(shape, Settings(method="paper"), 2, 600_000_000).workers == 2
    least = project(shape, Settings(), make_plan(shape, Settings(), 2, 10**9)).least_worker_memory
    assert make_plan(shape, Settings(), 2, least).worker_memory == least


def test_learning_must_fit_below_the_share_at_which_dask_kills_a_worker():
    shape, kills_at = Shape(20_000, 17, 16, 16, 1), dask.config.get("distributed.worker.memory.terminate")
    with pytest.raises(dpipe.InputError, match=r"Learning the distance needs 742 MB .* 700 MB"):
        make_plan(shape, Settings(), 2, 700_000_000)
    least = project(shape, Settings(), make_plan(shape, Settings(), 2, 10**9)).least_worker_memory
    assert project(shape, Settings(), make_plan(shape, Settings(), 2, least)).worker_peak <= kills_at * least


def test_too_few_workers_for_the_spectrum_are_refused():
    shape = Shape(10**8, 36, 34, 34, 2)
    with pytest.raises(dpipe.InputError, match="add --workers"):
        make_plan(shape, Settings(), 2, 1_500_000_000)
    assert make_plan(shape, Settings(), 100, 4_000_000_000).workers == 100


def test_thirty_million_rows_at_one_epsilon_are_planned_for_two_small_workers():
    shape, settings = Shape(30_000_000, 36, 34, 34, 2), Settings(method="paper", epsilons=(0.3,))
    assert project(shape, settings, make_plan(shape, settings, 2, 1_500_000_000)).worker_peak <= 1.2e9


def test_too_little_disk_is_refused(tmp_path):
    settings = Settings(
        epsilons=tuple(range(1, 1001)), levels=tuple(range(1, 10_001)), components=512, materialize=True
    )
    with pytest.raises(dpipe.InputError, match="MB are free"):
        preview(str(tmp_path), gather(mixed(20_000)), Columns(("action",)), settings, (2, 10**10))


def test_a_disk_limit_refuses_a_fit_with_both_numbers_before_any_work(tmp_path):
    with pytest.raises(dpipe.InputError, match=r"may need \d{3} MB of disk, and --disk-limit is 20 MB"):
        dpipe.fit(tmp_path / "store", mixed(5000), "action", disk_limit="20MB")
    with pytest.raises(dpipe.InputError, match="--disk-limit is 'plenty'"):
        dpipe.fit(tmp_path / "store", mixed(50), "action", disk_limit="plenty")
    assert not (tmp_path / "store").exists()


def test_the_store_keeps_its_disk_limit_and_what_it_holds_counts(tmp_path):
    store = fit_here(tmp_path / "store", mixed(60), disk_limit="3MB")
    (store / "reports").mkdir()
    (store / "reports" / "large.html").write_bytes(bytes(2_000_000))
    with pytest.raises(dpipe.InputError, match=r"--disk-limit is 3 MB.*prune the store, which holds 2 MB"):
        refit_here(store, full=True)
    fit_here(store, disk_limit="none")


def test_the_forecast_sees_repeated_situations_and_the_values_of_the_action(tmp_path):
    def plan(situations, values):
        rows = np.arange(200_000)
        table = frame_of(np.outer(rows % situations, np.ones(10)), action=rows % values)
        return preview(str(tmp_path), gather(table), Columns(("action",)), Settings(), (2, 10**10))

    plain, repeated, many = plan(200_000, 2), plan(100, 2), plan(200_000, 12)
    assert repeated["bytes"]["disk_peak"] == plain["bytes"]["disk_peak"]
    assert repeated["bytes"]["expected_disk_peak"] < 0.6 * plain["bytes"]["expected_disk_peak"]
    assert many["seconds"]["distance"] > 1.5 * plain["seconds"]["distance"]


@pytest.mark.slow
def test_the_disk_at_its_peak_is_near_the_forecast_and_hardly_above_the_finished_store(tmp_path, monkeypatch):
    monkeypatch.setattr("dpipe.cluster.plan.EXACT_WORK", 0)
    store = tmp_path / "store"
    sizes = []

    class Watching(Progress):
        def advance(self, step, done, total):
            if done == total:
                sizes.append(Store.at(store).size(""))

    sources, columns = gather(manifold(40_000, 0)), Columns(("first", "second"))
    settings = Settings(method="paper", epsilons=(0.6,), levels=(1,), shard_rows=10_000)
    planned = preview(str(store), sources, columns, settings, IN_PROCESS.size)["bytes"]
    pipeline.fit(str(store), sources, columns, settings, IN_PROCESS, Watching())
    assert max(sizes) < min(planned["disk_peak"], 1.05 * Store.at(store).size(""))
    assert max(sizes) == pytest.approx(planned["expected_disk_peak"], rel=0.2)


@pytest.mark.parametrize("name", ["past.csv", "past.csv.gz"])
def test_rows_are_estimated_from_the_start_of_a_file(tmp_path, monkeypatch, name):
    monkeypatch.setattr("dpipe.ingest.formats.streams.SAMPLE_BYTES", 1 << 21)
    text = mixed(80_000).to_csv(index=False).encode()
    (tmp_path / name).write_bytes(gzip.compress(text, 1) if name.endswith("gz") else text)
    (source,) = gather(tmp_path / name)
    found = estimate(source, Roles())
    assert source.estimate_rows() == pytest.approx(80_000, rel=0.1)
    assert found.words == {"weather": 3, "night": 2, "action": 2, "gear": 4}


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="peak memory is read from /proc")
@pytest.mark.parametrize(
    ("rows", "features", "actions", "sharded"),
    [(70_000, 200, 2, True), (15_000, 10, 20, False)],
    ids=["a shard takes most", "learning takes most"],
)
def test_the_measured_peak_and_store_stay_under_the_projection(tmp_path, rows, features, actions, sharded):
    random = np.random.default_rng(0)
    points = np.sin(random.random((rows, 3)) @ random.normal(size=(3, features))).astype(np.float32)
    action = points[:, 0].argsort().argsort() * actions // rows
    frame_of(points, action=action).to_parquet(tmp_path / "past.parquet")
    command = [DPIPE, "fit", tmp_path / "store", tmp_path / "past.parquet", "--action", "action", "--json"]
    command += ["--epsilons", "1", "--levels", "1", "--workers", "2", "--memory-limit", "1GB", "--no-prefect"]
    planned = measure(*command, "--dry-run").result
    assert not (tmp_path / "store").exists()
    run = measure(*command)
    assert (run.result["graph"]["shards"] > 1) == sharded
    assert planned["bytes"]["worker_peak"] / 2 < run.worker < planned["bytes"]["worker_peak"]
    assert sum(path.stat().st_size for path in (tmp_path / "store").rglob("*")) < planned["bytes"]["store"]


@pytest.mark.slow
def test_thirty_parts_that_are_missing_in_their_own_rows_fit_within_the_plan(tmp_path):
    random = np.random.default_rng(0)
    points = random.random((6000, 6))
    parts = {
        f"part{index}": np.where(
            random.random(6000) < 0.3, None, np.array([*"abc"])[(3 * points[:, index % 6]).astype(int)]
        )
        for index in range(30)
    }
    sources, columns = gather(frame_of(points, **parts)), Columns(tuple(parts))
    settings, store = Settings(method="paper", epsilons=(0.5,), levels=(1, 8)), str(tmp_path / "store")
    with start_cluster(ClusterOptions(1, "800MB")) as cluster:
        planned = preview(store, sources, columns, settings, cluster.size)["bytes"]["worker_peak"]
        workers = set(cluster.client().nthreads())
        pipeline.fit(store, sources, columns, settings, cluster, Progress())
        peaks = cluster.client().run(
            lambda: Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]
        )
    assert set(peaks) == workers and 1024 * int(*peaks.values()) <= planned

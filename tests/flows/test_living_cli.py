import json

import pytest

from dpipe import jobs
from dpipe.progress import Progress
from dpipe.query.serving.question import DecideOptions
from dpipe.settings import ClusterOptions
from tests.living import copy_of, fit_here, numbered


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    return fit_here(tmp_path_factory.mktemp("living") / "store", numbered(500), id="key")


@pytest.fixture
def store(fitted, tmp_path):
    return copy_of(fitted, tmp_path)


@pytest.mark.slow
def test_a_store_through_its_life(dpipe_command, store, scheduler, tmp_path):
    def says(*arguments, status=0):
        code, out, error = dpipe_command(arguments[0], store, *arguments[1:])
        assert code == status, error
        return out + error

    cluster, new, wild = (
        ["--scheduler", scheduler, "--no-prefect"],
        tmp_path / "new.csv",
        tmp_path / "wild.csv",
    )
    numbered(40, 1).to_csv(new, index=False)
    numbered(1500, 2).assign(action="go").to_csv(wild, index=False)
    assert "Nothing is new" in says("refit")
    assert "Added 40 experiences" in says("add", new)
    assert "40 rows have been added" in says("info")
    assert "Version 2 is an incremental fit" in says("refit", *cluster)
    says("add", wild)
    rejected = says("refit", *cluster, status=3)
    assert "kept but not served" in rejected and "wild.csv is held back" in rejected
    assert [line.split()[-1] for line in says("info").splitlines()[-3:]] == ["kept", "served", "rejected"]
    assert "Accepted 1,500 experiences" in says("accept", wild)
    assert "Withdrew 1,501 experiences" in says("withdraw", "0-0", "--ids-from", wild)
    assert "Version 1 is served, in place of 2" in says("rollback")
    assert "stay for readers" in says("prune", "--keep", "0")
    assert "sound" in says("verify")
    assert json.loads(dpipe_command("export", store, tmp_path / "map.csv", "--map", "--json")[1]) == {
        "rows": 499
    }
    next(store.glob("batches/*/floats/c.*")).unlink()
    assert "cannot be rebuilt" in says("verify", status=1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["withdraw"], "Name what to withdraw"),
        (["withdraw", "--table", "frames"], "latest first, are 'frame'"),
        (["rollback", "7"], "no version 7"),
        (["prune", "--keep", "-1"], "0 or more"),
        (["export", "out.xlsx"], ".parquet or .csv"),
        (["export", "out.csv", "--epsilon", "9"], "no map for epsilon 9"),
        (["serve", "--inbox", "nowhere", "--cron", "* * * * *"], "no folder nowhere"),
    ],
)
def test_a_mistake_is_named(dpipe_command, store, arguments, message):
    status, out, error = dpipe_command(arguments[0], store, *arguments[1:])
    assert (status, out) == (2, "") and message in error


def test_batch_decisions_are_written_as_the_command_prints_them(dpipe_command, store, scheduler, tmp_path):
    numbered(30, 1).to_csv(table := tmp_path / "new.csv", index=False)
    cluster, output = ClusterOptions(scheduler=scheduler), tmp_path / "decided.csv"
    assert jobs.decide(
        jobs.Host(cluster, Progress()), str(store), str(table), str(output), DecideOptions()
    ) == {"rows": 30}
    assert output.read_text() == dpipe_command("decide", store, table)[1]

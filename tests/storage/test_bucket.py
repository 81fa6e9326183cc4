import json
import os
import subprocess
from contextlib import ExitStack
from datetime import timedelta

import httpx
import pandas as pd
import pyarrow.fs
import pytest

import dpipe
from dpipe.living import upkeep
from dpipe_storage.arrays import write_array
from dpipe_storage.backends.cache import shared_cache
from dpipe_storage.mapped import map_chunk
from dpipe_storage.store import Store
from tests.emulators import KEY, SECRET, clients_of, moto
from tests.living import fit_here, numbered, stored
from tests.servers import LOOPBACK, free_port, program, running

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def variables(tmp_path_factory):
    with moto(tmp_path_factory.mktemp("moto")) as variables:
        yield variables


@pytest.fixture(autouse=True)
def endpoint(variables, tmp_path):
    with clients_of(variables, tmp_path / "cache"):
        yield variables["AWS_ENDPOINT_URL"]


def test_every_command_on_separate_workers_that_share_only_the_bucket(tmp_path):
    url, port, said = "s3://bucket/team/store", free_port(), []
    address, loopback = (
        f"tcp://{LOOPBACK}:{port}",
        ["--host", LOOPBACK, "--dashboard-address", f"{LOOPBACK}:0"],
    )
    cluster = ["--scheduler", address, "--workers", "2", "--no-prefect"]

    def command(name, *arguments, status=0):
        run = subprocess.run(
            [program("dpipe"), name, url, *arguments], cwd=tmp_path, capture_output=True, text=True
        )
        assert run.returncode == status, run.stderr
        said.append(run.stdout + run.stderr)
        return json.loads(run.stdout) if "--json" in arguments else run.stdout

    past = numbered(500)
    # The first row's action comes late, which leaves the re-fit incremental.
    past.assign(action=past["action"].where(past.index > 0)).to_csv(tmp_path / "past.csv", index=False)
    pd.concat([numbered(30, 1), past[:1]]).to_csv(tmp_path / "new.csv", index=False)
    with ExitStack() as stack:
        stack.enter_context(running(program("dask"), "scheduler", "--port", port, *loopback, port=port))
        for name in ("one", "other"):
            (home := tmp_path / name).mkdir()
            own = os.environ | {"DPIPE_CACHE": str(home)}
            stack.enter_context(
                running(program("dask"), "worker", address, "--nthreads", 1, *loopback, cwd=home, env=own)
            )
        quick = ["--method", "paper", "--epsilons", "0.5", "--levels", "1", "--shard-rows", "300"]
        command("fit", "past.csv", "--action", "action", "--id", "key", *quick, *cluster)
        assert command("add", "new.csv", "--json") == {"added": 30, "replaced": 1, "experiences": 530}
        assert "new.csv:1" in command("decide", "new.csv").splitlines()[1]
        done = command("refit", "--json", *cluster)
        assert (done["version"], done["incremental"], done["fitted_experiences"]) == (2, True, 530)
        assert command("decide", "new.csv", *cluster) == command("decide", "new.csv")
        assert command("evaluate", "new.csv", "--json", *cluster)["overlap"] == 31
    command("withdraw", "1-0")
    assert command("export", "all.parquet", "--json") == {"rows": 529}
    assert command("rollback", "--json")["version"] == 1
    assert command("prune", "--keep", "0", "--grace", "0", "--json")["versions"] == [2]
    assert command("verify", "--json")["sound"]

    files = Store.open(url).files
    keys = [key for folder in files.names("") for key in files.walk(folder)]
    written = b"".join(piece for key in keys if key.endswith(".json") for piece in files.pieces(key)).decode()
    assert all(secret not in text for secret in (KEY, SECRET) for text in [written, *said])
    files.remove(chunk := next(key for key in keys if key.endswith("psi/c.0.0")))
    assert chunk in command("verify", status=1)


def test_a_prune_of_a_store_that_was_copied_to_the_bucket_loses_nothing(endpoint, tmp_path, monkeypatch):
    folder, url = fit_here(tmp_path / "store", numbered(60), id="key"), "s3://bucket/copied"
    bucket = pyarrow.fs.S3FileSystem(
        access_key=KEY, secret_key=SECRET, region="us-east-1", endpoint_override=endpoint
    )
    pyarrow.fs.copy_files(str(folder), "bucket/copied", destination_filesystem=bucket)
    listing = httpx.get(f"{endpoint}/bucket?list-type=2&prefix=copied/", trust_env=False).text
    assert "<Key>copied/batches/</Key>" in listing
    files = Store.open(url).files.walk("")
    monkeypatch.setattr("dpipe_storage.prune.UNFINISHED", timedelta(0))
    upkeep.prune(url, grace_minutes=0)
    assert Store.open(url).files.walk("") == files
    pd.testing.assert_frame_equal(stored(url), stored(folder))


def test_a_damaged_copy_in_the_cache_is_named_and_fetched_again(tmp_path):
    store = Store.create("s3://bucket/cached")
    write_array(store, "a", pd.RangeIndex(1000).to_numpy(), ["row"])
    store.files.open("a/c.0").close()
    (copy,) = (tmp_path / "cache" / "objects").iterdir()
    copy.write_bytes(bytes(8004))
    with pytest.raises(dpipe.StoreError, match=r"a/c\.0 fails"):
        map_chunk(store, "a")
    assert map_chunk(store, "a")[-1] == 999


def test_the_cache_keeps_to_its_limit(tmp_path, monkeypatch):
    monkeypatch.setenv("DPIPE_CACHE_GB", "0.001")
    cache = shared_cache()
    for number in range(40):
        with cache.open(str(number), lambda number=number: [bytes([number]) * 100_000]) as file:
            assert file.read()[-1] == number
    assert sum(path.stat().st_size for path in (tmp_path / "cache").rglob("*/*")) <= 1_100_000


@pytest.mark.parametrize(
    ("url", "message"),
    [
        (f"s3://{KEY}:{SECRET}@bucket/store", "Credentials go in the environment"),
        (f"s3://bucket/store?secret={SECRET}", "Credentials go in the environment"),
        ("s3://absent/store", "Create the bucket"),
        ("s3://bucket/absent", "not a dpipe store"),
    ],
)
def test_a_wrong_address_is_refused_without_repeating_a_secret(url, message):
    with pytest.raises(dpipe.StoreError, match=message) as error:
        dpipe.open(url)
    assert SECRET not in str(error.value)


def test_without_credentials_no_client_is_made(monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    monkeypatch.setattr("botocore.session.Session", None)
    with pytest.raises(dpipe.StoreError, match="needs credentials"):
        dpipe.open("s3://bucket/store")

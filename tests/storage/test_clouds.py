"""Stores and users' files on a server for each cloud."""

import gzip
import io
import json
import multiprocessing
import os
import secrets
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partialmethod
from threading import Barrier
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest

import dpipe
from dpipe.living.inbox import take_in
from dpipe.location import Location
from dpipe.progress import Progress
from dpipe_app.cli.main import main
from dpipe_storage.backends import s3
from dpipe_storage.store import Store
from tests import emulators
from tests.living import fit_here, numbered

pytestmark = pytest.mark.slow

SERVERS = {"moto": "s3", "seaweedfs": "s3", "fake_gcs_server": "gs", "azurite": "az"}
# moto checks the condition and writes in two steps, so two racing writers can both win there.
ATOMIC = ["seaweedfs", "fake_gcs_server", "azurite"]


def on(*servers):
    return pytest.mark.parametrize("root", servers, indirect=True)


@pytest.fixture(scope="module")
def started(tmp_path_factory):
    """Starts each server when it is first asked for."""
    found = {}
    with ExitStack() as stack:

        def variables(name):
            if name not in found:
                found[name] = stack.enter_context(getattr(emulators, name)(tmp_path_factory.mktemp(name)))
            return found[name]

        yield variables


@pytest.fixture
def root(request, started, tmp_path):
    with emulators.clients_of(started(request.param), tmp_path / "cache"), emulators.only_loopback():
        yield f"{SERVERS[request.param]}://bucket/{secrets.token_hex(4)}"


@on(*SERVERS)
def test_a_bucket_holds_files_as_a_folder_does(root, tmp_path):
    def history(files):
        for key in ("a/b/c.0", "a/d e+%20é=", "a/.hidden", "ab", "z/y"):
            files.put(key, key.encode())
        files.put("empty", b"")
        seen = [files.create("once", data) for data in (b"first", b"second")]
        seen += [b"".join(files.pieces(key)) for key in ("once", "empty", "a/d e+%20é=")]
        seen += [files.names(folder) for folder in ("", "a", "absent")] + [files.names("", "a")]
        seen += [{key: stat.size for key, stat in files.walk(key).items()} for key in ("", "a", "ab")]
        for key in ("a", "z/y", "absent"):
            files.remove(key)
        with pytest.raises(FileNotFoundError):
            files.open("a/b/c.0")
        return [*seen, files.has("ab"), files.has("z/y"), sorted(files.walk(""))]

    assert history(Store.at(root).files) == history(Store.at(tmp_path / "folder").files)


@on(*SERVERS)
def test_a_users_file_is_read_by_ranges_and_never_as_a_mixture(root, monkeypatch):
    monkeypatch.setattr(s3, "LARGEST_PUT_BYTES", 5 << 20)
    monkeypatch.setattr(s3, "PART_BYTES", 5 << 20)
    data = np.random.default_rng(0).bytes(6_000_000)
    (place := Location.at(root) / "day=1 é/file").write_bytes(data)
    (listed,) = Location.at(root).files()
    assert (listed, listed.stat().tag) == (place, place.stat().tag)
    with listed.open() as file:
        for start in (5_999_990, 0, 3_000_000):
            file.seek(start)
            assert file.read(600_000) == data[start : start + 600_000]
    place.write_bytes(data[::-1])
    with pytest.raises(dpipe.StoreError, match="changed while it was read"):
        listed.read_bytes()
    listed.remove()
    assert place.read_bytes() == data[::-1]
    place.pinned().remove()
    assert not place.is_file()


@on("fake_gcs_server", "azurite")
def test_a_long_listing_is_read_to_its_end(root, monkeypatch):
    from azure.storage.blob import ContainerClient

    files = Store.at(root).files
    for key in (keys := ["a", "b", "c/d", "e", "f", "g/h", "i"]):
        files.put(key, b"")
    for name in ("list_blobs", "walk_blobs"):
        monkeypatch.setattr(
            ContainerClient, name, partialmethod(getattr(ContainerClient, name), results_per_page=2)
        )
    monkeypatch.setattr(files._service, "page", page := Mock(wraps=files._service.page))
    if root.startswith("gs"):
        monkeypatch.setattr(files._service._session, "params", {"maxResults": 2})
    assert (list(files.walk("")), files.names("")) == (keys, [key[0] for key in keys])
    assert page.call_count > 4


@on(*SERVERS)
def test_an_absent_bucket_and_an_absent_store_are_told_apart(root):
    with pytest.raises(dpipe.StoreError, match="Create the bucket"):
        dpipe.open(root.replace("bucket", "absent"))
    with pytest.raises(dpipe.StoreError, match="not a dpipe store"):
        dpipe.open(root)


@on(*ATOMIC)
def test_of_racing_writers_exactly_one_wins(root):
    files = Store.at(root).files
    writers = 4
    start = Barrier(writers)

    def write(key, writer):
        start.wait(60)
        return files.create(key, bytes([writer]) * 20_000)

    with ThreadPoolExecutor(writers) as threads:
        for key in map(str, range(15)):
            won = list(threads.map(write, [key] * writers, range(writers)))
            assert won.count(True) == 1
            assert b"".join(files.pieces(key)) == bytes([won.index(True)]) * 20_000


@on("fake_gcs_server", "azurite")
@pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
def test_a_store_that_was_opened_before_a_fork_is_read_in_the_child(root):
    (store := Store.create(root)).write("record.json", 7)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(store.read, ("record.json", int)).get(timeout=60) == 7


@contextmanager
def azure_container():
    from azure.storage.blob import ContainerClient

    key = {"account_name": emulators.AZURE_ACCOUNT, "account_key": emulators.AZURE_KEY}
    with ContainerClient(os.environ["AZURE_STORAGE_ENDPOINT"], "bucket", key) as container:
        yield container


@on("azurite")
def test_the_folders_of_a_hierarchical_account_are_no_files(root):
    files = Store.at(root).files
    files.put("batches/one/c.0", b"rows")
    with azure_container() as container:
        for folder in ("batches", "batches/one"):
            container.upload_blob(f"{root.split('/')[-1]}/{folder}", b"", metadata={"hdi_isfolder": "true"})
    assert (list(files.walk("")), files.has("batches")) == (["batches/one/c.0"], False)


@on("azurite")
def test_a_connection_string_and_a_shared_signature_are_taken_and_a_wrong_key_is_not(root, monkeypatch):
    from azure.storage.blob import generate_container_sas

    account, key = emulators.AZURE_ACCOUNT, emulators.AZURE_KEY
    (place := Location.at(root) / "file").write_bytes(b"text")
    monkeypatch.setenv("AZURE_STORAGE_ACCOUNT_KEY", key[::-1].lstrip("=") + "=" * key.count("="))
    with pytest.raises(dpipe.StoreError, match="refuses the credentials"):
        place.stat()
    monkeypatch.delenv("AZURE_STORAGE_ACCOUNT_KEY")
    signature = generate_container_sas(account, "bucket", key, permission="r", expiry="2200-01-01T00:00:00Z")
    monkeypatch.setenv("AZURE_STORAGE_SAS_TOKEN", signature)
    assert place.stat().size == 4
    with pytest.raises(dpipe.StoreError, match="refuses the credentials"):
        place.write_bytes(b"")
    endpoint = os.environ["AZURE_STORAGE_ENDPOINT"]
    string = f"AccountName={account};AccountKey={key};BlobEndpoint={endpoint}"
    monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", string)
    place.write_bytes(b"")


@on(*ATOMIC)
def test_the_commands_run_from_a_bucket_to_a_bucket(root, monkeypatch, capsys, tmp_path):
    store, folder, said = f"{root}/store", Location.at(root), []
    monkeypatch.chdir(tmp_path)

    def command(*arguments):
        monkeypatch.setattr(sys, "argv", ["dpipe", *arguments])
        with pytest.raises(SystemExit) as exit:
            main()
        said.extend(capsys.readouterr())
        assert not exit.value.code, said[-1]
        return json.loads(said[-2]) if "--json" in arguments else said[-2]

    def put(key, frame):
        data = frame.to_parquet() if key.endswith(".parquet") else frame.to_csv(index=False).encode()
        (folder / key).write_bytes(gzip.compress(data) if key.endswith(".gz") else data)
        return f"{root}/{key}"

    for day in (1, 2):
        put(f"lake/day=2013-01-0{day}/part-0.parquet", numbered(60, day))
    new = put("new.csv.gz", numbered(10, 9).assign(day="2013-01-02"))
    schema = command("schema", f"{root}/lake/day=*/*.parquet", "--action", "action", "--id", "key")
    (folder / "schema.toml").write_bytes(schema.encode())
    quick = ["--method", "paper", "--epsilons", "0.5", "--levels", "1", "--no-prefect"]
    command("fit", store, f"{root}/lake/", "--schema", f"{root}/schema.toml", *quick)

    put("lake/day=2013-01-03/part-0.parquet", numbered(5, 3))
    assert command("add", store, f"{root}/lake/day=2013-01-03", "--json")["added"] == 5
    assert command("add", store, f"{root}/lake", "--json")["added"] == 0
    put("inbox/good.csv", numbered(4, 4).assign(day="2013-01-04"))
    put("inbox/bad.csv", numbered(4, 5))
    intake = take_in(store, f"{root}/inbox", 0, Progress())
    assert (intake.taken, list(intake.rejected)) == (["good.csv"], ["bad.csv"])
    left = [str(file).removeprefix(f"{root}/inbox/") for file in (folder / "inbox").files()]
    assert left == ["rejected/bad.csv", "rejected/bad.csv.reason.txt", "taken/good.csv"]
    command("withdraw", store, "--ids-from", put("ids.csv", pd.DataFrame({"key": ["1-0", "1-1"]})))
    command("add", store, file := put("lake/day=2013-01-05/part-0.parquet", numbered(3, 6)))
    command("withdraw", store, "--table", file)

    assert command("evaluate", store, new, "--json", "--no-prefect")
    assert len(command("similar", store, new, "--count", "2").splitlines()) == 21
    command("decide", store, new, "--output", f"{root}/out/decided.csv")
    assert (folder / "out/decided.csv").read_bytes().decode() == command("decide", store, new)
    command("export", store, f"{root}/out/all.parquet")
    exported = pd.read_parquet(io.BytesIO((folder / "out/all.parquet").read_bytes()))
    assert exported["day"].value_counts().sort_index().tolist() == [58, 60, 5, 4]
    assert (
        command("report", store, "--output", f"{root}/out/report.html").strip() == f"{root}/out/report.html"
    )
    assert b"<html" in (folder / "out/report.html").read_bytes()
    assert command("verify", store, "--json")["sound"]

    records = [file.read_bytes().decode() for file in (folder / "store").glob("**/*.json")]
    hidden = (emulators.KEY, emulators.SECRET, emulators.AZURE_KEY)
    assert records and not any(secret in text for secret in hidden for text in [*records, *said])
    assert [path.name for path in tmp_path.iterdir()] == ["cache"]


@on("fake_gcs_server")
def test_a_team_is_split_into_a_bucket(root, tmp_path):
    store = fit_here(tmp_path / "store", numbered(200))
    dpipe.split(store, f"{root}/team", agents=2)
    decision = dpipe.open_team(f"{root}/team").decide(numbered(1, 5).drop(columns=["action", "gear"]).iloc[0])
    assert decision.action

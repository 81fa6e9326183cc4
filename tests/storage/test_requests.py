"""Requests to S3 that fail, are lost or stall, on a mock whose every answer can be interfered with."""

import multiprocessing
from itertools import chain, repeat

import pytest

import dpipe
from dpipe_storage.backends import retries, s3, service
from dpipe_storage.store import Store, _files
from tests.s3 import mock_s3


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setattr(retries, "LONGEST_WAIT_SECONDS", 0.001)
    monkeypatch.setattr(service, "STALL_SECONDS", 1)
    _files.cache_clear()
    with mock_s3(tmp_path) as server:
        yield server
    _files.cache_clear()


@pytest.fixture
def store(server):
    return Store.create("s3://bucket/store")


def answer_with(server, *answers):
    coming = chain(answers, repeat(None))
    server.interfere = lambda method, key: next(coming)


@pytest.mark.parametrize(
    "answers", [[409], ["lose"], ["drop"], [503] * 25], ids=["conflict", "lost answer", "lost", "slow down"]
)
def test_a_conditional_put_is_sent_again_and_wins_once(server, store, answers):
    answer_with(server, *answers)
    assert [store.write("record.json", value) for value in (1, 2)] == [True, False]
    assert store.read("record.json", int) == 1


@pytest.mark.parametrize("answer", ["stall", "cut"])
def test_a_download_that_stalls_or_breaks_off_is_taken_up_again(server, store, answer):
    server.put("store/file", data := bytes(range(256)) * 20_000)
    answer_with(server, answer)
    assert store.bytes_of("file") == data


def test_a_service_that_stays_busy_is_called_busy(server, store, monkeypatch):
    monkeypatch.setattr(retries, "RETRY_SECONDS", 0.2)
    server.interfere = lambda method, key: 503
    with pytest.raises(dpipe.StoreError, match="busy or failing"):
        store.has("file")


def test_a_long_listing_is_read_to_its_end(server, store):
    server.page_size = 3
    for number in range(10):
        server.put(f"store/folder/{number}", b"")
    assert store.files.names("folder") == list("0123456789")


@pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
def test_a_store_that_was_opened_before_a_fork_is_read_in_the_child(store):
    store.write("record.json", 7)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(store.read, ("record.json", int)).get(timeout=60) == 7


@pytest.mark.parametrize(
    ("given", "lacking"),
    [("AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_ROLE_ARN"), ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")],
)
def test_half_a_set_of_credentials_is_refused_and_no_other_is_tried(given, lacking):
    with pytest.raises(dpipe.StoreError, match=f"{given} is set, but {lacking} is not"):
        s3.S3Service({given: "something", "AWS_METADATA_ENDPOINT": "http://127.0.0.1:9"})

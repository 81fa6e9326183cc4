import asyncio
import json

import httpx
import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient

import dpipe
from dpipe.living import upkeep
from dpipe.living.feedback import recorder
from dpipe.query.serving.served import Served
from dpipe.service import bodies, create_app, follower, running
from dpipe.service.server import check_service
from dpipe_storage.backends import retries
from tests.living import numbered, refit_here
from tests.production.clients import SITUATION, counts_in, recorded, serving
from tests.s3 import mock_s3
from tests.servers import wait_for

TOKEN = "a-token-for-these-tests"
ONE = {"situation": SITUATION}


@pytest.fixture(scope="module")
def client(fitted):
    with serving(fitted) as client:
        yield client


@pytest.fixture
def s3(tmp_path):
    with mock_s3(tmp_path) as server:
        yield server


@pytest.fixture
def eager(monkeypatch):
    monkeypatch.setattr(follower, "POLL_SECONDS", 0.05)


def test_the_answers_are_those_of_python(client, fitted):
    base = dpipe.open(fitted)
    keywords = {"min_confidence": 0.9, "where": {"night": "yes"}, "accept": {"gear": ["snow", "hail"]}}
    explained = client.post("/decide", json=ONE | keywords | {"explain": True, "precedents": 100}).json()
    assert explained == base.decide(SITUATION, **keywords).to_dict() | {"id": None}
    decision = base.decide(SITUATION)
    answer = client.post("/decide", json=ONE).json()
    assert answer == decision.summary() | {"id": None}
    assert [each["values"] for each in answer["precedents"]] == [
        each.values for each in decision.precedents[:3]
    ]
    assert client.post("/decide", json={"situations": [SITUATION] * 2}).json() == {"decisions": [answer] * 2}
    nearest = client.post("/similar", json=ONE | {"count": 2}).json()["precedents"]
    assert [each["row"] for each in nearest] == [each.row for each in base.similar(SITUATION, 2)]
    assert client.get("/info").json()["experiences"] == 300


@pytest.mark.parametrize(
    ("path", "body", "status", "named"),
    [
        ("/decide", b"{", 400, "JSON"),
        ("/decide", b'{"situation": {"x0": "\xff"}}', 400, "UTF-8"),
        ("/decide", b'{"situation": {"x0": ' + b"[" * 10**5, 400, "JSON"),
        ("/decide", b" " * (bodies.MOST_BODY_BYTES + 1), 413, "4 MB"),
        ("/decide", {}, 422, "situation"),
        ("/decide", SITUATION, 422, "x0"),
        ("/decide", {"situation": [1]}, 422, "situation"),
        ("/decide", {"situation": {"x1": "far"}}, 422, "x1"),
        ("/decide", {"situation": {"x1": {"a": 1}}}, 422, "x1"),
        ("/decide", {"situation": SITUATION | {"weather": ["rain"]}}, 422, "weather"),
        ("/similar", {"situation": {"Weather": {"a": 1}}}, 422, "weather"),
        ("/decide", {"situation": {"x0": 1, "wether": "rain"}}, 422, "wether"),
        ("/decide", {"situations": [SITUATION, {"x1": "far"}]}, 422, "situations[1]"),
        ("/decide", {"situations": [SITUATION] * 1001}, 422, "situations"),
        ("/decide", ONE | {"min_confidence": 2}, 422, "min_confidence"),
        ("/decide", ONE | {"where": {"colour": "red"}}, 422, "colour"),
        ("/decide", ONE | {"accept": {"speed": 1}}, 422, "speed"),
        ("/similar", ONE | {"count": 0}, 422, "count"),
        ("/similar", ONE | {"epsilon": 0.5}, 422, "epsilon"),
        ("/confirm", {"id": "a"}, 422, "action"),
        ("/confirm", {"id": "a", "action": {"action": "go"}}, 409, "--record"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_input_is_refused_by_name(client, path, body, status, named):
    answer = client.post(path, content=body if isinstance(body, bytes) else json.dumps(body))
    assert answer.status_code == status
    assert named in answer.json()["detail"]


def test_requests_that_arrive_together_get_the_answers_that_they_get_alone(client, monkeypatch):
    situations = numbered(12, seed=1).drop(columns="key").to_dict("records")
    odd = [{"x1": "far"}, {"x0": 0.5}, SITUATION | {"weather": "fog"}, SITUATION | {"x0": 1e9}]
    asked = [{"situation": each} for each in [*situations[:6], *odd, *situations[6:]]]
    asked += [ONE | {"min_confidence": 1}, ONE | {"explain": True}, ONE | {"precedents": 100}]
    alone = [client.post("/decide", json=each).json() for each in asked]
    batches = []
    decide = Served.decide_together
    monkeypatch.setattr(
        Served, "decide_together", lambda *given: batches.append(decide(*given)) or batches[-1]
    )

    async def ask_all():
        async with httpx.AsyncClient(
            transport=httpx.ASGITransport(client.app), base_url="http://localhost"
        ) as own:
            return await asyncio.gather(*(own.post("/decide", json=each) for each in asked))

    assert [each.json() for each in asyncio.run(ask_all())] == alone
    assert sum(map(len, batches)) >= 10


def test_an_extreme_number_is_no_error_of_the_service(client):
    for number in (b"1" + b"0" * 400, b"1e308", b"1e999", b'"inf"', b"true"):
        assert client.post("/decide", content=b'{"situation": {"x0": %s}}' % number).status_code in (200, 422)


def test_the_description_has_the_features_and_its_examples_work(client):
    description = client.get("/openapi.json").json()
    schemas = description["components"]["schemas"]
    assert list(schemas["Situation"]["properties"]) == [*SITUATION, "key"]
    example = description["paths"]["/decide"]["post"]["requestBody"]["content"]["application/json"]["example"]
    answer = client.post("/decide", json=example).json()
    assert answer["unused"] == []
    assert answer.keys() >= schemas["Decision"]["properties"].keys()


def status_of(app, server, path="/info", **headers):
    """The transport calls the application directly, and only tells it that this is its address."""

    async def ask():
        async with httpx.AsyncClient(
            transport=httpx.ASGITransport(app), base_url=f"http://{server}"
        ) as client:
            return (await client.get(path, headers=headers)).status_code

    return asyncio.run(ask())


def test_loopback_refuses_foreign_pages_and_other_addresses_need_the_token(client, fitted, monkeypatch):
    local = "127.0.0.1:8000"
    other = "192.0.2.1:8000"
    assert status_of(client.app, local, host="localhost:8000", origin="http://localhost:8000") == 200
    for host in ("foreign.example", "localhost.foreign.example", "127.0.0.1.foreign.example"):
        assert status_of(client.app, local, host=host) == 403
    for origin in ("http://foreign.example", "http://127.0.0.1:9000", "null"):
        assert status_of(client.app, local, origin=origin) == 403
    assert status_of(client.app, other, host="localhost") == 403
    assert status_of(client.app, local, "/health", host="foreign.example") == 403
    assert status_of(client.app, other, "/health") == 200
    with pytest.raises(dpipe.InputError, match="DPIPE_API_TOKEN"):
        check_service(str(fitted), "0.0.0.0", 0)

    monkeypatch.setenv("DPIPE_API_TOKEN", TOKEN)
    basic = httpx.BasicAuth("anyone", TOKEN)._auth_header
    with serving(fitted) as guarded:
        app = guarded.app
        assert status_of(app, local) == status_of(app, other, authorization="Bearer wrong") == 401
        assert status_of(app, other, "/openapi.json", authorization="Basic =") == 401
        assert (
            status_of(app, other, authorization=f"Bearer {TOKEN}") == status_of(app, other, "/health") == 200
        )
        assert status_of(app, local, "/health", host=other) == 200
        assert status_of(app, local, host=other) == 403
        assert status_of(app, other, authorization=basic) == 200
        assert status_of(app, other, authorization=basic, origin="http://foreign.example") == 403


def test_metrics_count_decisions_and_abstentions(client):
    before = counts_in(client.get("/metrics").text)
    client.post("/decide", json={"situations": [SITUATION] * 3, "min_confidence": 1})
    after = counts_in(client.get("/metrics").text)
    grown = {name: count - before.get(name, 0) for name, count in after.items()}
    assert (
        grown["dpipe_decisions_total"]
        == grown["dpipe_abstentions_total"]
        == grown["dpipe_novelty_count"]
        == 3
    )
    assert (grown["dpipe_request_seconds_count"], after["dpipe_version"]) == (1, 1)


def test_a_decision_is_confirmed_at_once_and_replayed_from_its_record(store):
    with serving(store, record=True) as client:
        first = client.post("/decide", json=ONE | {"min_confidence": 0.5}).json()
        wrong = client.post("/confirm", json={"id": first["id"], "action": {"actoin": "go"}})
        assert wrong.status_code == 422
        assert "actoin" in wrong.text
        assert (
            client.post("/confirm", json={"id": first["id"], "action": {"action": "wait"}}).json()["added"]
            == 1
        )
        assert client.post("/decide", json={"situation": SITUATION | {"Key": 7}}).json()["id"] == "7"
        refused = client.post("/decide", json={"situations": [SITUATION, SITUATION | {"key": [8]}]})
        assert "situations[1]" in refused.text
    record, last = sorted(recorded(store), key=lambda each: each.time)
    again = dpipe.open(store, at=record.state).decide(
        json.loads(record.situation), **json.loads(record.options)
    )
    assert again.confidence == first["confidence"] == json.loads(record.answer)["confidence"]
    assert last.id == "7"


@pytest.mark.slow
def test_it_follows_adds_withdrawals_refits_and_rollbacks(store, eager):
    with serving(store) as client:
        for change in (
            lambda: dpipe.add(store, numbered(20, seed=1)),
            lambda: dpipe.withdraw(store, ["0-1"]),
            lambda: refit_here(store),
            lambda: upkeep.rollback(str(store), 1),
        ):
            change()
            state = dpipe.open(store).state
            wait_for(lambda state=state: client.post("/decide", json=ONE).json()["state"] == state)


@pytest.mark.slow
def test_no_request_fails_when_its_version_is_pruned_before_the_next_is_seen(store, monkeypatch):
    monkeypatch.setattr(follower, "POLL_SECONDS", 1000)
    with serving(store) as client:
        dpipe.add(store, numbered(200, seed=1))
        refit_here(store, full=True)
        upkeep.prune(str(store), 0, 0)
        assert client.post("/similar", json=ONE | {"level": 1}).json()["state"].startswith("v2-")


@pytest.mark.slow
def test_it_answers_while_the_bucket_is_down_and_records_afterwards(fitted, s3, eager, monkeypatch):
    monkeypatch.setattr(retries, "RETRY_SECONDS", 0.1)
    monkeypatch.setattr(running, "STALE_SECONDS", 0.5)
    monkeypatch.setattr(recorder, "MOST_WAITING_BYTES", 20 * recorder.RECORD_BYTES)
    for path in filter(lambda path: path.is_file(), fitted.rglob("*")):
        s3.put(f"served/{path.relative_to(fitted)}", path.read_bytes())
    with serving("s3://bucket/served", record=True) as client:
        service = client.app.routes[0].endpoint.service
        wait_for(lambda: service.follower.snapshot.is_local)
        s3.interfere = lambda method, key: 503
        wait_for(lambda: client.get("/health").json()["status"] == "stale")
        situations = numbered(30, seed=1).drop(columns="key").to_dict("records")
        answers = [
            client.post("/decide", json={"situation": each, "explain": True}).json() for each in situations
        ]
        assert all(answer["precedents"][0]["values"] for answer in answers)
        ids = [answer["id"] for answer in answers if answer["id"]]
        health = client.get("/health").json()
        assert health["stale_seconds"] >= 0.5
        assert (health["waiting_records"], health["lost_records"]) == (len(ids), 30 - len(ids))
        assert 10 < len(ids) < 30
        assert client.post("/confirm", json={"id": ids[0], "action": {"action": "go"}}).status_code == 503
        s3.interfere = lambda method, key: None
        wait_for(lambda: client.get("/health").json()["status"] == "ok")
    assert sorted(each.id for each in recorded("s3://bucket/served")) == sorted(ids)


def test_it_can_be_mounted(fitted):
    own = FastAPI()
    own.mount("/patrols", create_app(fitted))
    client = TestClient(own)
    assert client.post("/patrols/decide", json=ONE).json()["action"]["action"] == "go"
    assert client.get("/patrols/decide").status_code == 405
    assert client.post("/patrols/decide", json={}).status_code == 422
    assert client.get("/patrols/openapi.json").json()["servers"] == [{"url": "/patrols"}]

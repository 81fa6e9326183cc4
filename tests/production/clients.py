"""The service in this process, and recorded decisions without one."""

import time
from contextlib import contextmanager

import msgspec
from fastapi.testclient import TestClient
from prometheus_client.parser import text_string_to_metric_families

import dpipe
from dpipe.query.recording.recorded import Recorded, RecordedAnswer, as_table, id_for, records_of
from dpipe.service import create_app
from dpipe_storage.journal.segments import Journal
from dpipe_storage.store import Store

SITUATION = {"x0": 0.9, "x1": 0.5, "x2": 0.5, "weather": "rain", "night": "no"}


@contextmanager
def serving(store, url="http://127.0.0.1:8000", **options):
    with TestClient(create_app(store, **options), url) as client:
        yield client


def record(store, situations):
    """Gives the ids."""
    base = dpipe.open(store)
    schema = base._current.version.schema
    encode = msgspec.json.encode
    records = [
        Recorded(
            id_for(schema, each),
            time.time_ns() // 1000,
            base.state,
            encode(each),
            b"{}",
            encode(RecordedAnswer.of(base.decide(each))),
        )
        for each in situations
    ]
    Journal(Store.open(store), "decisions").append(as_table(records))
    return [each.id for each in records]


def recorded(store, name="decisions"):
    journal = Journal(Store.open(store), name)
    return [each for hour in journal.hours() for _, table in journal.scan(hour) for each in records_of(table)]


def counts_in(text):
    samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]
    return {name: sum(each.value for each in samples if each.name == name) for name, *_ in samples}

import multiprocessing
from datetime import timedelta

import numpy as np
import pyarrow as pa
import pytest

from dpipe.query.recording.recorded import Recorded, as_table, find_latest
from dpipe_storage.backends.files import DamagedError
from dpipe_storage.backends.folder import Folder
from dpipe_storage.chunks import Damage
from dpipe_storage.journal import lookup, segments, upkeep
from dpipe_storage.journal.segments import Journal
from dpipe_storage.store import Store

HOUR = 3600


class Clock:
    now = 1.8e9

    def time(self):
        return self.now


@pytest.fixture
def clock(monkeypatch):
    clock = Clock()
    monkeypatch.setattr(segments, "time", clock)
    monkeypatch.setattr(upkeep, "time", clock)
    return clock


@pytest.fixture
def journal(tmp_path):
    return Journal(Store.create(tmp_path / "store"), "decisions")


def rows(ids, time=0, state="v1-e3-00"):
    return as_table([Recorded(each, time, state, b"{}", b"{}", b"{}") for each in ids])


def ids_in(journal):
    tables = [table for hour in journal.hours() for _, table in journal.scan(hour)]
    return [each for table in tables for each in table["id"].to_pylist()]


def write_hours(journal, clock, hours, each=5):
    for hour in range(hours):
        journal.append(rows([*(f"{hour}-{row}" for row in range(each)), "again"], hour, f"v{hour + 1}-e3-00"))
        clock.now += HOUR


def test_an_id_is_found_with_few_reads_however_many_hours_there_are(journal, clock, monkeypatch):
    monkeypatch.setattr(lookup, "PIECE_ENTRIES", 32)
    for day in range(10):
        for hour in range(6):
            journal.append(rows([*(f"{day}-{hour}-{row}" for row in range(5)), "again"], 6 * day + hour))
            clock.now += 4 * HOUR
        lookup.update_index(journal)
    assert find_latest(journal, ["again", "never"]).keys() == {"again"}
    assert find_latest(journal, ["again"])["again"].time == 59
    every = ids_in(journal)
    assert find_latest(journal, every).keys() == set(every)

    read = []
    original = Store.bytes_of
    monkeypatch.setattr(Store, "bytes_of", lambda self, key: read.append(key) or original(self, key))
    assert find_latest(journal, ["0-2-3"])["0-2-3"].time == 2
    assert len(read) <= 4


def append_many(journal, writer):
    for row in range(60):
        journal.append(rows([f"{writer}-{row}"]))


@pytest.mark.slow
def test_racing_writers_lose_no_row_and_leave_few_files(journal):
    writers = [
        multiprocessing.get_context("spawn").Process(target=append_many, args=(journal, n)) for n in range(3)
    ]
    for writer in writers:
        writer.start()
    for writer in writers:
        writer.join()
    assert set(ids_in(journal)) == {f"{writer}-{row}" for writer in range(3) for row in range(60)}
    assert len(journal.store.files.walk("decisions")) < 40
    assert not list(journal.missing())


def test_a_merge_does_not_bring_back_a_row_that_was_dropped_meanwhile(journal, clock, monkeypatch):
    journal.append(rows(["a", "secret"]))
    journal.append(rows(["b"]))
    (hour,) = journal.hours()
    distinct = segments._distinct

    def interrupted(table):
        assert journal.drop(hour, lambda table: np.array(table["id"].to_pylist()) == "secret") == 1
        return distinct(table)

    monkeypatch.setattr(segments, "_distinct", interrupted)
    journal.merge_small(hour)
    assert sorted(ids_in(journal)) == ["a", "b"]


def test_a_scan_misses_no_row_that_is_merged_meanwhile(journal, clock):
    for name in "abc":
        journal.append(rows([name]))
    (hour,) = journal.hours()
    scan = journal.scan(hour)
    _, first = next(scan)
    journal.merge_small(hour)
    assert set(pa.concat_tables([first, *(table for _, table in scan)])["id"].to_pylist()) == set("abc")


def test_states_are_those_of_recent_records_and_old_records_are_deleted(journal, clock):
    write_hours(journal, clock, 30)
    for _ in range(2):
        assert upkeep.recorded_states(journal.store, timedelta(hours=2)) == {"v29-e3-00", "v30-e3-00"}
    assert not upkeep.prune_journals(journal.store, None)
    assert upkeep.prune_journals(journal.store, timedelta(hours=2))
    assert find_latest(journal, ["0-0", "27-0", "28-0"]).keys() == {"28-0"}
    assert len(journal.store.files.walk("receipts")) == 2


def test_the_receipts_of_a_lost_hour_expire_too(journal, clock):
    write_hours(journal, clock, 5)
    journal.store.remove(journal.folder(next(journal.hours())))
    assert list(upkeep.damage_of_journals(journal.store))
    upkeep.prune_journals(journal.store, timedelta(hours=2))
    assert not list(upkeep.damage_of_journals(journal.store))


@pytest.mark.parametrize("depth", [1, 3, 4])
def test_a_missing_file_or_folder_is_named_and_a_merged_one_is_not(journal, clock, depth):
    for name in "abcdefgh":
        journal.append(rows([name]))
    (hour,) = journal.hours()
    journal.drop(hour, lambda table: np.array(table["id"].to_pylist()) == "a")
    assert not list(upkeep.damage_of_journals(journal.store))
    (segment,) = journal.segments(hour)
    journal.store.remove("/".join(segment.key.split("/")[:depth]))
    assert list(upkeep.damage_of_journals(journal.store)) == [Damage(segment.key, "is missing")]
    journal.store.remove(f"receipts/{segment.key.removesuffix('.parquet')}")
    assert not list(upkeep.damage_of_journals(journal.store))


def test_a_segment_that_is_merged_before_it_has_its_receipt_is_not_missed(journal, clock, monkeypatch):
    journal.append(rows(["a"]))
    put = Folder.put

    def late_put(*given):
        monkeypatch.setattr(Folder, "put", put)
        journal.merge_small(next(journal.hours()))
        put(*given)

    monkeypatch.setattr(Folder, "put", late_put)
    journal.append(rows(["b"]))
    assert sorted(ids_in(journal)) == ["a", "b"]
    assert len(journal.store.files.walk("receipts")) == 1


@pytest.mark.parametrize("folder", ["decisions", "indexes"])
def test_a_flipped_bit_is_named(journal, clock, folder):
    write_hours(journal, clock, 1)
    clock.now += HOUR
    lookup.update_index(journal)
    assert not list(upkeep.damage_of_journals(journal.store))
    key = next(key for key, file in journal.store.files.walk(folder).items() if file.size)
    data = bytearray(journal.store.bytes_of(key))
    data[9] ^= 1
    journal.store.files.put(key, bytes(data))
    with pytest.raises(DamagedError, match=key):
        find_latest(journal, ["0-0"])
    assert bool(upkeep.recorded_states(journal.store, timedelta(days=1))) == (folder == "indexes")
    (damage,) = upkeep.damage_of_journals(journal.store)
    journal.store.remove(damage.key)
    assert bool(find_latest(journal, ["0-0"])) == (folder == "indexes")

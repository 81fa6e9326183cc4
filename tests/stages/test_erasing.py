"""After an erasure, or a full re-fit and a prune, no file holds a withdrawn value. The rows are synthetic."""

import itertools
import json
import shutil
import tarfile
import time
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest

import dpipe
from dpipe import jobs
from dpipe.cluster.connection import IN_PROCESS
from dpipe.ingest.sources.gather import gather
from dpipe.living import compacting, upkeep, withdrawing
from dpipe.living.verify import verify
from dpipe.progress import Progress
from dpipe.query.info import describe
from dpipe.query.recording.recorded import Recorded, as_table
from dpipe.report.page import keep_report
from dpipe.settings import Columns, Settings
from dpipe.space.text.ngrams import hash_ngrams
from dpipe.stages import pipeline
from dpipe.stages import refit as refitting
from dpipe_storage.backends.folder import Folder
from dpipe_storage.journal.segments import Journal
from dpipe_storage.store import FINISH_ERASURE, Store
from tests.leaks import files_in, holders
from tests.living import QUICK, copy_of, fit_here, halves, refit_here, stored
from tests.production.clients import recorded
from tests.s3 import mock_s3
from tests.text.messages import messages

PERSON = {
    "key": "person-4711",
    "x0": 1.23456789012,
    "x1": 0.77123456789,
    "town": "Quillhaven",
    "lanes": [0.31234567, 0.98765432],
    "note": "a remark on Wexcombe",
    "action": "summon-xq",
}
EARLIER_X1 = 0.66987654321
TEXT = "Hello, my zqxjkvw card was stolen, thank you"
SECRETS = [*(value for name, value in PERSON.items() if name != "lanes"), *PERSON["lanes"], EARLIER_X1]


def people(rows, seed=0):
    random = np.random.default_rng(seed)
    towns = random.choice(["Aston", "Brill"], rows)
    return halves(rows, seed).assign(town=towns, lanes=random.random((rows, 2)).tolist(), note="none")


def fit_people(store, table, **columns):
    columns = Columns(("action",), ignore=("note",), **columns)
    pipeline.fit(str(store), gather(table), columns, Settings(**QUICK), IN_PROCESS, Progress())
    return store


def erase(store, ids=(), tables=()):
    return jobs.withdraw(jobs.Host(IN_PROCESS, Progress()), str(store), ids, tables, erase=True)


def record(store, id, situation, days=0):
    when = time.time() - 86400 * days
    decided = Recorded(
        id, int(1e6 * when), dpipe.open(store).state, json.dumps(situation).encode(), b"{}", b"{}"
    )
    with patch("time.time", lambda: when):
        Journal(Store.open(store), "decisions").append(as_table([decided]))


@pytest.fixture(scope="module")
def lived(tmp_path_factory):
    """The person is in the first table, corrected in a merged one, in two versions, a report and records."""
    first = pd.concat([people(70), pd.DataFrame([PERSON | {"x1": EARLIER_X1}])], ignore_index=True)
    store = fit_people(tmp_path_factory.mktemp("erasing") / "store", first, id="key")
    with patch.object(compacting, "FAN_IN", 3):
        for table in (people(2, 1), pd.DataFrame([PERSON]), people(2, 2)):
            dpipe.add(store, table)
    refit_here(store)
    keep_report(str(store), 2)
    record(store, PERSON["key"], PERSON)
    record(store, "d-1", PERSON | {"key": None, "x1": EARLIER_X1})
    (store / "versions" / ".fit-01234567.json.89abcdef").write_text(PERSON["town"])  # of a killed fit
    (next(store.glob("decisions/*/*")) / ".1-9-01234567-01234567.parquet.89abcdef").write_text(PERSON["town"])
    assert holders(files_in(store), SECRETS).keys() == set(SECRETS)
    return store


@pytest.fixture
def store(lived, tmp_path):
    return copy_of(lived, tmp_path)


def others(store):
    return stored(store).query("key != @PERSON['key']").reset_index(drop=True)


@pytest.mark.slow
@pytest.mark.parametrize("way", ["erase", "erase later", "prune"])
def test_no_file_holds_a_withdrawn_value(store, way, caplog):
    expected = others(store)
    if way != "erase":
        dpipe.withdraw(store, PERSON["key"])
        assert not upkeep.prune(str(store), keep=0, grace_minutes=0, replay_days=0)["erased"]
        assert PERSON["town"] in holders(files_in(store), SECRETS)
    if way == "prune":
        refit_here(store, full=True)
        done = upkeep.prune(str(store), keep=1, grace_minutes=0, replay_days=0)
    else:
        done = dpipe.withdraw(store, PERSON["key"], erase=True, client=IN_PROCESS)
        assert (done["unknown"], any("Prefect" in each for each in done["not_reached"])) == (0, True)
        assert "can no longer be replayed" in caplog.text
    assert done["erased"] == 2
    assert holders(files_in(store), SECRETS) == {}
    assert verify(str(store))["sound"] and not describe(store)["erasing"]
    pd.testing.assert_frame_equal(stored(store), expected)
    row = people(2, 2).iloc[1].to_dict()
    nearest = min(dpipe.open(store).decide(row).precedents, key=lambda each: each.distance)
    assert (nearest.source, nearest.row, nearest.values["key"]) == ("frame (4)", 2, "2-1")

    again = pd.concat([people(3, 3), pd.DataFrame([PERSON])])
    assert dpipe.add(store, again)["added"] == 3
    assert holders(files_in(store), SECRETS) == {}
    assert dpipe.add(store, again, restore=True)["added"] == 1


@pytest.mark.slow
def test_an_erasure_that_is_killed_shows_and_a_rerun_finishes_it(lived, tmp_path):
    class Killed(BaseException):
        pass

    def dying(real, writes, place, count):
        def call(folder, key, *data):
            if dead or (key.startswith(place) and next(writes) == count):
                dead.append(key)
                raise Killed
            return real(folder, key, *data)

        return call

    for place, count in [
        ("log-copy/", 1),
        ("versions/", 0),
        ("batches/batch-", 12),
        ("indexes/", 3),
        ("reports/", 0),
    ]:
        shutil.rmtree(tmp_path / "store", ignore_errors=True)
        store = copy_of(lived, tmp_path)
        dead = []
        writes = itertools.count()
        patches = {
            name: dying(getattr(Folder, name), writes, place, count) for name in ("create", "put", "remove")
        }
        with patch.multiple(Folder, **patches), suppress(Killed):
            erase(store, [PERSON["key"]])
        assert dead and describe(store)["erasing"]
        assert [each["mend"] for each in verify(str(store))["problems"]] == [FINISH_ERASURE]
        assert PERSON["key"] not in [
            each.values["key"] for each in dpipe.open(store).decide(PERSON).precedents
        ]
        with pytest.raises((dpipe.InputError, dpipe.PrunedError), match=r"being erased|pruned"):
            upkeep.rollback(str(store), 1)
        erase(store)
        assert holders(files_in(store), SECRETS) == {}
        assert verify(str(store))["sound"]
        pd.testing.assert_frame_equal(stored(store), others(lived))


@pytest.mark.slow
def test_a_fit_that_began_before_an_erasure_is_not_published(store):
    def runner(name, stage):
        done = stage()
        if name == "publish":
            withdrawing.withdraw(str(store), [PERSON["key"]], (), Progress(), erase=True)
        return done

    with pytest.raises(dpipe.PrunedError, match="erased"):
        refitting.refit(str(store), True, IN_PROCESS, Progress(), runner)
    erase(store)
    assert holders(files_in(store), SECRETS) == {}


def test_an_erasure_of_nothing_is_refused_and_costs_no_version(tmp_path):
    store = fit_people(tmp_path / "store", people(60), id="key")
    with pytest.raises(dpipe.InputError, match="Nothing has been withdrawn"):
        erase(store)
    assert dpipe.open(store).version == 1


def test_an_unknown_id_loses_its_records_and_costs_no_version(store):
    record(store, "only-decided", {"town": "Yarrowby"})
    assert holders(files_in(store), ["Yarrowby"])
    assert erase(store, ["only-decided"])["unknown"] == 1
    assert not holders(files_in(store), ["Yarrowby"])
    assert [each["state"] for each in describe(store)["versions"]] == ["kept", "served"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("way", "copies", "left"),
    [("erase", 0, []), ("erase", 9, ["other"]), ("prune", 0, ["other"]), ("prune", 9, ["d-1", "other"])],
)
def test_records_with_an_erased_rows_features_go_unless_that_may_be_chance(tmp_path, way, copies, left):
    table = halves(30)
    rows = pd.concat([table, table[1 : 1 + copies].assign(key=lambda copy: "copy-" + copy.key)])
    store = fit_here(
        tmp_path / "store", pd.concat([rows, table[-1:].assign(key="twin")]), ("action",), id="key"
    )
    alone, shared = table[["x0", "x1"]].iloc[[0, -1]].to_dict("records")
    record(store, "0-0", {"key": "0-0", "x0": 0.5})
    record(store, "d-1", alone)
    record(store, "other", alone | {"key": "other"})
    record(store, "x-changed", alone | {"x1": 0.5})
    record(store, "x-shared", shared)
    dpipe.withdraw(store, ["0-0", "twin"])
    if way == "erase":
        erase(store)
    else:
        refit_here(store, full=True)
        upkeep.prune(str(store), keep=1, grace_minutes=0, replay_days=0)
    assert sorted(each.id for each in recorded(store)) == [*left, "x-changed", "x-shared"]
    assert verify(str(store))["sound"]


def test_a_prune_keeps_the_versions_of_recent_records(tmp_path):
    store = fit_here(tmp_path / "store", halves(30), ("action",), id="key")
    for days in (40, 10):
        record(store, f"case-{days}", {"x0": 0.5}, days)
        state = dpipe.open(store).state
        refit_here(store, full=True)
    assert upkeep.prune(str(store), keep=0, grace_minutes=0)["versions"] == [1]
    assert dpipe.open(store, at=state).decide({"x0": 0.9, "x1": 0.5}).action == {"action": "go"}
    assert upkeep.prune(str(store), keep=0, grace_minutes=0, replay_days=5)["versions"] == [2]


@pytest.mark.slow
def test_a_table_without_ids_is_erased_with_its_earlier_forms_and_stays_out(tmp_path):
    table = pd.concat([people(20, 1), pd.DataFrame([PERSON | {"x1": EARLIER_X1}]), people(20, 2)])
    store = fit_people(tmp_path / "store", people(60).drop(columns="key"))
    table.drop(columns="key").to_parquet(path := tmp_path / "week.parquet")
    dpipe.add(store, path)
    table.drop(columns="key").replace({"x1": {EARLIER_X1: PERSON["x1"]}}).to_parquet(path)
    assert dpipe.add(store, path)["replaced"] == 1
    assert holders(files_in(store), SECRETS).keys() == set(SECRETS) - {PERSON["key"]}
    assert erase(store, tables=["week.parquet"])["erased"] == 42
    assert holders(files_in(store), SECRETS) == {}
    assert (
        dpipe.add(store, pd.concat([pd.read_parquet(path), people(5, 3).drop(columns="key")]))["added"] == 5
    )


@pytest.mark.slow
def test_held_rows_and_sheets_outlive_an_erasure_of_others(store, tmp_path):
    pd.DataFrame({"key": ["0-1"], "x1": [0.25]}).to_csv(tmp_path / "sheet.csv", index=False)
    dpipe.add(store, tmp_path / "sheet.csv", update=True)
    held = pd.concat([people(6, 5), pd.DataFrame([PERSON | {"x1": 0.5}])])
    with patch("dpipe.living.adding.find_contradictions", lambda *given: dict.fromkeys(given[2], "Wrong.")):
        assert dpipe.add(store, held)["held_back"]
    assert erase(store, [PERSON["key"]])["erased"] == 3
    assert holders(files_in(store), SECRETS) == {}
    assert dpipe.withdraw(store, tables="sheet.csv")["restored"] == 1
    assert dpipe.accept(store)["added"] == 6
    assert float(stored(store).set_index("key").loc["0-1", "x1"]) == people(70)["x1"][1]


@pytest.mark.slow
def test_words_texts_and_ranges_leave_a_store_and_its_team(tmp_path):
    ngram = np.setdiff1d(hash_ngrams("zqxjkvw"), hash_ngrams(" ".join(messages(120)["message"])))
    grades = pd.CategoricalDtype(["low", "high", "Zenithal"], ordered=True)
    table = people(120).assign(message=messages(120)["message"], grade=["low", "high"] * 60)
    twice = [
        PERSON | {"message": TEXT + "!" * n, "grade": "Zenithal", "key": f"person-471{n}"} for n in (1, 2)
    ]
    store = fit_people(
        tmp_path / "store", pd.concat([table, pd.DataFrame(twice)]).astype({"grade": grades}), id="key"
    )
    dpipe.split(store, team := tmp_path / "team", agents=2, client=IN_PROCESS)
    (vectors,) = (path for path in store.glob("stages/vectors-*/vectors/c.0.0") if path.stat().st_size > 9999)
    vector = vectors.read_bytes()[:-4][-4 * 640 :][:64]
    secrets = [*SECRETS[:-1], "zqxjkvw", "Zenithal", vector, *(each.tobytes() for each in ngram)]
    for folder in (store, team):
        found = holders(files_in(folder), secrets)
        assert found.keys() >= {*SECRETS[:-1], "Zenithal", vector} and len(found) > len(SECRETS) + 3
        erase(folder, ["person-4711", "person-4712"])
        assert holders(files_in(folder), secrets) == {}
    assert verify(str(store))["sound"]
    assert (dpipe.open_team(team).decide_many(table)["action"] == table["action"]).mean() > 0.7


@pytest.mark.slow
def test_a_bucket_and_this_machines_cache_of_it_are_erased(lived, tmp_path):
    with mock_s3(tmp_path / "cache") as server:
        for name, data in files_in(lived).items():
            if not Path(name).name.startswith("."):
                server.put(f"store/{Path(name).relative_to(lived)}", data)
        assert dpipe.open("s3://bucket/store").decide(PERSON).precedents[0].values
        assert PERSON["town"] in holders(files_in(tmp_path / "cache"), SECRETS)
        assert any(
            "versioning" in each for each in erase("s3://bucket/store", [PERSON["key"]])["not_reached"]
        )
        objects = {key: data for key, (data, _) in server.objects.items()}
        assert holders(objects | files_in(tmp_path / "cache"), SECRETS) == {}


@pytest.mark.slow
@pytest.mark.parametrize("name", ["1-lived", "1-attached", "2-auto", "2-text"])
def test_a_released_store_is_compacted_and_erased(name, tmp_path):
    with tarfile.open(Path(__file__).parents[1] / f"storage/released/format-{name}.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    store = tmp_path / "store"
    past = pd.read_csv(tmp_path / "past.csv")
    with patch.object(compacting, "FAN_IN", 2):
        for row, key in enumerate(["kept", PERSON["key"]]):
            dpipe.add(store, past[row : row + 1].assign(key=key, town=key.upper()))
    assert list(store.glob("batches/*/tables.json")) and holders(files_in(store), [PERSON["key"].upper()])
    assert erase(store, [PERSON["key"], past["key"][5]])["withdrawn"] == 2
    assert holders(files_in(store), [PERSON["key"], PERSON["key"].upper()]) == {}
    assert stored(store)["key"].tolist() == [*past["key"].drop(5), "kept"]
    assert verify(str(store))["sound"]


@pytest.mark.slow
def test_a_prune_erases_a_withdrawn_table_alone_and_what_it_replaced_can_be_erased_by_id(store, tmp_path):
    bad = pd.concat([people(70)[:1], pd.DataFrame([PERSON])]).assign(note="Mistaken")
    bad.to_parquet(tmp_path / "bad.parquet")
    assert dpipe.add(store, tmp_path / "bad.parquet")["replaced"] == 2
    dpipe.withdraw(store, tables="bad.parquet")
    refit_here(store, full=True)
    assert upkeep.prune(str(store), keep=1, grace_minutes=0, replay_days=0)["erased"] == 2
    found = holders(files_in(store), ["Mistaken", PERSON["town"]])
    assert list(found) == [PERSON["town"]] and any("decisions" in name for name in found[PERSON["town"]])
    assert dpipe.add(store, people(70)[:1])["added"] == 1
    assert erase(store, [PERSON["key"]])["erased"] == 2
    assert holders(files_in(store), SECRETS) == {}

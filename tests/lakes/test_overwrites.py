"""Partitions that are written again, appended to, or cleared away."""

import shutil

import pandas as pd
import pytest

import dpipe
from dpipe.cluster.connection import IN_PROCESS
from dpipe.ingest.changes.history import History
from dpipe.living.verify import verify
from dpipe_storage.log import read_state
from dpipe_storage.store import Store
from tests.lakes.rows import append, changes, corrected, rewrite, rows
from tests.living import QUICK, refit_here

FIRST = rows(60, 1)
SECOND = rows(60, 2)
with_and_without_ids = pytest.mark.parametrize("id", ["key", None])


def unkeyed(frame):
    return frame.drop(columns="key")


def coarse(frame):
    """With only a few distinct situations."""
    return unkeyed(frame).round(0)


@pytest.fixture
def lake(tmp_path):
    return tmp_path / "lake"


@with_and_without_ids
def test_a_rewritten_partition_replaces_the_old_one_again_and_again(lake, begin, holds, id):
    shaped = unkeyed if id is None else lambda frame: frame
    append(lake / "day=1", shaped(FIRST))
    append(lake / "day=2", shaped(SECOND), 2)
    store = begin(lake, id=id)

    mended = corrected(SECOND, every=2).sample(frac=1, random_state=0)
    rewrite(lake / "day=2", shaped(mended), 3)
    assert changes(dpipe.add(store, lake / "day=2")) == (0, 30, 0)
    assert holds(store, shaped(FIRST), shaped(mended))

    # The corrections are taken back, five rows go and three come.
    last = [shaped(SECOND[5:]), shaped(rows(3, 3))]
    rewrite(lake / "day=2", last[0])
    append(lake / "day=2", last[1])
    assert changes(dpipe.add(store, lake)) == (3, 27, 5)
    assert holds(store, shaped(FIRST), *last)
    assert changes(dpipe.add(store, lake)) == (0, 0, 0)


@pytest.mark.slow
def test_a_file_that_is_overwritten_or_only_renamed(lake, begin, holds):
    (file,) = append(lake / "day=1", unkeyed(FIRST))
    store = begin(lake)
    for frame, expected in [(corrected(FIRST, 1), (0, 60, 0)), (FIRST, (0, 60, 0))]:
        unkeyed(frame).to_parquet(file)
        assert changes(dpipe.add(store, file)) == expected
    file.rename(file.with_name("other.parquet"))
    assert changes(dpipe.add(store, lake)) == (0, 0, 0)
    rewrite(lake / "day=1", unkeyed(FIRST[1:]))
    assert changes(dpipe.add(store, lake)) == (0, 0, 1)
    assert holds(store, unkeyed(FIRST[1:]))


@pytest.mark.parametrize("shaped", [unkeyed, coarse])
def test_an_appended_file_retires_nothing(lake, begin, holds, shaped):
    append(lake / "day=1", shaped(FIRST))
    store = begin(lake)
    (file,) = append(lake / "day=1", shaped(SECOND[:25]))
    assert changes(dpipe.add(store, file)) == (25, 0, 0)
    assert holds(store, shaped(FIRST), shaped(SECOND[:25]))


@with_and_without_ids
@pytest.mark.slow
def test_files_that_were_cleared_away_keep_their_rows(lake, begin, holds, caplog, id):
    append(lake / "day=1", FIRST)
    store = begin(lake, id=id)
    rewrite(lake / "day=1", SECOND)
    assert changes(dpipe.add(store, lake)) == (60, 0, 0)
    assert "so they stay" in caplog.text
    rewrite(lake / "day=1", corrected(SECOND)[:58])
    assert changes(dpipe.add(store, lake)) == (0, 6, 2)
    assert holds(store, FIRST, corrected(SECOND)[:58])


@with_and_without_ids
@pytest.mark.slow
def test_corrections_in_place_of_an_archived_file_remove_nothing_unasked(lake, begin, holds, caplog, id):
    append(lake / "day=1", FIRST)
    store = begin(lake, id=id)
    rewrite(lake / "day=1", corrected(FIRST)[:35])
    assert changes(dpipe.add(store, lake)) == (0, 4, 0)
    assert "25 stored rows" in caplog.text and "--remove-missing" in caplog.text
    assert holds(store, corrected(FIRST)[:35], FIRST[35:])
    rewrite(lake / "day=1", FIRST[:35])
    assert changes(dpipe.add(store, lake)) == (0, 4, 0)
    assert changes(dpipe.add(store, lake, remove_missing=True)) == (0, 0, 25)
    assert holds(store, FIRST[:35])


@with_and_without_ids
@pytest.mark.slow
def test_an_add_in_the_middle_of_an_overwrite_does_not_end_it(lake, begin, holds, id):
    append(lake / "day=1", FIRST)
    store = begin(lake, id=id)
    mended = corrected(FIRST, 3)[:55]
    rewrite(lake / "day=1", mended[:20])
    assert changes(dpipe.add(store, lake)) == (0, 7, 0)
    append(lake / "day=1", mended[20:])
    assert changes(dpipe.add(store, lake)) == (0, 12, 5)
    assert holds(store, mended)


@pytest.mark.slow
@pytest.mark.parametrize(("tile_rows", "expected"), [(1000, 3), (45, 7)])
def test_one_pass_over_the_stored_ids_serves_many_files(lake, begin, holds, monkeypatch, tile_rows, expected):
    days = [rows(20, day).assign(key=[str(100 * day + row) for row in range(20)]) for day in range(5)]
    for day, frame in enumerate(days):
        append(lake / f"day={day}", frame)
    store = begin(lake, id="key")
    for day, frame in enumerate(days):
        days[day] = pd.concat([corrected(frame)[:-1], frame[-1:].assign(key=str(1000 + day))])
    # The last file corrects a row that the one before it has only just brought.
    days[4] = pd.concat([days[4], days[3][-1:].assign(load=2.0)])
    for day, frame in enumerate(days):
        rewrite(lake / f"day={day}", frame)
    passes = []
    find = History.find

    def counting(history, fingerprint, wanted, first=0):
        passes.append(len(wanted) > 0 and first == 0)
        return find(history, fingerprint, wanted, first)

    monkeypatch.setattr(History, "find", counting)
    monkeypatch.setattr("dpipe.ingest.changes.history.TILE_ROWS", tile_rows)
    assert changes(dpipe.add(store, lake)) == (5, 11, 5)
    assert holds(store, *days[:3], days[3][:-1], days[4])
    # A tile of rows takes a pass for its ids and one for their leading zeros. One more finds what has gone.
    assert sum(passes) == expected


@with_and_without_ids
@pytest.mark.slow
def test_a_lake_is_followed_after_a_compaction_and_an_erasure(tmp_path, lake, holds, id):
    days = {day: rows(40, day) for day in range(10)}
    for day, frame in days.items():
        append(lake / f"day={day}", frame)
    store = tmp_path / "store"
    dpipe.fit(
        store, lake, "action", id=id, ignore=["day"] if id else ["day", "key"], client=IN_PROCESS, **QUICK
    )
    append(lake / "day=10", rows(40, 10))
    days[10] = rows(40, 10)
    dpipe.add(store, lake)
    assert len(read_state(Store.open(store)).contents.batches) == 2
    assert changes(dpipe.add(store, lake)) == (0, 0, 0)

    if id:
        dpipe.withdraw(store, ["3-1"], erase=True, client=IN_PROCESS)
    else:
        (file,) = (lake / "day=4").iterdir()
        dpipe.withdraw(store, tables=f"day=4/{file.name}", erase=True, client=IN_PROCESS)
        rewrite(lake / "day=4", days.pop(4))
    rewrite(lake / "day=3", corrected(days[3])[:38], 2)
    assert changes(dpipe.add(store, lake)) == (0, 4, 2)
    days[3] = corrected(days[3])[:38].drop(index=[1] if id else [])
    assert holds(store, *days.values())
    assert verify(str(store))["sound"]


@with_and_without_ids
@pytest.mark.slow
def test_nothing_is_removed_until_every_file_of_the_rewrite_is_added(lake, begin, holds, id):
    append(lake / "day=1", FIRST)
    store = begin(lake, id=id)
    files = rewrite(lake / "day=1", corrected(FIRST)[:57], 3)
    assert changes(dpipe.add(store, files[:2])) == (0, 4, 0)
    assert changes(dpipe.add(store, files[2])) == (0, 2, 3)
    assert holds(store, corrected(FIRST)[:57])


@pytest.mark.slow
def test_common_situations_are_replaced_only_on_evidence_or_the_users_word(lake, begin, holds):
    append(lake / "day=1", coarse(FIRST))
    store = begin(lake)
    rewrite(lake / "day=1", coarse(corrected(FIRST)), 2)
    dpipe.add(store, lake)
    assert holds(store, coarse(corrected(FIRST)))

    rewrite(lake / "day=1", coarse(SECOND))
    with pytest.raises(dpipe.InputError, match="If the partition was written again"):
        dpipe.add(store, lake)
    other = shutil.copytree(store, store.with_name("other"))
    dpipe.add(store, lake, repeats="keep")
    assert holds(store, coarse(corrected(FIRST)), coarse(SECOND))
    dpipe.add(other, lake, remove_missing=True)
    assert holds(other, coarse(SECOND))


@pytest.mark.slow
def test_another_lakes_partition_of_the_same_name_replaces_nothing(tmp_path, lake, begin, holds):
    append(lake / "day=1", unkeyed(FIRST))
    store = begin(lake)
    append(tmp_path / "south/day=1", unkeyed(SECOND))
    assert changes(dpipe.add(store, tmp_path / "south")) == (60, 0, 0)
    rewrite(lake / "day=1", unkeyed(corrected(FIRST)))
    assert changes(dpipe.add(store, lake)) == (0, 6, 0)
    append(tmp_path / "west/day=1", unkeyed(SECOND[:40]))
    with pytest.raises(dpipe.InputError, match="--repeats"):
        dpipe.add(store, tmp_path / "west")
    assert holds(store, unkeyed(corrected(FIRST)), unkeyed(SECOND))


@pytest.mark.slow
def test_a_withdrawal_and_an_update_outlast_a_rewrite(lake, begin, holds):
    append(lake / "day=1", FIRST)
    store = begin(lake, id="key")
    dpipe.withdraw(store, ["1-0", "1-1"])
    dpipe.add(store, FIRST[2:4][["key"]].assign(action="stop"), update=True)
    rewrite(lake / "day=1", corrected(FIRST).drop(index=3), 2)
    assert changes(dpipe.add(store, lake)) == (0, 5, 1)
    assert holds(store, FIRST[2:3].assign(action="stop"), corrected(FIRST)[4:])


@pytest.mark.slow
@with_and_without_ids
def test_a_rewrite_that_is_held_back_changes_nothing_until_it_is_accepted(tmp_path, lake, holds, id):
    past = rows(300)
    append(lake / "day=1", past)
    append(lake / "day=2", SECOND)
    store = tmp_path / "store"
    dpipe.fit(store, lake, "action", id=id, ignore="day", client=IN_PROCESS, **QUICK)
    swapped = corrected(SECOND, 1)[:55]
    rewrite(lake / "day=2", swapped, 2)
    assert dpipe.add(store, lake)["held_back"]
    dpipe.add(store, lake)
    assert holds(store, past, SECOND)
    dpipe.accept(store)
    assert changes(dpipe.add(store, lake)) == (0, 0, 5)
    assert holds(store, past, swapped)

    situation = SECOND.iloc[57].to_dict()
    for _ in ("before the re-fit", "after it"):
        assert dpipe.open(store).similar(situation, count=1)[0].distance > 1e-4
        refit_here(store)
    assert verify(str(store))["sound"]

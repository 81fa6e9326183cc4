import tracemalloc
from functools import lru_cache

import numpy as np
import pytest

from dpipe.cluster.run import Plan, Run
from dpipe.space.cells import find_centres
from dpipe.stages.shuffle import MOST_FETCHED_BYTES, Shuffle
from dpipe_storage.store import Store


@pytest.mark.parametrize("fan_out", [3, 256], ids=["in three passes", "directly"])
def test_every_receiver_gets_its_rows_in_the_order_in_which_they_were_given(tmp_path, monkeypatch, fan_out):
    monkeypatch.setattr("dpipe.stages.shuffle.FAN_OUT", fan_out)
    run = Run(None, Store.at(tmp_path), 0, Plan(1, 0, 10, 10))
    shuffle = Shuffle(run.store, "scratch", 14)
    # Most rows go to one receiver, and none to a whole group of them.
    to = np.random.default_rng(0).choice([0, 0, 0, 0, 1, 3, 4, 11, 13], 100)
    pieces = np.split(np.arange(100), [30, 30, 31, 70])
    sent = [shuffle.send(to[rows], row=rows, pair=np.column_stack([rows, -rows])) for rows in pieces]
    received = shuffle.deliver(run, sent)
    assert [len(each) for each in received] == np.bincount(to).tolist()
    for receiver in np.unique(to):
        rows = np.flatnonzero(to == receiver)
        assert received[receiver].gather("row").tolist() == rows.tolist()
        assert received[receiver].take("pair", np.array([2, 0]))[:, 1].tolist() == (-rows[[2, 0]]).tolist()


def test_slices_and_tasks_grow_with_the_shards_and_not_with_their_square(tmp_path, monkeypatch):
    monkeypatch.setattr("dpipe.stages.shuffle.FAN_OUT", 8)
    arrays = {}
    monkeypatch.setattr(
        "dpipe.stages.shuffle.write_array", lambda _, key, rows, __: arrays.update({key: rows})
    )
    reads = []
    monkeypatch.setattr("dpipe.stages.shuffle.map_chunk", lambda _, key: reads.append(key) or arrays[key])
    for shards in (64, 128):
        arrays.clear()
        reads.clear()
        run = Run(None, Store.at(tmp_path), 0, Plan(1, 0, shards, shards))
        shuffle = Shuffle(run.store, "scratch", shards)
        everyone = np.arange(shards)
        for received in shuffle.deliver(run, [shuffle.send(everyone, row=everyone) for _ in everyone]):
            assert len(received.gather("row")) == shards
        # Each of up to three passes has a task for each shard, which writes one array and sends 8 slices.
        assert sum(key.endswith("row") for key in arrays) <= 3 * shards
        assert sum(key.endswith("row") for key in reads) <= 3 * 8 * shards


def test_wide_rows_in_a_bucket_are_fetched_once_through_a_cache_that_is_smaller_than_all(
    tmp_path, monkeypatch
):
    shards = 36
    arrays = {}
    fetch = lru_cache(maxsize=4 * 8)(arrays.__getitem__)
    monkeypatch.setattr(Store, "is_remote", True)
    monkeypatch.setattr(
        "dpipe.stages.shuffle.write_array", lambda _, key, rows, __: arrays.update({key: rows})
    )
    monkeypatch.setattr("dpipe.stages.shuffle.map_chunk", lambda _, key: fetch(key))
    run = Run(None, Store.at(tmp_path), 0, Plan(1, 0, shards, shards))
    shuffle = Shuffle(run.store, "scratch", shards, MOST_FETCHED_BYTES // 8)
    everyone = np.arange(shards)
    for received in shuffle.deliver(run, [shuffle.send(everyone, row=everyone) for _ in everyone]):
        assert len(received.gather("row")) == shards
    assert fetch.cache_info().misses == len(arrays)


def test_the_centres_of_many_shards_take_memory_in_proportion_to_their_sample():
    sample = np.random.default_rng(0).random((64 * 1000, 4), np.float32)
    tracemalloc.start()
    centres = find_centres(sample, 64, 0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    # Every training row's distance to every centre would take 128 MB.
    assert 700 < len(centres) < 1500 and peak < 30e6

"""A helper in other processes: pickled, and forked while other threads use it."""

import multiprocessing
import pickle
import shutil
import threading

import pytest

import dpipe
from dpipe import forks
from dpipe.version.situations import Situations
from tests.living import copy_of, fit_here, numbered

SITUATION = {"x0": 0.5, "x1": 0.5, "x2": 0.5, "weather": "rain", "night": "no"}


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    return fit_here(tmp_path_factory.mktemp("processes") / "store", numbered(100), id="key")


def succeeds_in_a_child(task):
    child = multiprocessing.get_context("fork").Process(target=task)
    child.start()
    child.join(60)
    child.kill()
    return child.exitcode == 0


def test_a_pickle_decides_as_its_original_until_it_is_refreshed(fitted, tmp_path):
    store = copy_of(fitted, tmp_path)
    dpipe.add(store, numbered(5, 1).assign(**SITUATION, action="late"))
    base = dpipe.open(store)
    pickled, pinned = pickle.dumps(base), pickle.dumps(dpipe.open(store, version=1))
    dpipe.withdraw(store, list(numbered(5, 1).key))
    copy = pickle.loads(pickled)
    assert copy.decide(SITUATION) == base.decide(SITUATION)
    assert copy.decide(SITUATION).action["action"] == "late"
    assert pickle.loads(pinned).decide(SITUATION).action["action"] != "late"
    copy.refresh()
    assert pickle.loads(pickle.dumps(copy)).decide(SITUATION).action["action"] != "late"


def test_a_pickle_refuses_another_store_at_its_address(fitted, tmp_path):
    store = copy_of(fitted, tmp_path)
    copy = pickle.loads(pickle.dumps(dpipe.open(store)))
    shutil.rmtree(store)
    fit_here(store, numbered(30).assign(action="other"), id="key")
    with pytest.raises(dpipe.StoreError, match="replaced by another store"):
        copy.decide(SITUATION)
    copy.refresh()
    assert copy.decide(SITUATION).action["action"] == "other"


def test_a_child_decides_though_another_thread_is_stuck_in_a_refresh(fitted, tmp_path, monkeypatch):
    store = copy_of(fitted, tmp_path)
    base = dpipe.open(store)
    dpipe.add(store, numbered(5, 1).assign(**SITUATION, action="late"))
    stuck, released = threading.Event(), threading.Event()
    index = Situations.index

    def slow_index(situations, name):
        # This is read for a cached property, with the refresh's lock held too.
        if threading.current_thread() is thread and name == "action_firsts":
            stuck.set()
            released.wait()
        return index(situations, name)

    def in_the_child():
        base.refresh()
        decision = base.decide(SITUATION)
        assert decision.precedents[0].values["action"] == decision.action["action"] == "late"

    monkeypatch.setattr(Situations, "index", slow_index)
    monkeypatch.setattr(forks, "LONGEST_WAIT_SECONDS", 0)
    thread = threading.Thread(target=base.refresh)
    thread.start()
    try:
        assert stuck.wait(60)
        assert succeeds_in_a_child(in_the_child)
    finally:
        released.set()
        thread.join()


def test_a_fork_waits_for_a_call_that_holds_a_librarys_lock(fitted, monkeypatch):
    base, lock = dpipe.open(fitted), threading.Lock()
    inside, waited_for = threading.Event(), threading.Event()

    def accept(action):
        with lock:
            inside.set()
            return waited_for.wait(60)

    def in_the_child():
        assert not lock.locked()

    monkeypatch.setattr(forks.time, "sleep", lambda _: waited_for.set())
    thread = threading.Thread(target=base.decide, args=[SITUATION], kwargs={"accept": accept})
    thread.start()
    assert inside.wait(60)
    assert succeeds_in_a_child(in_the_child)
    thread.join()

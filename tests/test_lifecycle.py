"""Any order of changes and crashes, against a dictionary of what was acknowledged."""

import itertools
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from unittest.mock import patch

import pandas as pd
import pytest
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

import dpipe
from dpipe.living import compacting, upkeep
from dpipe.living.verify import verify
from dpipe.query.info import describe
from dpipe_storage.backends.folder import Folder
from dpipe_storage.store import Store
from tests.living import copy_of, fit_here, numbered, refit_here, stored

# None is no crash. Otherwise it comes just before, or just after, so many records have been created.
CRASHES = st.none() | st.tuples(st.integers(0, 8), st.booleans())


class Crash(BaseException):
    pass


@contextmanager
def crashing(when):
    """As in a killed process, nothing is cleaned up afterwards."""
    create, remove, created, dead = Folder.create, Folder.remove, itertools.count(), []

    def dying_create(folder, key, data):
        if when is not None and next(created) == when[0]:
            dead.append(when[1] and create(folder, key, data))
            raise Crash
        return create(folder, key, data)

    def removing(folder, key):
        return None if dead else remove(folder, key)

    with (
        patch.object(Folder, "create", dying_create),
        patch.object(Folder, "remove", removing),
        suppress(Crash),
    ):
        yield dead


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    return fit_here(tmp_path_factory.mktemp("lifecycle") / "store", numbered(120), ("action",), id="key")


@pytest.mark.slow
def test_no_order_of_changes_and_crashes_loses_a_row_or_breaks_what_is_served(fitted, tmp_path):
    seen = set()

    class Lifecycle(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            shutil.rmtree(tmp_path / "store", ignore_errors=True)
            self.store, self.seeds = copy_of(fitted, tmp_path), itertools.count(1)
            self.reader, self.rows = dpipe.open(self.store), self.read()

        def read(self):
            return dict(stored(self.store)[["key", "x0"]].to_numpy())

        def change(self, name, crash, act, rows=None):
            """What crashed has happened wholly or not at all."""
            with crashing(crash) as dead:
                act()
            seen.add((name, bool(dead)))
            rows, found = rows or self.rows, self.read()
            assert found == rows or (dead and found == self.rows)
            self.rows = found

        @rule(new=st.integers(1, 20), corrected=st.integers(0, 4), crash=CRASHES)
        def add(self, new, corrected, crash):
            table = numbered(new + corrected, next(self.seeds))
            table.loc[new:, "key"] = list(self.rows)[:corrected]
            rows = self.rows | dict(table[["key", "x0"]].to_numpy())
            self.change("add", crash and (crash[0] % 4, crash[1]), lambda: dpipe.add(self.store, table), rows)

        @rule(step=st.integers(25, 60), crash=CRASHES)
        def withdraw(self, step, crash):
            gone = list(self.rows)[::step]
            rows = {key: value for key, value in self.rows.items() if key not in gone}
            self.change(
                "withdraw", crash and (crash[0] % 2, crash[1]), lambda: dpipe.withdraw(self.store, gone), rows
            )

        @rule(full=st.booleans(), crash=CRASHES)
        def refit(self, full, crash):
            self.change("refit", crash, lambda: refit_here(self.store, full))

        @rule(choice=st.integers(0, 9), crash=CRASHES)
        def rollback(self, choice, crash):
            kept = [each["version"] for each in describe(self.store)["versions"] if each["state"] != "pruned"]
            number = kept[choice % len(kept)]
            self.change("rollback", crash and (0, crash[1]), lambda: upkeep.rollback(str(self.store), number))
            assert crash or describe(self.store)["version"] == number

        @rule(keep=st.integers(0, 1), crash=CRASHES)
        def prune(self, keep, crash):
            self.change("prune", crash and (0, crash[1]), lambda: upkeep.prune(str(self.store), keep, 0))

        @rule(crash=CRASHES)
        def compact(self, crash):
            self.add(1, 1, None)
            with patch.object(compacting, "FAN_IN", 2):
                act = partial(compacting.compact, Store.open(self.store))
                self.change("compact", crash and (crash[0] % 5, crash[1]), act)

        @invariant()
        def the_served_version_decides_by_the_rows_that_stand(self):
            self.reader.refresh()
            table = stored(self.store)
            for row in (table.iloc[0], table.iloc[-1]):
                precedents = self.reader.decide(row.to_dict()).precedents
                assert row["key"] in [each.values["key"] for each in precedents]
                assert all(self.rows[each.values["key"]] == each.values["x0"] for each in precedents)

        def teardown(self):
            assert verify(str(self.store))["sound"]

    options = settings(
        max_examples=6,
        stateful_step_count=16,
        deadline=None,
        database=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(seed(0)(Lifecycle), settings=options)
    assert seen >= set(itertools.product(["add", "refit", "rollback", "prune", "compact"], [False, True]))


@pytest.mark.slow
def test_a_reader_decides_throughout_two_writers_refits_and_prunes(fitted, tmp_path):
    store, done = copy_of(fitted, tmp_path), threading.Event()
    base, situation = dpipe.open(store), numbered(1, 99).iloc[0].to_dict()

    def write(first):
        for number in range(first, first + 2):
            dpipe.add(store, numbered(6, number))
            refit_here(store)
            upkeep.prune(str(store), keep=1)

    def read():
        answers = set()
        while not done.wait(0.05):
            base.refresh()
            frame = base.decide_many(pd.DataFrame([situation] * 2))
            assert frame.iloc[0].equals(frame.iloc[1])
            decision = base.decide(situation)
            answers |= {
                (decision.version, each.experience, each.values["key"]) for each in decision.precedents
            }
        return answers

    with ThreadPoolExecutor(4) as threads:
        readers = [threads.submit(read) for _ in range(2)]
        try:
            list(threads.map(write, [1, 3]))
        finally:
            done.set()
    keys, answers = stored(store)["key"], readers[0].result() | readers[1].result()
    assert len(keys) == keys.nunique() == 144 and len({version for version, *_ in answers}) > 1
    # An answer from one version's nodes and another's rows would misname its precedents.
    assert all(keys[experience] == key for _, experience, key in answers)
    assert verify(str(store))["sound"]

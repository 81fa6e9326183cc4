import os

import pytest

from dpipe.living.inbox import take_in
from dpipe.progress import Progress
from dpipe.query.info import describe
from tests.living import copy_of, fit_here
from tests.tables import mixed


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    return fit_here(tmp_path_factory.mktemp("inbox") / "store", mixed(100))


@pytest.fixture
def places(fitted, tmp_path):
    (tmp_path / "inbox").mkdir()
    return str(copy_of(fitted, tmp_path)), tmp_path / "inbox"


def test_a_bad_file_is_set_aside_with_its_reason_and_the_rest_are_taken(places):
    store, inbox = places
    for seed in (1, 2):
        mixed(9, seed).drop(columns="x1").to_csv(inbox / "a.csv", index=False)
        mixed(10, seed).to_csv(inbox / "b.csv", index=False)
        (inbox / "c.csv.part").write_text("x0,")
        intake = take_in(store, str(inbox), 0, Progress())
        assert (intake.taken, list(intake.rejected)) == (["b.csv"], ["a.csv"])
    assert "lacks 'x1'" in (inbox / "rejected" / "a.csv.reason.txt").read_text()
    assert sorted(path.name for path in inbox.rglob("*.csv")) == ["2-a.csv", "2-b.csv", "a.csv", "b.csv"]
    assert (inbox / "c.csv.part").exists() and describe(store)["experiences"] == 120


def test_a_file_that_is_still_being_written_waits(places):
    store, inbox = places
    text, path = mixed(10, 1).to_csv(index=False), inbox / "new.csv"

    class Appends(Progress):
        def advance(self, step, done, total):
            if total:
                path.write_text(text)

    with path.open("w") as file:
        print(text[:-3], end="", file=file, flush=True)
        assert take_in(store, str(inbox), 0, Progress()).waiting == ["new.csv"]
    os.utime(path, (0, 0))  # as a copy that keeps its source's time
    assert take_in(store, str(inbox), 3600, Progress()).waiting == ["new.csv"]
    assert take_in(store, str(inbox), 0, Appends()).waiting == ["new.csv"]
    assert describe(store)["experiences"] == 100
    assert take_in(store, str(inbox), 0, Progress()).taken == ["new.csv"]

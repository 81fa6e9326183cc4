"""A sample of `make faults`, and proof that its checks can fail."""

import pytest

from dpipe_storage import log
from dpipe_storage.experiences.retired import NOBODY
from tests.faults.injection import FAULTS
from tests.faults.trials import BACKENDS, OPERATIONS, harness

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def faults():
    with harness(seed=1) as faults:
        yield faults


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("operation", OPERATIONS)
def test_no_fault_loses_a_change_or_serves_a_wrong_answer(faults, operation, backend):
    trials = [faults.trial(number, operation, fault, backend) for number, fault in enumerate(FAULTS)]
    assert not [trial.failure for trial in trials if trial.failure]


def test_a_change_that_is_acknowledged_but_not_logged_is_found(faults, monkeypatch):
    write_entry = log.write_entry

    def careless(*arguments):
        try:
            return write_entry(*arguments)
        except OSError:
            return True

    monkeypatch.setattr(log, "write_entry", careless)
    trials = (faults.trial(number, "rollback", "full disk", "folder") for number in range(100, 120))
    assert any("the versions are" in (trial.failure or "") for trial in trials)


def test_a_withdrawn_row_that_votes_is_found(faults, monkeypatch):
    monkeypatch.setattr("dpipe.version.overlays.backlog.read_retired", lambda *_: NOBODY)
    trials = (faults.trial(number, "withdraw", "repeated request", "folder") for number in range(200, 220))
    assert any("must not vote" in (trial.failure or "") for trial in trials)

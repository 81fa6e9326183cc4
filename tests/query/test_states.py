"""A decision's state opens the store as it was."""

import pandas as pd
import pytest

import dpipe
from dpipe import jobs
from dpipe.cluster.connection import IN_PROCESS
from dpipe.living import upkeep
from dpipe.progress import Progress
from dpipe.query.serving.question import DecideOptions
from tests.living import copy_of, fit_here, halves, refit_here

ASKED = halves(60, seed=9).drop(columns="action")


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    return fit_here(
        tmp_path_factory.mktemp("states") / "store", halves(80), ("action",), id="key", method="auto"
    )


def test_each_state_decides_the_same_after_adds_withdrawals_fits_and_rollbacks(fitted, tmp_path):
    store = copy_of(fitted, tmp_path)
    changes = [
        lambda: dpipe.add(store, halves(40, seed=1)),
        lambda: dpipe.withdraw(store, [f"0-{row}" for row in range(30)]),
        lambda: refit_here(store, full=True),
        lambda: dpipe.add(store, halves(20, seed=2)),
        lambda: upkeep.rollback(str(store), 1),
    ]
    seen = [dpipe.open(store).decide_many(ASKED)]
    for change in changes:
        change()
        seen.append(dpipe.open(store).decide_many(ASKED))
    seen.append(dpipe.open(store, 1).decide_many(ASKED))
    assert seen[-1]["state"][0].endswith("-fitted")
    assert len({tuple(each["precedents"]) for each in seen}) >= 4
    for decided in seen:
        base = dpipe.open(store, at=decided["state"][0])
        pd.testing.assert_frame_equal(base.decide_many(ASKED), decided)
        assert base.decide(ASKED.iloc[0]).state == base.state == decided["state"][0]


def test_a_state_of_another_store_or_time_is_refused(fitted):
    version, entries, fit = dpipe.open(fitted).state.split("-")
    for wrong in (
        f"{version}-{entries}-0",
        f"{version}-e99-{fit}",
        f"{version}-e1-{fit}",
        f"v2-{entries}-{fit}",
    ):
        with pytest.raises(dpipe.InputError, match="is not a state of"):
            dpipe.open(fitted, at=wrong)
    with pytest.raises(dpipe.InputError, match="is not a state"):
        dpipe.open(fitted, at=1)
    with pytest.raises(dpipe.InputError, match="either"):
        dpipe.open(fitted, 1, at=f"{version}-{entries}-{fit}")


def test_a_kept_column_called_state_keeps_its_name(fitted, tmp_path):
    host = jobs.Host(IN_PROCESS, Progress())
    output = str(tmp_path / "decided.parquet")
    jobs.decide(host, str(fitted), ASKED.assign(state="Ohio"), output, DecideOptions(), keep=["state"])
    answers = pd.read_parquet(output)
    assert list(answers.columns[-2:]) == ["state", "state_"]
    assert answers["state"][0] == "Ohio"
    assert answers["state_"][0] == dpipe.open(fitted).state

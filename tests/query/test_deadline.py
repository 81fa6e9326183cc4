"""Deadlines, on a clock that moves only by what each round is said to take."""

from types import SimpleNamespace

import pytest

import dpipe
from dpipe.query.decider import Decider
from dpipe.query.serving.deadline import RoundCost

SITUATION = {"x0": 3.0, "x1": 4.0}


@pytest.mark.parametrize(("busy_calls", "recovery"), [(5, 4), (80, 32)])
def test_a_helper_returns_to_its_best_round_after_a_busy_spell(
    spirals_store, monkeypatch, busy_calls, recovery
):
    base = dpipe.open(spirals_store)
    first, *_, best = (decision.round for decision in base.refine(SITUATION))
    clock = SimpleNamespace(now=0.0, later_rounds=0.001)
    run = Decider.run

    def timed(decider, round, query):
        clock.now += 0.001 if str(round) == first else clock.later_rounds
        return run(decider, round, query)

    monkeypatch.setattr(Decider, "run", timed)
    for module in ("base", "serving.served"):
        monkeypatch.setattr(f"dpipe.query.{module}.time", SimpleNamespace(perf_counter=lambda: clock.now))

    def rounds(calls):
        return [base.decide(SITUATION, deadline=1.0).round for _ in range(calls)]

    assert rounds(3) == [best] * 3
    clock.later_rounds = 5.0
    rounds(busy_calls)
    clock.later_rounds = 0.001
    after = rounds(50)
    assert after[0] != best
    assert set(after[recovery:]) == {best}


def test_a_round_that_stays_slow_is_seldom_tried():
    cost = RoundCost(2.0)
    tried = 0
    for _ in range(1000):
        if cost.admits(10):
            cost.record(50, 10)
            tried += 1
    assert 10 < tried < 40


def test_a_round_that_never_fitted_is_never_tried():
    cost = RoundCost(2.0)
    assert not any(cost.admits(1.5) for _ in range(1000))

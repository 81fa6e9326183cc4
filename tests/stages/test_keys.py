"""Which stages a second fit runs again."""

from dataclasses import fields

import pytest

from dpipe.cluster.run import Run
from dpipe.settings import Settings
from tests.living import copy_of, fit_here, halves, refit_here

STAGES = ["cells", "distance", "neighbors", "spectrum", "evaluate", "publish"]


def built(store):
    return [len(list(store.glob(f"stages/{stage}-*.json"))) for stage in STAGES]


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    return fit_here(tmp_path_factory.mktemp("keys") / "store", halves(60), ("action",), id="key")


@pytest.mark.parametrize(
    ("change", "first_rerun"),
    [
        ({"max_products": 30_000, "disk_limit": "5GB"}, None),
        ({"metric": "balanced"}, "evaluate"),
        ({"alpha": 0.5}, "spectrum"),
        ({"neighbors": 9}, "neighbors"),
        ({"seed": 1}, "cells"),
    ],
)
def test_an_option_reruns_the_stages_from_the_first_that_reads_it(fitted, tmp_path, change, first_rerun):
    store = fit_here(copy_of(fitted, tmp_path), **change)
    kept = STAGES.index(first_rerun) if first_rerun else len(STAGES)
    assert built(store) == [1] * kept + [2] * (len(STAGES) - kept)


def test_an_option_of_the_distance_keeps_the_cells(fitted, tmp_path):
    assert built(fit_here(copy_of(fitted, tmp_path), distance="cosine"))[:2] == [1, 2]


def test_no_option_but_the_seed_reaches_a_stage_past_its_inputs():
    # Whatever else a run came to hold would have to be added to the key in `run_keyed`.
    assert [field.name for field in fields(Run)] == ["client", "store", "seed", "plan", "progress"]


def test_a_refit_resumes_a_first_fit_that_was_interrupted(tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("dpipe.stages.pipeline.publish", lambda *_, **__: 1 / 0)
        fit_here(tmp_path / "store", halves(60), ("action",), id="key")
    assert refit_here(tmp_path / "store").outcome == "served"
    assert built(tmp_path / "store") == [1] * len(STAGES)


def test_kernel_widths_may_be_given_as_text():
    assert Settings(epsilons=["0.5", 2]).epsilons == (0.5, 2.0)

import subprocess
import sys

import pytest

import dpipe
from dpipe.query.info import describe
from tests.tables import mixed, served

QUICK = {"ignore": "gear", "epsilons": [0.5], "levels": [1]}


@pytest.mark.slow
def test_a_rerun_keeps_finished_stages_and_adds_no_rows_twice(fit, client):
    store = fit(mixed(100), **QUICK)
    first = served(store).version
    dpipe.fit(store, mixed(100), epsilons=[0.6], levels=[1], client=client)
    second = served(store).version
    assert (second.nodes, second.graph) == (first.nodes, first.graph)
    assert second.maps != first.maps
    assert describe(store)["experiences"] == 100


@pytest.mark.slow
def test_one_bad_table_among_several_leaves_the_store_as_it_was(fit, client):
    store = fit(mixed(100), **QUICK)
    before = sorted(store.rglob("*"))
    with pytest.raises(dpipe.InputError, match="x1"):
        dpipe.fit(store, [mixed(50, seed=1), mixed(50, seed=2).drop(columns="x1")], client=client)
    assert sorted(store.rglob("*")) == before


@pytest.mark.slow
def test_a_script_without_the_main_guard_is_told_so(tmp_path):
    mixed(50).to_csv(tmp_path / "past.csv", index=False)
    (tmp_path / "script.py").write_text("import dpipe\ndpipe.fit('store', 'past.csv', 'action', workers=1)\n")
    run = subprocess.run(
        [sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True, timeout=120
    )
    assert run.returncode and '`if __name__ == "__main__":`' in run.stderr


@pytest.mark.slow
def test_an_edited_frame_is_refused_and_a_new_one_gets_its_own_name(fit_paper, client):
    store = fit_paper(mixed(100), **QUICK)
    with pytest.raises(dpipe.InputError, match="could double"):
        dpipe.fit(store, mixed(100).assign(x2=0.5), client=client)
    base = dpipe.fit(store, mixed(100, seed=1), method="paper", client=client, **QUICK)
    precedent = base.decide(mixed(100, seed=1).iloc[7].to_dict()).precedents[0]
    assert (precedent.source, precedent.row, precedent.experience) == ("frame (2)", 8, 107)


@pytest.mark.slow
def test_a_stage_that_has_lost_a_chunk_is_built_again(fit, client):
    store = fit(mixed(100), **QUICK)
    for chunk in store.rglob("numbers/c.0.0"):
        chunk.unlink()
    with pytest.raises(dpipe.StoreError, match=r"numbers/c\.0\.0 is missing"):
        dpipe.open(store).decide({"x0": 0.9})
    assert dpipe.fit(store, client=client, **QUICK).decide({"x0": 0.9}).action == {"action": "go"}


def test_two_groups_are_too_few_to_choose_on(fit):
    info = describe(fit(mixed(200).assign(site=[0, 1] * 100), group="site", **QUICK))
    assert (info["selection"]["rows"], info["selection"]["peak"], info["held_out"]["rows"]) == (0, None, 100)

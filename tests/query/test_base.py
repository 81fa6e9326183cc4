import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import msgspec
import pandas as pd
import pytest

import dpipe
from dpipe_storage.experiences.rows import Experiences
from dpipe_storage.log import append, read_state
from dpipe_storage.store import Store
from tests.living import copy_of
from tests.tables import blobs, frame_of, mixed, spirals


@pytest.fixture(scope="module")
def base(fit):
    table = mixed(600).assign(constant=5, blank=None)
    table.loc[::9, "x1"] = None
    return dpipe.open(fit(table, ["action", "gear"], epsilons=[0.5], shard_rows=200))


def test_alone_and_in_a_batch_is_the_same(spirals_store):
    base, asked = dpipe.open(spirals_store), spirals(100, seed=3).set_axis(range(500, 600))
    many = base.decide_many(asked)
    assert list(many.index) == list(asked.index)
    for situation, row in zip(asked.to_dict("records"), many.itertuples(), strict=True):
        one = base.decide(situation)
        assert (one.action["action"], one.round, one.unfamiliar) == (row.action, row.round, row.unfamiliar)
        assert one.confidence["action"] == pytest.approx(row.action_confidence, abs=1e-4)
        assert set(row.precedents.split("; ")) <= {f"{p.source}:{p.row}" for p in one.precedents}
        assert base.decide(situation | {"x0": situation["x0"] + 1e-9}) == one


def test_a_deadline_of_nothing_gets_the_first_round_and_a_long_one_the_last(spirals_store):
    base, situation = dpipe.open(spirals_store), {"x0": 3.0, "x1": 4.0}
    first, *_, last = base.refine(situation)
    assert first.round != last.round
    assert base.decide(situation, deadline=0) == first
    assert base.decide(situation, deadline=3600) == last == base.decide(situation)
    with pytest.raises(dpipe.InputError, match="deadline"):
        base.decide(situation, deadline=-1)


def test_eight_threads_agree_with_one(spirals_store):
    situations = spirals(400, seed=4).to_dict("records")
    with ThreadPoolExecutor(8) as threads:
        together = list(threads.map(dpipe.open(spirals_store).decide, situations))
    assert together == list(map(dpipe.open(spirals_store).decide, situations))


def test_a_new_process_decides_without_heavy_imports(spirals_store):
    script = (
        "import sys, dpipe\n"
        "assert dpipe.open(sys.argv[1]).decide({'x0': 1, 'x1': 2}).precedents\n"
        "print(*{name.partition('.')[0] for name in sys.modules})"
    )
    loaded = subprocess.check_output([sys.executable, "-c", script, spirals_store], text=True).split()
    assert "numpy" in loaded
    assert not {"prefect", "dask", "distributed", "numba", "pynndescent", "sklearn"} & set(loaded)


def test_a_decision_names_the_features_it_could_not_use(base):
    situation = {"x0": 1.1, "x1": None, "weather": "fog", "night": "yes", "constant": 7, "other": 1}
    decision = base.decide(situation)
    assert decision.unused == ("x1", "x2", "weather")
    assert decision.action["action"] == "go"
    assert all(0 < confidence < 1 for confidence in decision.confidence.values())
    assert base.decide_many(pd.DataFrame([situation | {"x2": None}])).unused_features[0] == "x1; x2; weather"


def test_a_far_situation_is_unfamiliar_and_unsure(base):
    near = {"x0": 0.95, "x1": 0.5, "x2": 0.5, "weather": "rain", "night": "no"}
    familiar, far = base.decide(near), base.decide(near | {"x0": 1e30})
    assert (familiar.unfamiliar, far.unfamiliar) == (False, True)
    assert far.confidence["action"] < 0.6 < familiar.confidence["action"]


def test_a_component_with_no_known_action_is_unfamiliar(fit):
    table = blobs([50, 50, 50])
    # So few are known that held-out rows, too, are a blob away from a voter.
    table.loc[~table.index.isin([0, 50]), "action"] = None
    base = dpipe.open(fit(table, components=4))
    decided = base.decide_many(table)
    assert list(decided.unfamiliar) == [False] * 100 + [True] * 50
    assert set(decided.action[100:]) == {"blob1"}


def test_actions_and_precedents_read_as_they_were_typed(fit, tmp_path):
    typed = ["None", "NA", "007", "1.0", "yes"]
    lines = [
        f"{10 * index + copy / 100:.3f},0{copy},{action}"
        for index, action in enumerate(typed)
        for copy in range(12)
    ]
    (tmp_path / "past.csv").write_text("\n".join(["size,note,action", *lines]))
    base = dpipe.open(fit(tmp_path / "past.csv", ignore="note", neighbors=5))
    assert list(base.decide_many(pd.DataFrame({"size": [0, 10, 20, 30, 40]})).action) == typed
    precedent = base.decide({"size": "20"}).precedents[0]
    assert precedent.values == {"size": "20.000", "note": "00", "action": "007"}
    assert (precedent.source, precedent.row, precedent.distance) == ("past.csv", 25, 0)


def test_a_frames_whole_numbers_come_back_as_numbers(fit):
    table = frame_of([[i / 7] for i in range(40)], action=[3] * 20 + [5] * 20)
    base = dpipe.open(fit(table, epsilons=[0.5]))
    assert base.decide({"x0": 0}).action == {"action": 3}
    assert (base.decide_many(table[:10]).action == table.action[:10]).all()


def test_an_empty_frame_gets_an_empty_answer(base):
    empty = mixed(5)[:0]
    assert list(base.decide_many(empty).columns) == list(base.decide_many(mixed(5)).columns)
    assert base.embed(empty, 0.5, 1).shape == (0, len(base.eigenvalues(0.5)))


@pytest.mark.slow
def test_a_helper_stays_on_its_version_until_refreshed(fit, client):
    store = fit(mixed(100), ignore="gear", epsilons=[0.5])
    base = dpipe.open(store)
    dpipe.fit(store, mixed(50, seed=1), epsilons=[0.7], levels=[1], client=client)
    assert (base.version, len(base.map(0.5, 1))) == (1, 100)
    base.refresh()
    assert (base.version, len(base.map(0.7, 1))) == (2, 150)
    assert dpipe.open(store, version=1).epsilons == [0.5]
    with pytest.raises(dpipe.StoreError, match="no version 3"):
        dpipe.open(store, version=3)
    with pytest.raises(dpipe.InputError, match=r"Use one of 0\.7"):
        base.map(0.5, 1)


@pytest.mark.slow
def test_a_part_is_unfamiliar_where_only_the_others_are_known(fit):
    table = blobs([80, 80])
    table["gear"] = [None] * 80 + ["rope" if x < 100 else "boat" for x in table.x0[80:]]
    decision = dpipe.open(fit(table, ["action", "gear"], components=4)).decide({"x0": 0, "x1": 0})
    assert decision.unfamiliar and decision.confidence["gear"] < 0.7 < decision.confidence["action"]


def test_a_decision_can_go_to_another_process(base):
    decision = base.decide({"x0": 0.2})
    copy = pickle.loads(pickle.dumps(decision))
    assert (copy, copy.precedents) == (decision, decision.precedents)


def test_a_precedent_reads_its_values_when_they_are_asked_for_and_is_a_plain_dataclass(base, monkeypatch):
    read = []
    row = Experiences.row
    monkeypatch.setattr(Experiences, "row", lambda own, number: read.append(number) or row(own, number))
    precedents = base.decide(mixed(1, seed=5).iloc[0].to_dict()).precedents
    assert len(precedents) > 1 and not read
    assert precedents[0].values["action"] == mixed(600)["action"][precedents[0].row - 1]
    assert read == [precedents[0].experience]
    table = pd.DataFrame(precedents)
    assert list(table["values"]) == [each.values for each in precedents]
    assert [sum(each.values()) for each in table["differences"]] == pytest.approx([1] * len(table))


def test_a_version_that_needs_an_unknown_attachment_is_refused(spirals_store, tmp_path):
    store = Store.open(copy_of(spirals_store, tmp_path))
    published = read_state(store).versions[0].published
    append(store, lambda _: msgspec.structs.replace(published, attachments={"oracle": "stages/oracle"}))
    with pytest.raises(dpipe.StoreError, match=r"too new.*'oracle'"):
        dpipe.open(store.root)

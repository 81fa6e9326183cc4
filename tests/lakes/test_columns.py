"""Columns that appear, or are renamed."""

import numpy as np
import pytest

import dpipe
from dpipe.cluster.connection import IN_PROCESS
from dpipe.ingest.schema.naming import written_in_first
from dpipe.ingest.schema.survey import survey
from dpipe.ingest.sources.gather import gather
from dpipe.living.ingest import ingest
from dpipe.progress import Progress
from dpipe.query.info import describe
from dpipe.settings import Columns
from tests.lakes.rows import append, rows
from tests.living import QUICK, refit_here, stored


def fit(store, source=None, action=(), **options):
    return dpipe.fit(store, source, action, client=IN_PROCESS, **QUICK, **options)


def windy(count, seed):
    """The wind alone settles these actions."""
    wind = np.random.default_rng(seed + 100).random(count)
    return rows(count, seed).assign(
        wind=wind, sky=np.where(wind > 0.5, "dark", "clear"), action=np.where(wind > 0.5, "land", "fly")
    )


def features(store):
    return list(describe(str(store))["features"])


@pytest.mark.slow
def test_a_new_column_becomes_a_feature_at_the_next_fit(tmp_path, caplog):
    store = tmp_path / "store"
    fit(store, rows(100), "action", id="key")
    dpipe.add(store, windy(100, 1).assign(junk=["?!", *map(str, range(99))]))
    assert "not used yet" in caplog.text
    refit_here(store)
    assert features(store) == ["speed", "load"]

    base = fit(store)
    assert features(store) == ["speed", "load", "wind", "sky"]
    assert "'junk' is left out" in caplog.text
    new = windy(40, 2)
    assert (base.decide_many(new)["action"] == new["action"]).mean() > 0.9
    assert stored(store)["wind"].isna().sum() == 100

    # Tables without it are still decided, scored and added.
    decision = base.decide({"speed": 0.9, "load": 0.5})
    assert decision.unused == ("wind", "sky")
    assert decision.to_dict()["precedents"]
    assert len(base.decide_many(rows(5, 3))) == 5
    with pytest.raises(dpipe.InputError, match="misspelling"):
        base.decide_many(new.rename(columns={"wind": "wnid"}))
    assert dpipe.add(store, rows(5, 3))["added"] == 5
    assert dpipe.add(store, windy(5, 4).rename(columns={"wind": "Wind"}))["added"] == 5
    assert not refit_here(store).full
    assert stored(store)["wind"].isna().sum() == 105
    fit(store, ignore=["wind", "junk"])
    assert features(store) == ["speed", "load", "sky"]


@pytest.mark.slow
def test_the_columns_that_dpipe_wrote_never_become_features(tmp_path, caplog):
    store = tmp_path / "store"
    base = fit(store, rows(200), "action", id="key")
    new = rows(40, 1)
    dpipe.add(store, rows(40, 2).assign(action=None))
    sheets = [
        base.decide_many(new),
        dpipe.audit(store, client=IN_PROCESS),
        dpipe.suggest(store, 5, client=IN_PROCESS),
    ]
    written = {name for sheet in sheets for name in sheet} - set(new)
    assert {"action_confidence", "action_likelier", "action_guess", "round", "state"} < written
    for sheet in sheets:
        first = new.assign(**dict.fromkeys(set(sheet) - set(new), new["action"]))
        assert list(survey(gather(first), Columns(("action",), id="key"))["features"]) == ["speed", "load"]
    for number, sheet in enumerate(sheets, 4):
        more = rows(10, number)
        dpipe.add(store, more.assign(**dict.fromkeys({*sheet, "dpipe_id"} - set(more), more["action"])))
    assert "not used yet" not in caplog.text
    fit(store)
    assert features(store) == ["speed", "load"]

    # A user's own column may have such a name.
    dpipe.add(store, rows(40, 3).assign(state=["NY", "NJ"] * 20))
    fit(store)
    assert features(store) == ["speed", "load", "state"]


def test_a_first_table_that_dpipe_wrote_gives_only_its_own_columns_as_features(tmp_path):
    def features_after(source=(), **columns):
        done = ingest(str(tmp_path / "store"), gather(list(source)), Columns(**columns), Progress())
        return [feature.name for feature in done.schema.features]

    own = rows(30).assign(state=["NY", "NJ"] * 15)
    decided = own.assign(**dict.fromkeys(["action_confidence", "novelty", "round", "state_"], own["speed"]))
    assert features_after([decided], action=("action",), id="key") == ["speed", "load", "state"]
    assert dpipe.add(tmp_path / "store", rows(5, 1).assign(state="NY"))["added"] == 5
    assert features_after(ignore=("load",)) == ["speed", "state"]


@pytest.mark.parametrize(
    ("written", "users"),
    [
        (["action_guess", "chosen_by"], ["state", "round", "source"]),
        (["action_stored", "suspicion", "source_", "row"], ["source"]),
        (["action_confidence", "novelty", "round", "row", "state_"], ["round_", "row_", "state", "source"]),
    ],
)
def test_only_the_columns_of_the_command_that_wrote_a_table_are_left_out(written, users):
    assert written_in_first([*written, *users], ["action"]) == written


def test_a_users_column_that_is_named_like_one_of_dpipes_is_a_feature(tmp_path, begin):
    table = rows(30).assign(novelty=lambda frame: frame["load"] * 2, round=[1, 2, 3] * 10)
    found = survey(gather(table), Columns(("action",), id="key"))
    assert list(found["features"]) == ["speed", "load", "novelty", "round"]

    store = begin(table.assign(action_confidence=table["speed"]), id="key")
    (tmp_path / "schema.toml").write_text('[kinds]\nnovelty = "number"\n')
    schema = ingest(str(store), [], Columns(schema_file=str(tmp_path / "schema.toml")), Progress()).schema
    assert schema.ignored == dict.fromkeys(["round", "action_confidence"], "written by dpipe")


@pytest.mark.slow
def test_a_renamed_column_is_added_and_decided_under_its_alias(tmp_path):
    store = tmp_path / "store"
    schema = tmp_path / "schema.toml"
    schema.write_text("[distance]\nload = 0.5\n")
    before = fit(store, rows(200), "action", id="key", schema=schema)
    new = rows(20, 1)
    renamed = new.rename(columns={"speed": "Pace", "key": "ref", "action": "did"})
    with pytest.raises(dpipe.InputError, match=r"lacks 'speed'.*\[aliases\]"):
        dpipe.add(store, renamed)

    schema.write_text('[aliases]\nspeed = ["pace"]\nref = "key"\naction = "did"\n')
    stages = set((store / "stages").iterdir())
    base = fit(store, schema=schema)
    assert set((store / "stages").iterdir()) == stages
    assert base.decide_many(renamed)["action"].equals(before.decide_many(new)["action"])
    one = base.decide({"pace": 0.9, "load": 0.2})
    assert (one.action, one.unused) == ({"action": "go"}, ())
    assert dpipe.add(store, renamed)["added"] == 20
    assert dpipe.add(store, new)["added"] == 0
    assert dpipe.add(store, renamed[:1][["ref"]].assign(Pace=0.25), update=True)["replaced"] == 1
    refit_here(store)
    assert list(stored(store)) == list(new)
    assert dpipe.evaluate(store, renamed)["rows"] == 20


def test_a_lake_whose_columns_have_changed_is_read_as_one_table(tmp_path):
    append(tmp_path / "lake/day=1", rows(30))
    append(tmp_path / "lake/day=2", windy(30, 1).rename(columns={"speed": "pace"}))
    lake = gather(tmp_path / "lake")
    schema = tmp_path / "schema.toml"
    schema.write_text('[aliases]\npace = "speed"\n')
    found = survey(lake, Columns(("action",), id="key", schema_file=str(schema)))
    assert list(found["features"]) == ["pace", "load", "day", "wind", "sky"]
    schema.write_text(found["toml"])
    assert survey(lake, Columns(schema_file=str(schema)))["features"] == found["features"]
    for text, message in [('a = "b"', "no such column"), ('speed = "pace"\nload = "pace"', "two columns")]:
        schema.write_text(f"[aliases]\n{text}")
        with pytest.raises(dpipe.InputError, match=message):
            survey(lake, Columns(schema_file=str(schema)))

"""Several rows about one subject are held out together, or the user says that they need not be."""

import numpy as np
import pytest

import dpipe
from dpipe.ingest.sources.gather import gather
from dpipe.living.ingest import ingest
from dpipe.progress import Progress
from dpipe.query.info import describe
from dpipe.settings import Columns
from dpipe_storage.log import read_state
from dpipe_storage.store import Store
from tests.living import fit_here
from tests.tables import frame_of


def visits(name="patient_id", spell=int, likeness=0.01, patients=100):
    """Ten visits of each patient, whose action is their own. At a `likeness` of 1 no feature tells whose."""
    random = np.random.default_rng(0)
    patient = random.permutation(np.arange(patients).repeat(10))
    points = random.random((patients, 4))[patient] * (likeness < 1)
    points += likeness * random.random(points.shape)
    action = random.choice(["treat", "wait"], patients)[patient]
    return frame_of(points, action=action, **{name: [spell(each) for each in patient]})


def read(store, table, **columns):
    sources = [] if table is None else gather(table)
    return ingest(str(store), sources, Columns(("action",), **columns), Progress())


@pytest.mark.parametrize(
    ("name", "options", "columns"),
    [
        ("patient_id", {}, {}),
        ("patient_id", {"spell": "P{:04}".format, "likeness": 1}, {}),
        ("patient_id", {}, {"ignore": ("patient_id",)}),
        ("SubjectID", {"patients": 12}, {}),
        ("device_id", {}, {}),
        ("PatNo", {}, {}),
        ("Tier", {"spell": "cow {} b".format}, {}),
    ],
)
def test_repeated_subjects_are_refused_and_nothing_is_stored(tmp_path, name, options, columns):
    table = visits(name, **options)
    with pytest.raises(dpipe.InputError, match=f"--group {name}.*--no-group"):
        read(tmp_path / "store", table, **columns)
    assert read(tmp_path / "store", table, group=name).contents.count == len(table)


@pytest.mark.parametrize(
    "table",
    [
        visits("product", "item {} b".format, likeness=1),
        visits("zip", "Z{}x".format, likeness=1),
        visits("category_id"),
        visits("ward_id", patients=8),
        visits("patient_age"),
        visits().assign(action=np.random.default_rng(1).choice(["treat", "wait"], 1000)),
        visits().assign(patient_id=np.random.default_rng(1).permutation(1000)),
    ],
    ids=["category", "postcode", "coded category", "few values", "a measure", "own actions", "no repeats"],
)
def test_other_columns_are_not_refused(tmp_path, table):
    assert read(tmp_path / "store", table).contents.count == len(table)


def test_declining_is_remembered_until_a_group_is_given(tmp_path):
    store = tmp_path / "store"
    read(store, visits(), no_group=True)
    assert read(store, None).roles.no_group
    roles = read(store, None, group="patient_id").roles
    assert (roles.group, roles.no_group) == ("patient_id", False)
    (tmp_path / "schema.toml").write_text("group = false")
    assert read(store, None, schema_file=str(tmp_path / "schema.toml")).schema.group is None
    assert read_state(Store.open(store)).contents.count == 1000
    with pytest.raises(dpipe.InputError, match="contradict"):
        read(store, None, group="patient_id", no_group=True)


def test_held_out_by_patient_the_score_is_that_on_new_patients(tmp_path):
    store = fit_here(tmp_path / "store", visits(patients=200), ["action"], group="patient_id")
    low, high = describe(store)["held_out"]["interval"]
    assert low < 0.5 < high < 0.9

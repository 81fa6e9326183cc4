"""A store of each released format must open, whole, and decide as it did when it was written.

Each archive holds a `store` fitted on synthetic rows, those rows as `past.csv`, and `decisions.csv`.
Those decisions are of `new.csv` where there is one, and otherwise of `past.csv`.
"""

import pickle
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import dpipe
from dpipe.living import upkeep
from dpipe.living.verify import verify
from dpipe.query.info import describe
from tests.living import refit_here, stored

ARCHIVES = Path(__file__).with_name("released")


@pytest.mark.parametrize("method", ["paper", "auto"])
def test_a_released_store_decides_and_fits_again(method, tmp_path, client):
    with tarfile.open(ARCHIVES / f"format-1-{method}.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    past, expected = (
        pd.read_csv(tmp_path / name, dtype=str, keep_default_na=False)
        for name in ("past.csv", "decisions.csv")
    )
    base = dpipe.open(tmp_path / "store")
    columns = ["action", "side", "round", "precedents"]
    assert base.decide_many(past)[columns].to_dict() == expected[columns].to_dict()
    precedent = base.decide(past.iloc[0].to_dict()).precedents[0]
    assert {name: value or "" for name, value in precedent.values.items()} == past.iloc[
        precedent.experience
    ].to_dict()
    epsilon, level = base.epsilons[0], base.levels[0]
    np.testing.assert_allclose(base.embed(past, epsilon, level), base.map(epsilon, level)[:])
    assert len(dpipe.fit(tmp_path / "store", epsilons=[0.2], levels=[1], client=client).map(0.2, 1)) == len(
        past
    )


def test_a_released_store_with_every_kind_of_entry_opens_whole_and_lives_on(tmp_path):
    with tarfile.open(ARCHIVES / "format-1-lived.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    store, past, expected = (
        tmp_path / "store",
        *(pd.read_csv(tmp_path / name) for name in ("past.csv", "decisions.csv")),
    )
    assert verify(str(store))["sound"]
    assert [each["state"] for each in describe(store)["versions"]] == ["pruned", "served", "kept"]
    pd.testing.assert_frame_equal(stored(store), past)
    columns = ["action", "gear", "round", "precedents"]
    assert dpipe.open(store).decide_many(past)[columns].to_dict() == expected[columns].to_dict()
    assert dpipe.add(store, past[:3].assign(x2=0.5))["replaced"] == 3
    assert refit_here(store).outcome == "served"


@pytest.fixture(params=["auto", "text"])
def second_format(request, tmp_path):
    """Both have a guide and rows that came after the fit. The second reads text and decides an amount."""
    with tarfile.open(ARCHIVES / f"format-2-{request.param}.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


def test_a_store_of_the_second_format_decides_as_it_did(second_format):
    expected = pd.read_csv(second_format / "decisions.csv", keep_default_na=False)
    answers = dpipe.open(second_format / "store").decide_many(second_format / "new.csv")
    pd.testing.assert_frame_equal(answers[expected.columns], expected, check_dtype=False, atol=1e-3)


@pytest.mark.slow
def test_a_store_of_the_second_format_is_whole_and_lives_on(second_format):
    store = second_format / "store"
    past = pd.read_csv(second_format / "past.csv")
    assert verify(str(store))["sound"]
    assert stored(store)["key"].tolist() == past["key"].tolist()
    assert refit_here(store).outcome == "served"


@pytest.fixture
def attached(tmp_path):
    """Times with a zone, groups, wavelets, a team, and a pickle of both estimators."""
    with tarfile.open(ARCHIVES / "format-1-attached.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


def test_what_was_built_on_a_released_store_opens_too(attached):
    store, past, expected = (
        attached / "store",
        *(pd.read_csv(attached / f"{n}.csv") for n in ("past", "decisions")),
    )
    columns = ["action", "action_confidence", "round", "precedents"]
    pd.testing.assert_frame_equal(dpipe.open(store).decide_many(past)[columns], expected[columns])
    in_utc = past.assign(at=pd.to_datetime(past["at"], utc=True))
    assert dpipe.open(store).decide_many(in_utc)["precedents"].tolist() == expected["precedents"].tolist()
    assert dpipe.open_groups(store).labels().tolist() == expected["group"].tolist()
    assert (
        dpipe.open_team(attached / "team").decide_many(past)["action"].tolist() == expected["team"].tolist()
    )
    wavelets = dpipe.open_wavelets(store)
    np.testing.assert_allclose(wavelets.inverse(wavelets.forward(past["x"])), past["x"], atol=1e-4)


def test_a_released_store_takes_every_change(attached):
    store, past = attached / "store", pd.read_csv(attached / "past.csv")
    dpipe.withdraw(store, "k0")
    assert dpipe.add(store, pd.concat([past, past[:5].assign(key=list("abcde"))]))["added"] == 5
    assert refit_here(store).outcome == "served" and describe(store)["metric"] == "balanced"
    upkeep.prune(str(store), keep=1, grace_minutes=0)
    assert verify(str(store))["sound"] and list(stored(store)["key"]) == [*past["key"][1:], *"abcde"]


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_released_estimators_load_from_their_pickles(attached):
    points, classifier, labels, mapper, coordinates = pickle.loads(
        (attached / "estimators.pickle").read_bytes()
    )
    np.testing.assert_array_equal(classifier.predict(points), labels)
    np.testing.assert_allclose(mapper.transform(points), coordinates)

"""A store of each released format must open, whole, and decide as it did when it was written.

Each archive holds a `store` fitted on synthetic rows, those rows as `past.csv`, and `decisions.csv`.
"""

import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import dpipe
from dpipe.query.info import describe
from dpipe.stages.verify import verify
from tests.living import refit_here, stored

ARCHIVES = Path(__file__).with_name("released")
RELEASED = sorted({int(path.name.split("-")[1]) for path in ARCHIVES.glob("format-*.tar.gz")})


@pytest.mark.parametrize("method", ["paper", "auto"])
@pytest.mark.parametrize("number", RELEASED)
def test_a_released_store_decides_and_fits_again(number, method, tmp_path, client):
    with tarfile.open(ARCHIVES / f"format-{number}-{method}.tar.gz") as archive:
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


@pytest.mark.parametrize("number", RELEASED)
def test_a_released_store_with_every_kind_of_entry_opens_whole_and_lives_on(number, tmp_path):
    with tarfile.open(ARCHIVES / f"format-{number}-lived.tar.gz") as archive:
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

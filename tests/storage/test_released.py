"""A store of each released format must open, whole, and decide as it did when it was written.

Each archive holds a `store` fitted on synthetic spirals, its table `past.csv`, and `decisions.csv`.
"""

import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import dpipe
from storage.store import FORMAT


@pytest.mark.parametrize("method", ["paper", "auto"])
@pytest.mark.parametrize("number", range(1, FORMAT + 1))
def test_a_released_store_decides_and_fits_again(number, method, tmp_path, client):
    with tarfile.open(Path(__file__).with_name("released") / f"format-{number}-{method}.tar.gz") as archive:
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

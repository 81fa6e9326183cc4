import shutil

import pytest

from tests.living import fit_here, numbered


@pytest.fixture(scope="session")
def fitted(tmp_path_factory):
    return fit_here(tmp_path_factory.mktemp("production") / "store", numbered(300), id="key")


@pytest.fixture
def store(fitted, tmp_path):
    return shutil.copytree(fitted, tmp_path / "store")


@pytest.fixture(autouse=True)
def no_token(monkeypatch):
    monkeypatch.delenv("DPIPE_API_TOKEN", raising=False)

from functools import partial
from pathlib import Path

import pytest

import dpipe
from dpipe.cluster.clients import connect
from dpipe.compiled.loading import LOADER
from tests.tables import spirals

TABLES = Path(__file__).resolve().parents[2] / "shared" / "data" / "tables"


@pytest.fixture(scope="session", autouse=True)
def kernels():
    """Otherwise they would come into use at a moment that depends on which tests have run."""
    assert LOADER.load() is not None


@pytest.fixture
def in_numpy(monkeypatch):
    """Calls a function without the compiled kernels."""

    def call(function, *arguments):
        with monkeypatch.context() as patch:
            patch.setenv("DPIPE_COMPILED", "0")
            patch.setattr(LOADER, "kernels", None)
            return function(*arguments)

    return call


@pytest.fixture(scope="session")
def client():
    with connect(workers=2) as client:
        yield client


@pytest.fixture
def caplog(caplog):
    """pytest also puts its handler on Dask's logger, where a local cluster silences it."""
    caplog.set_level("WARNING")
    return caplog


@pytest.fixture(scope="session")
def shared_table():
    def find(name):
        path = TABLES / f"{name}.csv.gz"
        if not path.exists():
            pytest.skip(f"the public table {name} is not at ../shared/data/tables")
        return path

    return find


@pytest.fixture(scope="session")
def fit(client, tmp_path_factory):
    """Fits a new store on the shared workers, by default with two levels, and gives its folder."""

    def fit(source, action="action", **options):
        store = tmp_path_factory.mktemp("fit") / "store"
        dpipe.fit(store, source, action, **{"client": client, "levels": [1, 8], **options})
        return store

    return fit


@pytest.fixture(scope="session")
def fit_paper(fit):
    """The same in the plain distance, which the tests can work out for themselves."""
    return partial(fit, method="paper")


@pytest.fixture(scope="session")
def spirals_store(fit):
    """A base on which diffusion wins: few known actions on two interleaved curves."""
    return fit(spirals(), method="paper", levels=[4, 64, 512], shard_rows=400)

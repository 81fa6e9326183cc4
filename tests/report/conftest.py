import pytest

from tests.living import fit_here
from tests.tables import mixed


@pytest.fixture(scope="session")
def table():
    table = mixed(300).drop(columns="night")
    table.loc[::4, "gear"] = None
    table.loc[::7, "action"] = None
    return table


@pytest.fixture(scope="session")
def store(table, tmp_path_factory):
    folder = tmp_path_factory.mktemp("report") / "store"
    return fit_here(folder, table, epsilons=(0.5, 0.3), levels=(1, 8, 64), shard_rows=80)

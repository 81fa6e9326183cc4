from pathlib import Path

import pytest

from dpipe.stages.cluster import connect

TABLES = Path(__file__).resolve().parents[2] / "shared" / "data" / "tables"


@pytest.fixture(scope="session")
def client():
    with connect(workers=2) as client:
        yield client


@pytest.fixture(scope="session")
def shared_table():
    def find(name):
        path = TABLES / f"{name}.csv.gz"
        if not path.exists():
            pytest.skip(f"the public table {name} is not at ../shared/data/tables")
        return path

    return find

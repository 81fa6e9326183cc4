"""SeaweedFS on a host of its own, and the calls by which another host uses its bucket."""

import io

import pandas as pd

import dpipe
from dpipe.location import Location
from tests.emulators import seaweedfs
from tests.living import QUICK


def serving(network, folder):
    """Gives the variables that lead to the server. No other host sees `folder`."""
    host = network.add("bucket")
    folder.mkdir()
    return seaweedfs(folder, host.address, prefix=host.inside())


def write_tables(tables):
    for name, table in tables.items():
        Location.at(f"s3://bucket/{name}.parquet").write_bytes(table.to_parquet())


def read_answers(folder):
    parts = [pd.read_parquet(io.BytesIO(part.read_bytes())) for part in Location.at(folder).glob("*.parquet")]
    return pd.concat(parts).sort_values("row")


def fit_and_add(store, past, later):
    dpipe.fit(store, past, "action", id="key", **QUICK)
    dpipe.add(store, later)

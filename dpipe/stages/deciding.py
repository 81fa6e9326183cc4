"""Deciding for a large table on the workers."""

from collections.abc import Iterator
from functools import partial

import pandas as pd

from dpipe.ingest.encode import Encoded
from dpipe.ingest.sources import Source
from dpipe.query.frames import decide_encoded, encode_source
from dpipe.query.served import Demands, Served
from dpipe.settings import ClusterOptions
from dpipe.stages.cluster import start_cluster
from dpipe.stages.run import stream
from storage.store import Store


def decide_on_cluster(
    location: str, source: Source, demands: Demands, options: ClusterOptions
) -> Iterator[pd.DataFrame]:
    store = Store.open(location)
    served = Served(store, None)
    with start_cluster(options) as cluster:
        yield from stream(
            cluster.client(), partial(_decide, store, served.number, demands), encode_source(served, source)
        )


def _decide(store: Store, version: int, demands: Demands, encoded: Encoded) -> pd.DataFrame:
    return decide_encoded(Served(store, version, keep=False), encoded, demands)

"""Deciding for a large table on the workers."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Self

import pandas as pd

from dpipe.ingest.encode import Encoded
from dpipe.ingest.sources import Source
from dpipe.ingest.table import Note
from dpipe.query.frames import decide_encoded, encode_sources, note_lacking_policy
from dpipe.query.served import Demands, Served
from dpipe.settings import ClusterOptions
from dpipe.stages.cluster import start_cluster
from dpipe.stages.run import stream
from dpipe_storage.log import State, read_state
from dpipe_storage.store import Store


@dataclass(frozen=True)
class Moment:
    """A point in a log, so that all the pieces of a table meet the same version and the same overlay."""

    entries: int
    # A store may be deleted and made again at one address, while the workers live on.
    record: str

    @classmethod
    def of(cls, state: State) -> Self:
        return cls(state.entries, state.versions[-1].published.record)


@lru_cache(maxsize=1)
def served_at(store: Store, moment: Moment) -> Served:
    """Each worker reads the late experiences once."""
    return Served(store, None, keep=False, state=read_state(store, moment.entries))


def decide_on_cluster(
    location: str, sources: Sequence[Source], demands: Demands, options: ClusterOptions, note: Note
) -> Iterator[pd.DataFrame]:
    store = Store.open(location)
    state = read_state(store)
    served = Served(store, None, state=state)
    note_lacking_policy(served, note)
    pieces = encode_sources(served, sources, note)
    with start_cluster(options) as cluster:
        yield from stream(cluster.client(), partial(_decide, store, Moment.of(state), demands), pieces)


def _decide(store: Store, moment: Moment, demands: Demands, encoded: Encoded) -> pd.DataFrame:
    return decide_encoded(served_at(store, moment), encoded, demands)

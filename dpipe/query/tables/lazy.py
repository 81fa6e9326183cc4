"""Deciding for a Dask DataFrame, a partition at a time, without computing it."""

from functools import partial
from typing import Any

import pandas as pd

from dpipe.query.bookmark import Bookmark, served_at
from dpipe.query.serving.question import DecideOptions
from dpipe.query.serving.served import Served
from dpipe.query.tables.frames import decide_frame
from dpipe_storage.store import Store

# Every partition must have the same types, though only some may leave a part undecided.
NULLABLE = {"i": "Int64", "b": "boolean", "f": "float64", "O": "string"}


def is_partitioned(frame: object) -> bool:
    return hasattr(type(frame), "map_partitions") and hasattr(frame, "columns")


def decide_lazily(served: Served, bookmark: Bookmark, frame: Any, options: DecideOptions) -> Any:
    """Each worker opens `served` again, from its bookmark."""
    blank = pd.DataFrame([[None] * len(frame.columns)], columns=frame.columns)
    # This finds a missing column or a wrong condition now, and not when the frame is computed.
    decide_frame(served, blank, options)
    decided = decide_frame(served, blank, DecideOptions())
    types = {name: NULLABLE[kind.kind] for name, kind in decided.dtypes.items()}
    task = partial(_decide_partition, served.store, bookmark, options, types)
    return frame.map_partitions(task, meta=decided[:0].astype(types).set_axis(frame._meta.index))


def _decide_partition(
    store: Store, bookmark: Bookmark, options: DecideOptions, types: dict[str, str], partition: pd.DataFrame
) -> pd.DataFrame:
    return decide_frame(served_at(store, bookmark), partition, options).astype(types)

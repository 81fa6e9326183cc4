"""What an Arrow type says beyond its cells."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dpipe.ingest.columns import plain
from dpipe.space.values import as_word
from dpipe_storage.experiences.contents import PLAIN, Notation


def declared_by_type(column: pa.Array | pa.ChunkedArray) -> Notation:
    """What `plain` loses: the name of a zone, the order of categories, or that the cells mean nothing."""
    kind = column.type
    if pa.types.is_dictionary(kind) and kind.ordered:
        chunks = column.chunks if isinstance(column, pa.ChunkedArray) else [column]
        categories = max((chunk.dictionary for chunk in chunks), key=len, default=pa.nulls(0))
        if not _has_own_order(categories):
            words = map(as_word, plain(categories).to_pylist())
            return Notation(order=tuple(dict.fromkeys(filter(None, words))))
    if pa.types.is_dictionary(kind) or pa.types.is_run_end_encoded(kind):
        kind = kind.value_type
    if pa.types.is_timestamp(kind) and kind.tz:
        return Notation(zone=kind.tz)
    return Notation(unreadable="calendar offsets") if pa.types.is_interval(kind) else PLAIN


def _has_own_order(categories: pa.Array) -> bool:
    """Whether they are numbers or times that rise or fall, which are best read as what they are."""
    kind = categories.type
    if getattr(kind, "extension_name", "") == "pandas.period":
        return _has_own_order(categories.storage)
    tests = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_temporal)
    if not any(test(kind) for test in tests):
        return False
    steps = np.diff(pc.sort_indices(categories).to_numpy().astype(np.int64))
    return bool((steps == 1).all() or (steps == -1).all())

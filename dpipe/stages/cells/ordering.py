"""Sorting a store's experiences into the canonical order of `dpipe.space.order`, a bucket on each task."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from dpipe.cluster.run import Run
from dpipe.ingest.blocks import read_standing
from dpipe.ingest.encode import encode_labels, encode_stored
from dpipe.space.encoder import Encoder
from dpipe.space.hashing import uniform
from dpipe.space.order import Cells, as_cells, order_keys, parts_by_name, sortable
from dpipe.space.schema import Schema
from dpipe.stages.cells.by_experience import ByExperience
from dpipe.stages.cells.word_codes import Recoding, find_recoding
from dpipe.stages.shuffle import Received, Sent, Shuffle
from dpipe_storage.arrays import write_array
from dpipe_storage.experiences.contents import Contents
from dpipe_storage.experiences.retired import read_retired
from dpipe_storage.layout import Nodes, Order
from dpipe_storage.mapped import map_chunk
from dpipe_storage.store import Store, fresh_name

SAMPLE_ROWS_PER_BUCKET = 64


@dataclass(frozen=True)
class _Block:
    """A scratch array with a row for each experience.

    Its cells are the numbers, the words, the parts by name, any labels, and last the experience's number.
    """

    key: str
    sample: Cells
    labelled: int


def find_order(run: Run, contents: Contents, schema: Schema, folder: str) -> tuple[Schema, Order]:
    """The schema with its words and values numbered by content too, and the order under those codes."""
    blocks = _read(run, contents, schema, folder, 0)
    recoding = find_recoding(run, schema, [block.key for block in blocks])
    return recoding.apply_to(schema), _sort(run, contents, folder, blocks, recoding, None)


def with_values_in_order(run: Run, contents: Contents, schema: Schema, folder: str) -> Schema:
    """The schema with its parts' values numbered by content. Its features' words keep their codes."""
    recoding = find_recoding(run, schema, [block.key for block in _read(run, contents, schema, folder, 0)])
    return replace(schema, parts=recoding.apply_to(schema).parts)


def extend_order(
    run: Run, contents: Contents, schema: Schema, folder: str, earlier: Nodes | None = None
) -> Order:
    """Under the schema's own codes. The experiences of `earlier` nodes keep their keys."""
    start = len(earlier.of_experiences(run.store)) if earlier else 0
    return _sort(run, contents, folder, _read(run, contents, schema, folder, start), None, earlier)


def _bucket_rows(run: Run) -> int:
    return max(run.plan.shard_rows, run.plan.block_rows)


def _read(run: Run, contents: Contents, schema: Schema, folder: str, start: int) -> list[_Block]:
    retired = read_retired(run.store, contents.retirements)
    ranges = run.plan.blocks(start, contents.numbered)
    share = SAMPLE_ROWS_PER_BUCKET / _bucket_rows(run)
    task = partial(_read_block, run.store, f"{folder}/scratch", contents, schema, share)
    return run.each("reading rows", task, [r for r in ranges if len(retired.standing(r.start, r.stop))])


def _read_block(
    store: Store, scratch: str, contents: Contents, schema: Schema, share: float, rows: range
) -> _Block:
    encoder = Encoder(schema, store)
    retired = read_retired(store, contents.retirements)
    pieces = []
    labelled = 0
    for numbers, table in read_standing(store, contents.batches, rows.start, rows.stop, retired):
        points = encode_stored(encoder, contents.batches, numbers, table).points
        labels = encode_labels(encoder, table)
        actions = labels.actions[:, parts_by_name(schema)]
        others = [each for each in (labels.times, labels.groups, labels.ids) if each is not None]
        arrays = [points.numbers, points.codes, actions, labels.weights, *others, numbers.astype(np.int32)]
        pieces.append(as_cells(arrays))
        labelled += int((actions >= 0).any(axis=1).sum())
    cells = np.concatenate(pieces)
    key = fresh_name(f"{scratch}/read/rows")
    write_array(store, key, cells, ["experience", "cell"])
    return _Block(key, cells[uniform(cells[:, -1]) < share], labelled)


def _sort(
    run: Run,
    contents: Contents,
    folder: str,
    blocks: Sequence[_Block],
    recoding: Recoding | None,
    earlier: Nodes | None,
) -> Order:
    store = run.store
    scratch = f"{folder}/scratch"
    keys = ByExperience(store, f"{folder}/order_keys", scratch, contents.numbered, run.plan.block_rows)
    start = len(earlier.of_experiences(store)) if earlier else 0
    sent = []
    if blocks:
        # Where the buckets begin changes how the work is shared, and not the order.
        sample = np.sort(sortable(_recoded(np.concatenate([block.sample for block in blocks]), recoding)))
        count = math.ceil((contents.numbered - start) / _bucket_rows(run))
        edges = np.array(
            [piece[0] for piece in np.array_split(sample, count)[1:] if len(piece)], sample.dtype
        )
        shuffle = Shuffle(store, f"{scratch}/buckets", len(edges) + 1, _bucket_rows(run) * sample.itemsize)
        routed = run.each("sorting rows", partial(_route, shuffle, recoding, edges), [b.key for b in blocks])
        store.remove(f"{scratch}/read")
        buckets = list(filter(None, shuffle.deliver(run, routed)))
        firsts = np.cumsum([start, *map(len, buckets)]).tolist()
        sent = run.each("ranking rows", partial(_rank, keys), zip(firsts, buckets, strict=False))
    kept = partial(_earlier_keys, store, earlier.order, start) if earlier else None
    keys.write(run, "noting the order", sent, earlier=kept)
    store.remove(scratch)
    labelled = sum(block.labelled for block in blocks)
    return Order(keys.key, labelled + (sum(earlier.labelled) if earlier else 0))


def _recoded(cells: Cells, recoding: Recoding | None) -> Cells:
    return cells if recoding is None else recoding.apply(cells)


def _route(shuffle: Shuffle, recoding: Recoding | None, edges: NDArray[np.bytes_], key: str) -> Sent:
    cells = _recoded(map_chunk(shuffle.store, key), recoding)
    return shuffle.send(edges.searchsorted(sortable(cells), "right"), cells=cells)


def _rank(keys: ByExperience, job: tuple[int, Received]) -> Sent:
    first, received = job
    cells = received.gather("cells")
    return keys.send(cells[:, -1], order_keys(sortable(cells), first))


def _earlier_keys(store: Store, order: Order, count: int, start: int, stop: int) -> NDArray[np.int32]:
    return order.between(store, start, min(stop, count)) if start < count else np.empty(0, np.int32)

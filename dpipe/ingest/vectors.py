"""Embedding a batch's texts or lists, and storing the vectors."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from dpipe.ingest.blocks import read_stored
from dpipe.ingest.columns import each_distinct
from dpipe.ingest.tasks import Each, in_turn
from dpipe.space.features.feature import Feature
from dpipe.space.features.registry import kind_of
from dpipe.space.points import Floats
from dpipe.space.schema import Schema
from dpipe.space.stored_vectors import STAGE, subject_of
from dpipe_storage.arrays import create_array, write_chunk
from dpipe_storage.experiences.contents import Batch
from dpipe_storage.outputs import find_or_build
from dpipe_storage.store import Store

# One task's rows: seconds of a sentence model's work, and little to fetch for one precedent.
CHUNK_ROWS = 1024

# The vectors of some rows of a batch.
VectorSource = Callable[[Store, Feature, Batch, range], Floats]


def embed_rows(store: Store, feature: Feature, batch: Batch, rows: range) -> Floats:
    embed = kind_of(feature).lenient_embedder(feature, store)
    pieces = read_stored(store, [batch], rows.start, rows.stop)
    return np.concatenate([each_distinct(piece.column(feature.name), embed, np.float32) for piece in pieces])


def with_vectors(
    store: Store,
    schema: Schema,
    batches: Sequence[Batch],
    each: Each = in_turn,
    source: VectorSource = embed_rows,
) -> Schema:
    """The schema, listing the vectors of these batches alone. Only those that the store lacks are made."""

    def listing(feature: Feature) -> Feature:
        if (embedding := feature.embedding) is None:
            return feature
        own = {batch.folder for batch in batches}
        folders = {batch: folder for batch, folder in embedding.vectors if batch in own}
        for batch in batches:
            if batch.folder not in folders and feature.name in batch.columns:
                build = partial(_write, store, feature, batch, each, source)
                folders[batch.folder] = find_or_build(
                    store, STAGE, subject_of(feature, batch.folder), build
                ).folder
        return replace(feature, embedding=replace(embedding, vectors=tuple(folders.items())))

    return replace(schema, features=tuple(map(listing, schema.features)))


def _write(
    store: Store, feature: Feature, batch: Batch, each: Each, source: VectorSource, folder: str
) -> None:
    assert feature.embedding is not None
    key = f"{folder}/vectors"
    shape = (batch.rows, feature.embedding.dimensions)
    create_array(store, key, shape, np.float32, ["row", "dimension"], chunk_rows=CHUNK_ROWS)
    list(
        each(
            "embedding",
            partial(_write_chunk, store, feature, batch, source, key),
            range(0, batch.rows, CHUNK_ROWS),
        )
    )


def _write_chunk(
    store: Store, feature: Feature, batch: Batch, source: VectorSource, key: str, start: int
) -> None:
    rows = range(start, min(start + CHUNK_ROWS, batch.rows))
    write_chunk(store, key, start // CHUNK_ROWS, source(store, feature, batch, rows))

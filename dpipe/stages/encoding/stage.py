"""The encoding stage: find each text's encoder, and store the vectors of the batches that have none yet.

Numbers and words are not stored here. Their scales and codes change with every full fit, and reading them
again costs little.
"""

import pkgutil
from dataclasses import replace
from itertools import accumulate

from dpipe.cluster.run import Run
from dpipe.ingest.vectors import with_vectors
from dpipe.living.ingest import Ingested
from dpipe.space.features.feature import Embedding, Feature
from dpipe.space.features.registry import kind_of
from dpipe.space.schema import Schema
from dpipe.version.record import served_schema
from dpipe_storage.experiences.contents import Contents
from dpipe_storage.experiences.retired import read_retired
from dpipe_storage.state import State


def encode_afresh(run: Run, table: Ingested) -> Schema:
    """The served version's encoders stay where they still suit, and with them their vectors."""
    served = served_schema(run.store, table.state)
    earlier = {feature.name: feature.embedding for feature in served.features} if served else {}

    def with_encoder(feature: Feature) -> Feature:
        if not (builder := kind_of(feature).builder):
            return feature
        kept = earlier.get(feature.name)
        if kept and not kept.model and _may_hold_withdrawn(table.state, kept):
            kept = None
        embedding = pkgutil.resolve_name(builder)(run, table.contents, feature, kept)
        # Vectors that are not listed are checked before they are used again.
        return replace(feature, embedding=replace(embedding, vectors=()))

    schema = replace(table.schema, features=tuple(map(with_encoder, table.schema.features)))
    return embed_batches(run, table.contents, schema)


def _may_hold_withdrawn(state: State, embedding: Embedding) -> bool:
    """The built-in encoder keeps the n-grams of the texts that it was fitted on."""
    fits = (extent for extent in state.extents() if extent[0] >= embedding.experiences)
    since = state.contents.since(state.contents.until(*min(fits, default=(0, 0))))
    return state.erasure is not None or any(each.withdrawn and each.count for each in since)


def encode_as_served(run: Run, table: Ingested, *, served: Schema) -> Schema:
    return embed_batches(run, table.contents, table.schema.with_embeddings_of(served))


def embed_batches(run: Run, contents: Contents, schema: Schema) -> Schema:
    """With the schema's own encoders. A batch that is wholly retired needs no vectors."""
    if not schema.has_embeddings:
        return schema
    retired = read_retired(run.store, contents.retirements)
    starts = accumulate((batch.rows for batch in contents.batches), initial=0)
    pairs = zip(contents.batches, starts, strict=False)
    batches = [batch for batch, start in pairs if len(retired.standing(start, start + batch.rows))]
    return with_vectors(run.store, schema, batches, run.each)

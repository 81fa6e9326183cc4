"""Copies of the parent's encoders and vectors, so that a split embeds nothing again and stands alone."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from dpipe.cluster.run import Run
from dpipe.extensions.agents.shares import AgentShare, Parent
from dpipe.ingest.vectors import with_vectors
from dpipe.space.features.feature import Embedding, Feature
from dpipe.space.points import Floats
from dpipe.space.schema import Schema
from dpipe.space.stored_vectors import read_vectors
from dpipe_storage.arrays import write_array
from dpipe_storage.experiences.contents import Batch
from dpipe_storage.experiences.rows import Experiences
from dpipe_storage.mapped import map_chunk
from dpipe_storage.outputs import find_or_build
from dpipe_storage.store import Store, fresh_name


def for_team(parent: Parent, team: Store, folder: str) -> Schema:
    """The parent's schema, with its encoders under this folder of the team's."""

    def copy(embedding: Embedding) -> str:
        _copy_encoder(parent.store, embedding, team, key := fresh_name(f"{folder}/encoder"))
        return key

    return _moved(parent.schema, copy, 0)


def for_agent(run: Run, parent: Parent, team: Store, share: AgentShare, schema: Schema) -> Schema:
    def copy(embedding: Embedding) -> str:
        build = partial(_copy_encoder, parent.store, embedding, run.store)
        return find_or_build(run.store, "encoder", embedding.encoder, build).folder

    schema = _moved(schema, copy, sum(batch.rows for batch in share.batches))
    source = partial(_from_parent, parent, team, share)
    return with_vectors(run.store, schema, share.batches, run.each, source)


def _moved(schema: Schema, copy: Callable[[Embedding], str], experiences: int) -> Schema:
    def moved(feature: Feature) -> Feature:
        if (old := feature.embedding) is None:
            return feature
        encoder = old.encoder and copy(old)
        return replace(feature, embedding=replace(old, encoder=encoder, experiences=experiences, vectors=()))

    return replace(schema, features=tuple(map(moved, schema.features)))


def _copy_encoder(store: Store, embedding: Embedding, into: Store, folder: str) -> None:
    for name in embedding.arrays:
        values = map_chunk(store, f"{embedding.encoder}/{name}")
        write_array(into, f"{folder}/{name}", values, ["entry", "dimension"][: values.ndim])


def _from_parent(
    parent: Parent, team: Store, share: AgentShare, _: Store, feature: Feature, batch: Batch, rows: range
) -> Floats:
    start = sum(earlier.rows for earlier in share.batches[: share.batches.index(batch)])
    numbers = map_chunk(team, share.numbers)[start + rows.start : start + rows.stop]
    theirs = next(each for each in parent.schema.features if each.name == feature.name)
    return read_vectors(
        parent.store, theirs, Experiences(parent.store, parent.state.contents.batches), numbers
    )

"""The vectors of a batch's texts or lists, which are stored once for each column and encoder."""

from collections.abc import Iterable
from contextlib import suppress

import numpy as np

from dpipe.space.features.feature import Feature
from dpipe.space.features.registry import kind_of
from dpipe.space.points import Floats, Ints
from dpipe_storage.experiences.contents import Batch
from dpipe_storage.experiences.rows import Experiences
from dpipe_storage.mapped import Rows
from dpipe_storage.outputs import name_of, records_of
from dpipe_storage.store import Store, StoreError

STAGE = "vectors"
REVISION = 1


def subject_of(feature: Feature, batch: str) -> tuple[object, ...]:
    """All that the vectors depend on. They are stored before they are centred or scaled."""
    assert feature.embedding is not None
    encoder = (feature.kind, feature.embedding.encoder, feature.embedding.dimensions)
    return (REVISION, batch, feature.name, feature.missing, *encoder)


def stored_folders(store: Store, feature: Feature, batches: Iterable[str]) -> set[str]:
    """Those of the batches in these folders, whether or not they came after the feature's version."""
    names = {name_of(STAGE, subject_of(feature, batch)) for batch in batches}
    records = (f"stages/{name}" for name in store.files.names("stages", STAGE) if name.endswith(".json"))
    return {key.removesuffix(".json") for key in records if key.rpartition("-")[0] in names}


def read_vectors(store: Store, feature: Feature, stored: Experiences, numbers: Ints) -> Floats:
    """Of these experiences. Those of a batch that has none stored are made here."""
    assert feature.embedding is not None
    vectors = np.empty((len(numbers), feature.embedding.dimensions), np.float32)
    for batch, places, rows in stored.by_batch(numbers):
        if (found := _of_batch(store, feature, batch, rows)) is None:
            embed = kind_of(feature).lenient_embedder(feature, store)
            found = np.array([embed(row.get(feature.name)) for row in stored.take(numbers[places])])
        vectors[places] = found
    return vectors


def _of_batch(store: Store, feature: Feature, batch: Batch, rows: Ints) -> Floats | None:
    assert feature.embedding is not None

    def read(folder: str) -> Floats:
        return np.asarray(Rows.of_array(store, f"{folder}/vectors").take(rows))

    if listed := dict(feature.embedding.vectors).get(batch.folder):
        return read(listed)
    for _, output in records_of(store, name_of(STAGE, subject_of(feature, batch.folder))):
        with suppress(StoreError):  # no version needs them, so they may be damaged or gone
            return read(output.folder)
    return None

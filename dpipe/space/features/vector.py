"""Lists of numbers, such as embeddings of images. All of a column's numbers share one scale."""

import numpy as np

from dpipe.space.features.feature import Embedding, Feature
from dpipe.space.features.kind import Embedder, FeatureKind, StoredColumn
from dpipe.space.points import Floats
from dpipe.space.values import MISSING, spell
from dpipe_storage.store import Store


class VectorKind(FeatureKind):
    name = "vector"
    example = "[0.5, -1, 2]"

    def features(self, column: StoredColumn) -> tuple[Feature, ...]:
        return (column.as_vector(),)

    def embedder(self, embedding: Embedding, store: Store | None) -> Embedder:
        def embed(value: object) -> Floats | None:
            if (vector := as_vector(value)) is None or len(vector) not in (0, embedding.dimensions):
                return None
            return vector if len(vector) else embedding.empty

        return embed

    def why_unreadable(self, feature: Feature, text: str, notation: object) -> str:
        assert feature.embedding is not None
        found = "" if (vector := as_vector(text)) is None else f", and this one has {len(vector):,}"
        return (
            f"the store's vectors are lists of {feature.embedding.dimensions:,} finite numbers{found}. "
            "Make it as the others were made, or leave it empty."
        )

    def describe(self, feature: Feature) -> str:
        assert feature.embedding is not None
        return f"vectors of {feature.embedding.dimensions:,} numbers"


def as_vector(value: object) -> Floats | None:
    """A list, or its spelling, as float32. It has no numbers if the cell is empty, and is None if wrong."""
    if not isinstance(value, list | tuple | np.ndarray):
        if (text := spell(value)).lower() in MISSING or text == "[]":
            return np.empty(0, np.float32)
        if text[0] + text[-1] not in ("[]", "()"):
            return None
        value = text[1:-1].replace(",", " ").split()
    try:
        with np.errstate(over="ignore"):
            vector = np.asarray(value, np.float64).astype(np.float32)
    except (TypeError, ValueError, OverflowError):
        return None
    return vector if vector.ndim == 1 and np.isfinite(vector).all() else None

"""Free text, as a vector of length 1 from the built-in encoder or from a sentence model."""

import math
from collections.abc import Callable
from weakref import WeakValueDictionary

import numpy as np

from dpipe.space.features.feature import Embedding, Feature
from dpipe.space.features.kind import Embedder, FeatureKind, StoredColumn
from dpipe.space.points import Floats
from dpipe.space.text.ngrams import DIMENSIONS, NgramEncoder
from dpipe.space.text.sentence_model import SentenceModel
from dpipe.space.values import MISSING, as_word
from dpipe_storage.mapped import map_chunk
from dpipe_storage.store import Store

TextEncoder = Callable[[str], Floats]

# A model takes a while to load and much memory to keep, so it is shared for as long as it is in use.
_loaded = WeakValueDictionary[tuple[Store, str], TextEncoder]()


class TextKind(FeatureKind):
    name = "text"
    example = "My card has not come"
    builder = "dpipe.stages.encoding.text:find_encoder"

    def features(self, column: StoredColumn) -> tuple[Feature, ...]:
        # Unrelated texts are at right angles, and so as far apart as two words are.
        embedding = Embedding(DIMENSIONS, scale=math.sqrt(2), model=column.text_model)
        return (Feature(column.name, self.name, empty=column.empty, embedding=embedding),)

    def embedder(self, embedding: Embedding, store: Store | None) -> Embedder:
        assert store is not None
        encode = load_encoder(store, embedding)

        def embed(value: object) -> Floats:
            if (text := as_word(value)).lower() in MISSING:
                return embedding.empty
            vector = encode(text)
            length = math.sqrt(math.fsum(np.square(vector).tolist()))
            return (vector / length).astype(np.float32) if length else embedding.empty

        return embed

    def describe(self, feature: Feature) -> str:
        assert feature.embedding is not None
        return f"free text, read by {feature.embedding.model or 'the built-in encoder'}"


def load_encoder(store: Store, embedding: Embedding) -> TextEncoder:
    if (encoder := _loaded.get((store, embedding.encoder))) is None:
        arrays = {name: map_chunk(store, f"{embedding.encoder}/{name}") for name in embedding.arrays}
        if embedding.model:
            encoder = SentenceModel({name: array.tobytes() for name, array in arrays.items()})
        else:
            encoder = NgramEncoder(**arrays)
        _loaded[store, embedding.encoder] = encoder
    return encoder

"""From situations as people type them to points.

A feature that cannot be used is replaced and reported: an empty number, flag or ordered word by the stored
mean, and an unseen unordered word by `UNSEEN`. A number out of range extends beyond [0, 1], up to `REACH`.
An empty text or vector lies on an axis of its own, as far from the others as they are from each other.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, lru_cache
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np

from dpipe.errors import InputError
from dpipe.space.features.feature import Feature
from dpipe.space.features.kind import Embedder, Reader
from dpipe.space.features.registry import kind_of
from dpipe.space.points import UNSEEN, Floats, Ints, Mask, Points
from dpipe.space.schema import Schema
from dpipe.space.stored_vectors import read_vectors
from dpipe.space.tails import Tails
from dpipe.space.values import spell
from dpipe.space.vocabulary import EMPTY_WORD, WordCodes
from dpipe_storage.experiences.contents import PLAIN, Notation
from dpipe_storage.experiences.rows import Experiences
from dpipe_storage.store import Store

# In units of a feature's range. Far enough to be unfamiliar; near enough for float32 to square and sum.
REACH = 1000.0
EMPTY_MARK = math.sqrt(0.5)
# Two equal cells of one of these types read alike, so the latest readings of each feature are remembered.
SIMPLE_WORDS = frozenset({str, int, bool, type(None)})
SIMPLE = SIMPLE_WORDS | {float}
PLAIN_NUMBERS = frozenset({int, float})
REMEMBERED_CELLS = 256

CellReader = Callable[[object], float | None]
Reading = TypeVar("Reading")


class ReadCells(NamedTuple):
    """One situation's features, not yet scaled."""

    raw: list[float]
    vectors: list[Floats]
    codes: list[int]  # as `WordCodes.find` gives them


class Encoder:
    """Columns are sorted by name and words numbered by first appearance, so that neither the order of a
    table's columns nor the names of its categories changes a distance. Texts need the `store`."""

    def __init__(self, schema: Schema, store: Store | None = None) -> None:
        self.schema = schema
        self.store = store
        by_name = sorted(schema.features, key=lambda feature: feature.name)
        # `Points.numbers` has a column for each that is scaled, and then many for each that is embedded.
        self.scaled = tuple(feature for feature in by_name if not (feature.is_coded or feature.embedding))
        self.embedded = tuple(feature for feature in by_name if feature.embedding)
        self.coded = tuple(feature for feature in by_name if feature.is_coded)
        self.features = (*self.scaled, *self.embedded, *self.coded)
        self.widths = np.array([feature.width for feature in self.features], np.intp)
        self.starts = self.widths.cumsum() - self.widths  # each one's first column, numbers before codes
        self.numbers = schema.width - len(self.coded)
        self._embeddings = tuple(feature.embedding for feature in by_name if feature.embedding)
        self._centres = [np.array(each.centre or [0.0] * each.dimensions) for each in self._embeddings]
        self.word_counts = tuple(len(feature.words) for feature in self.coded)
        self.words = tuple(WordCodes(feature) for feature in self.coded)
        self._scaled_columns = tuple(feature.column for feature in self.scaled)
        self._names = frozenset(feature.column for feature in schema.features)
        self.low = np.array([feature.low for feature in self.scaled], np.float64)
        self.span = np.array([(feature.high - feature.low) or 1.0 for feature in self.scaled], np.float64)
        self.tails = Tails([feature.bounds for feature in self.scaled])
        self._fill = (np.array([feature.mean for feature in self.scaled]) - self.low) / self.span

    def __reduce__(self) -> tuple[type["Encoder"], tuple[Schema, Store | None]]:
        return Encoder, (self.schema, self.store)

    @cached_property
    def embedders(self) -> tuple[Embedder, ...]:
        return tuple(kind_of(each).embedder_with_missing(each, self.store) for each in self.embedded)

    @property
    def bounds(self) -> tuple[tuple[float, ...], ...]:
        """For each column of `Points.numbers`, the unscaled values at 0 and 1, as `Tails` takes them."""
        pairs = zip(self._embeddings, self._centres, strict=True)
        spans = [(low, low + each.scale) for each, centre in pairs for low in [*centre.tolist(), 0.0]]
        return (*(feature.bounds for feature in self.scaled), *spans)

    @property
    def vector_columns(self) -> tuple[tuple[int, int], ...]:
        """Where each embedded feature starts and stops in `Points.numbers`."""
        pairs = zip(self.features, self.starts.tolist(), strict=True)
        return tuple((start, start + feature.width) for feature, start in pairs if feature.embedding)

    def by_feature(self, weights: Sequence[float]) -> dict[str, float]:
        """From a weight for each column of a point. All the columns of a feature have the same."""
        return {each.name: weights[start] for each, start in zip(self.features, self.starts, strict=True)}

    def stored_vectors(self, stored: Experiences, numbers: Ints) -> list[Floats]:
        """For each embedded feature, the vectors of these experiences."""
        if not self.embedded:
            return []
        assert self.store is not None
        return [read_vectors(self.store, feature, stored, numbers) for feature in self.embedded]

    def encode_one(self, situation: Mapping[str, object]) -> tuple[Points, tuple[str, ...]]:
        """One point, and the features that could not be used, in the table's order."""
        return self.encode_cells(self.read_one(situation))

    def read_one(self, situation: Mapping[str, object]) -> ReadCells:
        if type(situation) is not dict or not situation.keys() >= self._names:
            situation = self._with_plain_keys(situation)
        cells: list[Any] = list(map(situation.get, self._scaled_columns))
        raw = self._as_numbers(cells) or [
            cell
            if (kind := type(cell)) is float and keeps_floats
            else (recall if kind in SIMPLE else read)(cell)
            for cell, (keeps_floats, recall, read) in zip(cells, self._readers)  # noqa: B905
        ]
        if None in raw:
            feature = self.scaled[raw.index(None)]
            notation = self.schema.notations.get(feature.column, PLAIN)
            raise _unreadable(feature, situation[feature.column], notation)
        codes = [
            recall(cell) if type(cell := situation.get(name)) in SIMPLE_WORDS else find(cell)
            for name, recall, find in self._finders
        ]
        return ReadCells(cast("list[float]", raw), self._embed(situation) if self.embedded else [], codes)

    def _as_numbers(self, cells: list[Any]) -> list[float | None] | None:
        """The usual case, without a step of Python for each cell."""
        if not (self._keeps_floats and PLAIN_NUMBERS.issuperset(map(type, cells))):
            return None
        try:
            return list(map(float, cells))
        except OverflowError:
            return None

    @cached_property
    def _keeps_floats(self) -> bool:
        return all(keeps_floats for keeps_floats, _, _ in self._readers)

    def encode_cells(self, cells: ReadCells) -> tuple[Points, tuple[str, ...]]:
        scaled, unusable = self.scale(
            np.array([cells.raw], np.float64), [vector[None] for vector in cells.vectors]
        )
        unused = {self.features[column].name for column in unusable[0].nonzero()[0].tolist()}
        codes = []
        for feature, words, code in zip(self.coded, self.words, cells.codes, strict=True):
            codes.append(words.empty if code == EMPTY_WORD else code)
            if code in (EMPTY_WORD, UNSEEN):
                unused.add(feature.name)
        names = tuple(f.name for f in self.schema.features if f.name in unused) if unused else ()
        return Points(scaled, np.array([codes], np.int32)), names

    def scale(self, raw: Floats, vectors: Sequence[Floats] = ()) -> tuple[Floats, Mask]:
        """From rows of unscaled float64 numbers, which are overwritten, and each embedded feature's vectors.

        Gives `Points.numbers`, and which of those features each row cannot use.
        """
        with np.errstate(over="ignore", under="ignore"):
            raw -= self.low
            raw /= self.span
            self.tails.compress(raw)
            scaled = raw.astype(np.float32, order="C")
            unusable = ~(np.abs(scaled) <= REACH)
            if unusable.any():
                np.copyto(scaled, self._fill, where=np.isnan(scaled))
                np.clip(scaled, -REACH, REACH, out=scaled)
        for own, embedding, centre in zip(vectors, self._embeddings, self._centres, strict=False):
            is_empty = np.isnan(own[:, :1])
            spread = np.where(is_empty, 0, (own - centre) / embedding.scale)
            unusable = np.hstack([unusable, is_empty | (np.abs(spread) > REACH).any(axis=1, keepdims=True)])
            scaled = np.hstack([scaled, spread.clip(-REACH, REACH), is_empty * EMPTY_MARK], dtype=np.float32)
        scaled += 0  # −0 becomes 0, so that equal points have equal bytes
        return scaled, unusable

    def _embed(self, situation: Mapping[str, object]) -> list[Floats]:
        vectors = []
        for feature, embed in zip(self.embedded, self.embedders, strict=True):
            if (vector := embed(situation.get(feature.name))) is None:
                raise _unreadable(feature, situation[feature.name], PLAIN)
            vectors.append(vector)
        return vectors

    @cached_property
    def _readers(self) -> list[tuple[bool, CellReader, CellReader]]:
        """For each scaled feature: whether a float is its own number, and two readers; one remembers."""
        readers = []
        for feature in self.scaled:
            kind = kind_of(feature)
            notation = self.schema.notations.get(feature.column, PLAIN)
            read = _in_notation(kind.reader_with_missing(feature), notation)
            readers.append((kind.keeps_floats(feature, notation), _remembering(read), read))
        return readers

    @cached_property
    def _finders(self) -> list[tuple[str, Callable[[object], int], Callable[[object], int]]]:
        pairs = zip(self.coded, self.words, strict=True)
        return [(feature.name, _remembering(words.find), words.find) for feature, words in pairs]

    def _with_plain_keys(self, situation: Mapping[str, object]) -> Mapping[str, object]:
        """Keys spelled as the store's columns are. A frame's may be numbers, or in another letter case."""
        if not hasattr(situation, "keys") or hasattr(situation, "columns"):
            raise InputError(
                f"A situation is a dictionary of features, not a {type(situation).__name__}. "
                "For a DataFrame, use decide_many."
            )
        if self._names.issubset(situation.keys()):
            return situation
        keys = self.schema.spelled(situation.keys())
        if self._names.isdisjoint(keys):
            expected = ", ".join(repr(feature.column) for feature in self.schema.features[:5])
            raise InputError(
                f"The situation has none of the store's features. Name them as keys, such as {expected}."
            )
        return {key: value for key, (_, value) in zip(keys, situation.items(), strict=True)}


def _in_notation(read: Reader, notation: Notation) -> CellReader:
    return lambda cell: read(cell, notation)


def _remembering(read: Callable[[object], Reading]) -> Callable[[object], Reading]:
    return lru_cache(REMEMBERED_CELLS, typed=True)(read)


def _unreadable(feature: Feature, value: object, notation: Notation) -> InputError:
    kind = kind_of(feature)
    if why := kind.why_unreadable(feature, spell(value), notation):
        return InputError(f"The situation has {value!r:.80} as its {feature.column!r}, but {why}")
    return InputError(
        f"The feature {feature.column!r} is a {kind.name}, but the situation has {value!r}. "
        f"Give it as in {kind.example}, or leave it out if it is not known."
    )

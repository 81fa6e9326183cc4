"""From situations as people type them to points.

A feature that cannot be used is replaced and reported: an empty number, flag or ordered word by the stored
mean, and an unseen unordered word by `UNSEEN`. A number out of range extends beyond [0, 1], up to `REACH`.
"""

from collections.abc import Mapping

import numpy as np

from dpipe.errors import InputError
from dpipe.space.features.feature import Feature
from dpipe.space.features.registry import kind_of
from dpipe.space.points import UNSEEN, Floats, Mask, Points
from dpipe.space.schema import Schema
from dpipe.space.tails import Tails
from dpipe.space.values import rename, spell
from dpipe.space.vocabulary import EMPTY_WORD, WordCodes
from dpipe_storage.experiences.contents import PLAIN, Notation

# In units of a feature's range. Far enough to be unfamiliar; near enough for float32 to square and sum.
REACH = 1000.0


class Encoder:
    """Columns are sorted by name and words numbered by first appearance, so that neither the order of a
    table's columns nor the names of its categories changes a distance."""

    def __init__(self, schema: Schema) -> None:
        self.schema = schema
        by_name = sorted(schema.features, key=lambda feature: feature.name)
        # The feature behind each column of `Points.numbers`, and of `Points.codes`.
        self.scaled = tuple(feature for feature in by_name if not feature.is_coded)
        self.coded = tuple(feature for feature in by_name if feature.is_coded)
        self.features = (*self.scaled, *self.coded)
        self.word_counts = tuple(len(feature.words) for feature in self.coded)
        self._readers = tuple(kind_of(feature).reader_with_missing(feature) for feature in self.scaled)
        self.words = tuple(WordCodes(feature) for feature in self.coded)
        self._scaled_columns = tuple(feature.column for feature in self.scaled)
        self._names = frozenset(feature.column for feature in schema.features)
        self._low = np.array([feature.low for feature in self.scaled], np.float64)
        self._span = np.array([(feature.high - feature.low) or 1.0 for feature in self.scaled], np.float64)
        self._tails = Tails([feature.bounds for feature in self.scaled])
        self._fill = (np.array([feature.mean for feature in self.scaled]) - self._low) / self._span

    def __reduce__(self) -> tuple[type["Encoder"], tuple[Schema]]:
        return Encoder, (self.schema,)

    def encode_one(
        self, situation: Mapping[str, object], notations: Mapping[str, Notation] | None = None
    ) -> tuple[Points, tuple[str, ...]]:
        """One point, and the features that could not be used, in the table's order."""
        if not hasattr(situation, "keys") or hasattr(situation, "columns"):
            raise InputError(
                f"A situation is a dictionary of features, not a {type(situation).__name__}. "
                "For a DataFrame, use decide_many."
            )
        if not self._names.issubset(situation.keys()):
            situation = self._with_plain_keys(situation)
        notations = self.schema.notations if notations is None else notations
        raw = [
            read(situation.get(column), notations.get(column, PLAIN))
            for column, read in zip(self._scaled_columns, self._readers, strict=True)
        ]
        if None in raw:
            feature = self.scaled[raw.index(None)]
            raise _unreadable(feature, situation[feature.column], notations.get(feature.column, PLAIN))
        scaled, unusable = self.scale(np.array([raw], np.float64))
        unused = {self.scaled[column].name for column in unusable[0].nonzero()[0].tolist()}
        codes = []
        for feature, words in zip(self.coded, self.words, strict=True):
            code = words.find(situation.get(feature.name))
            codes.append(words.empty if code == EMPTY_WORD else code)
            if code in (EMPTY_WORD, UNSEEN):
                unused.add(feature.name)
        names = tuple(f.name for f in self.schema.features if f.name in unused) if unused else ()
        return Points(scaled, np.array([codes], np.int32)), names

    def scale(self, raw: Floats) -> tuple[Floats, Mask]:
        """Rows of unscaled float64 numbers, which are overwritten, to `Points.numbers` and the unusable."""
        with np.errstate(over="ignore", under="ignore"):
            raw -= self._low
            raw /= self._span
            self._tails.compress(raw)
            scaled = raw.astype(np.float32, order="C")
            unusable = ~(np.abs(scaled) <= REACH)
            if unusable.any():
                np.copyto(scaled, self._fill, where=np.isnan(scaled))
                np.clip(scaled, -REACH, REACH, out=scaled)
        scaled += 0  # −0 becomes 0, so that equal points have equal bytes
        return scaled, unusable

    def _with_plain_keys(self, situation: Mapping[str, object]) -> dict[str, object]:
        """Keys spelled as the store's columns are. A frame's may be numbers, or in another letter case."""
        keys = rename([spell(key) for key in situation.keys()], self.schema.columns)  # noqa: SIM118
        if self._names.isdisjoint(keys):
            expected = ", ".join(repr(feature.column) for feature in self.schema.features[:5])
            raise InputError(
                f"The situation has none of the store's features. Name them as keys, such as {expected}."
            )
        return {key: value for key, (_, value) in zip(keys, situation.items(), strict=True)}


def _unreadable(feature: Feature, value: object, notation: Notation) -> InputError:
    kind = kind_of(feature)
    if why := kind.why_unreadable(feature, spell(value), notation):
        return InputError(f"The situation has {value!r} as its {feature.column!r}, but {why}")
    return InputError(
        f"The feature {feature.column!r} is a {kind.name}, but the situation has {value!r}. "
        f"Give it as in {kind.example}, or None if it is not known."
    )

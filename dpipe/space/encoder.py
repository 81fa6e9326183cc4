"""From situations as people type them to points.

A feature that cannot be used is replaced and reported: an empty number, flag or ordered word by the stored
mean, and an unseen unordered word by `UNSEEN`. A number out of range extends beyond [0, 1], up to `REACH`.
"""

import math
from collections.abc import Callable, Mapping

import numpy as np

from dpipe.errors import InputError
from dpipe.space.points import UNSEEN, Floats, Mask, Points
from dpipe.space.schema import Feature, Schema
from dpipe.space.values import as_flag, as_number, as_word, restore, spell

# In units of a feature's range. Far enough to be unfamiliar; near enough for float32 to square and sum.
REACH = 1000.0
# The code of an action's part that is empty, and of a value that the schema has never seen.
UNKNOWN_ACTION = -1
UNSEEN_ACTION = -2

Reader = Callable[[object], float | None]


class Encoder:
    """Columns are sorted by name and words numbered by first appearance, so that neither the order of a
    table's columns nor the names of its categories changes a distance."""

    def __init__(self, schema: Schema) -> None:
        self.schema = schema
        by_name = sorted(schema.features, key=lambda feature: feature.name)
        # The feature behind each column of `Points.numbers`, and of `Points.codes`.
        self.scaled = tuple(feature for feature in by_name if feature.kind != "word")
        self.coded = tuple(feature for feature in by_name if feature.kind == "word")
        self.word_counts = tuple(len(feature.words) for feature in self.coded)
        # For each scaled feature, from a value to its unscaled number: NaN if unusable, None if wrong.
        self.readers = tuple(_reader(feature) for feature in self.scaled)
        # For each coded feature, from a word to its code.
        self.codes = tuple(
            {word: code for code, word in enumerate(f.words + f.later_words)} for f in self.coded
        )
        self._names = frozenset(feature.name for feature in schema.features)
        self._low = np.array([feature.low for feature in self.scaled], np.float64)
        self._span = np.array([(feature.high - feature.low) or 1.0 for feature in self.scaled], np.float64)
        self._fill = (np.array([feature.mean for feature in self.scaled]) - self._low) / self._span
        self._typed = tuple(tuple(restore(v, part.value_type) for v in part.values) for part in schema.parts)
        self._actions = tuple(action_codes(part.values) for part in schema.parts)

    def __reduce__(self) -> tuple[type["Encoder"], tuple[Schema]]:
        return Encoder, (self.schema,)

    def encode_one(self, situation: Mapping[str, object]) -> tuple[Points, tuple[str, ...]]:
        """One point, and the features that could not be used, in the table's order."""
        if not hasattr(situation, "keys") or hasattr(situation, "columns"):
            raise InputError(
                f"A situation is a dictionary of features, not a {type(situation).__name__}. "
                "For a DataFrame, use decide_many."
            )
        if not self._names.issubset(situation.keys()):
            situation = self._with_plain_keys(situation)
        raw = [read(situation.get(f.name)) for f, read in zip(self.scaled, self.readers, strict=True)]
        if None in raw:
            name = self.scaled[raw.index(None)].name
            raise InputError(
                f"The feature {name!r} is a number, but the situation has {situation[name]!r}. "
                "Give a number, or None if it is not known."
            )
        numbers, unusable = self.scale(np.array([raw], np.float64))
        unused = {self.scaled[column].name for column in unusable[0].nonzero()[0].tolist()}
        codes = []
        for feature, known in zip(self.coded, self.codes, strict=True):
            word = as_word(situation.get(feature.name))
            codes.append(known.get(word, UNSEEN))
            if not word or codes[-1] == UNSEEN:
                unused.add(feature.name)
        names = tuple(f.name for f in self.schema.features if f.name in unused) if unused else ()
        return Points(numbers, np.array([codes], np.int32)), names

    def scale(self, raw: Floats) -> tuple[Floats, Mask]:
        """Rows of unscaled float64 numbers, which are overwritten, to `Points.numbers` and the unusable."""
        with np.errstate(over="ignore", under="ignore"):
            raw -= self._low
            raw /= self._span
            numbers = raw.astype(np.float32, order="C")
            unusable = ~(np.abs(numbers) <= REACH)
            if unusable.any():
                np.copyto(numbers, self._fill, where=np.isnan(numbers))
                np.clip(numbers, -REACH, REACH, out=numbers)
        numbers += 0  # −0 becomes 0, so that equal points have equal bytes
        return numbers, unusable

    def typed_values(self, part_index: int) -> tuple[object, ...]:
        """A part's values as the user had them, by code."""
        return self._typed[part_index]

    def action_code(self, part_index: int, value: object) -> int:
        text, codes = spell(value), self._actions[part_index]
        if not text:
            return UNKNOWN_ACTION
        return codes[text] if text in codes else codes.get(as_word(text), UNSEEN_ACTION)

    def _with_plain_keys(self, situation: Mapping[str, object]) -> dict[str, object]:
        """Keys spelled as a table's header would be: a frame's columns may be numbers."""
        plain = {spell(key): value for key, value in situation.items()}
        if self._names.isdisjoint(plain):
            expected = ", ".join(repr(feature.name) for feature in self.schema.features[:5])
            raise InputError(
                f"The situation has none of the store's features. Name them as keys, such as {expected}."
            )
        return plain


def action_codes(values: tuple[str, ...]) -> dict[str, int]:
    """A value's exact spelling comes first; failing that, 1.0 from one format finds 1 from another."""
    alike = {as_word(value): code for code, value in reversed(list(enumerate(values)))}
    return alike | {value: code for code, value in enumerate(values)}


def _reader(feature: Feature) -> Reader:
    if feature.kind == "ordered":
        ranks = {word: float(rank) for rank, word in enumerate(feature.words)}
        return lambda value: ranks.get(as_word(value), math.nan)
    return as_flag if feature.kind == "flag" else as_number

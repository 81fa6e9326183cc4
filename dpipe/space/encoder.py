"""From situations as people type them to points.

A feature that cannot be used is replaced and reported: an empty number, flag or ordered word by the stored
mean, and an unseen unordered word by `UNSEEN`. A number out of range extends beyond [0, 1], up to `REACH`.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from dpipe.errors import InputError
from dpipe.space import dates as moments
from dpipe.space import numbers
from dpipe.space.durations import duration_mismatch
from dpipe.space.points import UNSEEN, Floats, Mask, Points
from dpipe.space.schema import Feature, Schema
from dpipe.space.tails import Tails
from dpipe.space.values import as_word, fold, rename, restore, spell
from dpipe.space.vocabulary import EMPTY_WORD, ActionCodes, WordCodes
from dpipe.space.zones import NO_ZONE, NO_ZONE_RULE, written_offset
from dpipe_storage.experiences.contents import PLAIN, Notation

# In units of a feature's range. Far enough to be unfamiliar; near enough for float32 to square and sum.
REACH = 1000.0
EXAMPLES = {"number": "1234.5", "date": "2024-01-31 14:30"}

Reader = Callable[[object, Notation], float | None]


class Encoder:
    """Columns are sorted by name and words numbered by first appearance, so that neither the order of a
    table's columns nor the names of its categories changes a distance."""

    def __init__(self, schema: Schema) -> None:
        self.schema = schema
        by_name = sorted(schema.features, key=lambda feature: feature.name)
        # The feature behind each column of `Points.numbers`, and of `Points.codes`.
        self.scaled = tuple(feature for feature in by_name if feature.kind != "word")
        self.coded = tuple(feature for feature in by_name if feature.kind == "word")
        self.features = (*self.scaled, *self.coded)
        self.word_counts = tuple(len(feature.words) for feature in self.coded)
        # For each scaled feature, from a value to its unscaled number: NaN if unusable, None if wrong.
        self.readers = tuple(_reader(feature) for feature in self.scaled)
        self.words = tuple(WordCodes(feature) for feature in self.coded)
        self.actions = tuple(ActionCodes(part) for part in schema.parts)
        self._scaled_columns = tuple(feature.column for feature in self.scaled)
        self._names = frozenset(feature.column for feature in schema.features)
        self._low = np.array([feature.low for feature in self.scaled], np.float64)
        self._span = np.array([(feature.high - feature.low) or 1.0 for feature in self.scaled], np.float64)
        self._tails = Tails([feature.bounds for feature in self.scaled])
        self._fill = (np.array([feature.mean for feature in self.scaled]) - self._low) / self._span
        self._typed = tuple(tuple(restore(v, part.value_type) for v in part.values) for part in schema.parts)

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
            for column, read in zip(self._scaled_columns, self.readers, strict=True)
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

    def typed_values(self, part_index: int) -> tuple[object, ...]:
        """A part's values as the user had them, by code."""
        return self._typed[part_index]

    def _with_plain_keys(self, situation: Mapping[str, object]) -> dict[str, object]:
        """Keys spelled as the store's columns are. A frame's may be numbers, or in another letter case."""
        keys = rename([spell(key) for key in situation.keys()], self.schema.columns)  # noqa: SIM118
        if self._names.isdisjoint(keys):
            expected = ", ".join(repr(feature.column) for feature in self.schema.features[:5])
            raise InputError(
                f"The situation has none of the store's features. Name them as keys, such as {expected}."
            )
        return {key: value for key, (_, value) in zip(keys, situation.items(), strict=True)}


def from_seconds(feature: Feature, seconds: Any) -> Any:
    """A date beyond the stored ones counts as the nearest, or every new situation would be unfamiliar."""
    if feature.aspect:
        return moments.ASPECTS[feature.aspect](seconds)
    first, last = feature.extremes or feature.bounds
    return np.clip(seconds, first, last)


def _unreadable(feature: Feature, value: object, notation: Notation) -> InputError:
    name = feature.column
    if feature.zone == NO_ZONE and written_offset(spell(value)) is not None:
        return InputError(f"The situation has {value!r} as its {name!r}, but {NO_ZONE_RULE}")
    if feature.kind == "number" and (why := duration_mismatch(spell(value), notation.unit)):
        return InputError(f"The situation has {value!r} as its {name!r}, but {why}")
    return InputError(
        f"The feature {name!r} is a {feature.kind}, but the situation has {value!r}. "
        f"Give it as in {EXAMPLES[feature.kind]}, or None if it is not known."
    )


def _reader(feature: Feature) -> Reader:
    read = _reader_of_kind(feature)
    if not feature.missing:
        return read
    return lambda value, notation: (
        math.nan if numbers.stands_in(value, feature.missing, notation) else read(value, notation)
    )


def _reader_of_kind(feature: Feature) -> Reader:
    if feature.kind == "ordered":
        ranks = {key: float(rank) for rank, word in enumerate(feature.words) for key in (fold(word), word)}
        return lambda value, _: ranks.get(word := as_word(value), ranks.get(fold(word), math.nan))
    if feature.kind == "flag":
        return lambda value, _: numbers.as_flag(value)
    if feature.kind == "date":
        return partial(_read_date, feature)
    return _read_share if feature.holds_shares else numbers.as_number


def _read_share(value: object, notation: Notation) -> float | None:
    number = numbers.as_number(value, notation)
    return (
        numbers.as_number(value, replace(notation, unit="%"))
        if number is None and not notation.unit
        else number
    )


def _read_date(feature: Feature, value: object, notation: Notation) -> float | None:
    seconds = moments.as_moment(value, notation, zone=feature.zone)
    # As in a table of one row, a date that can be read only one way settles its own order.
    seconds = moments.as_moment(value, zone=feature.zone) if seconds is None else seconds
    return None if seconds is None else float(from_seconds(feature, seconds))

"""Numbers, and flags, which count as 0 and 1."""

import math
from collections.abc import Mapping
from dataclasses import replace

from dpipe.errors import InputError
from dpipe.space.features.feature import Feature
from dpipe.space.features.kind import FeatureKind, Reader, StoredColumn, TableCells
from dpipe.space.numbers import as_flag, as_number
from dpipe.space.points import Floats
from dpipe.space.times.durations import DURATION, duration_mismatch
from dpipe.space.values import MISSING
from dpipe_storage.experiences.contents import PLAIN, Notation


class NumberKind(FeatureKind):
    name = "number"
    example = "1234.5"
    has_notation = True
    has_range = True

    def features(self, column: StoredColumn) -> tuple[Feature, ...]:
        return (column.as_number(),)

    def reader(self, feature: Feature) -> Reader:
        return _read_share if feature.holds_shares else as_number

    def keeps_floats(self, feature: Feature, notation: Notation) -> bool:
        return not feature.missing and notation.unit != DURATION

    def read_column(self, feature: Feature, cells: TableCells, stored: Notation) -> Floats:
        cells.check_percent(feature, stored)
        return cells.numbers(feature.name, feature.missing)

    def why_unreadable(self, feature: Feature, text: str, notation: Notation) -> str | None:
        return duration_mismatch(text, notation.unit)

    def range_end(self, feature: Feature, cell: object, notations: Mapping[str, Notation]) -> object:
        return self.reader(feature)(cell, notations.get(feature.column, PLAIN))

    def describe(self, feature: Feature) -> str:
        return super().describe(feature) + (", and a few far values" if feature.extremes else "")


class FlagKind(FeatureKind):
    name = "flag"
    example = "yes"

    def features(self, column: StoredColumn) -> tuple[Feature, ...]:
        known = {word: count for word, count in column.words().items() if word.lower() not in MISSING}
        if wrong := [word for word in known if as_flag(word) not in (0.0, 1.0)]:
            raise InputError(
                f"The column {column.name!r} is declared a flag, but holds {wrong[0]!r}. "
                'Write yes or no there, or declare it a "word".'
            )
        cells = sum(known.values())
        mean = sum(as_flag(word) * count for word, count in known.items()) / cells if cells else 0.5
        # Zeros and ones may be counts, of which a 2 is one more. Beside yes and no it means nothing.
        words = ("no", "yes") if any(as_number(word) is None for word in known) else ()
        return (Feature(column.name, self.name, mean=mean, words=words, empty=column.rows - cells),)

    def reader(self, feature: Feature) -> Reader:
        if feature.words:
            return lambda value, _: truth if (truth := as_flag(value)) in (0, 1) else math.nan
        return lambda value, _: as_flag(value)

    def describe(self, feature: Feature) -> str:
        return "yes or no"

    def describe_mean(self, feature: Feature, mean: float, gap: float) -> str:
        if feature.empty:
            return f"around {mean:.2f}, if yes is 1 and empty {feature.mean:.2f}"
        return f"yes in {mean:.0%}"


def _read_share(value: object, notation: Notation) -> float | None:
    number = as_number(value, notation)
    return as_number(value, replace(notation, unit="%")) if number is None and not notation.unit else number

"""Words, with an order or without. Unordered ones are read by `WordCodes`, and so have no reader."""

import math

from dpipe.errors import InputError
from dpipe.messages import first_few, listed
from dpipe.space.features.feature import Feature
from dpipe.space.features.kind import FeatureKind, Reader, StoredColumn, describe_rank
from dpipe.space.values import MISSING, as_word, fold


class WordKind(FeatureKind):
    name = "word"

    def features(self, column: StoredColumn) -> tuple[Feature, ...]:
        words = column.words()
        digits = column.has_digit_codes()
        return (Feature(column.name, self.name, words=tuple(words), empty=words[""], digits=digits),)

    def describe(self, feature: Feature) -> str:
        return first_few([word or "(empty)" for word in feature.words], "word")


class CodeKind(WordKind):
    """Words that are compared exactly as typed. They are stored as a kind of word."""

    name = "code"

    def features(self, column: StoredColumn) -> tuple[Feature, ...]:
        words = column.spellings()
        return (Feature(column.name, WordKind.name, words=tuple(words), empty=words[""], exact=True),)


class OrderedKind(FeatureKind):
    name = "ordered"
    example = "Low"
    can_be_declared = False  # its words are listed under [ordered] instead

    def features(self, column: StoredColumn) -> tuple[Feature, ...]:
        order = column.order()
        ranks = _ranks(order)
        counts = [0] * len(order)
        for word, count in column.spellings().items():
            if (rank := ranks.get(word, ranks.get(fold(word)))) is not None:
                counts[rank] += count
            elif word.lower() not in MISSING:
                raise InputError(
                    f"The column {column.name!r} holds {word!r}, which is not among its ordered words "
                    f"({listed(order, 20)}). List them all under [ordered] in a --schema file, or correct "
                    "the table."
                )
        cells = sum(counts)
        top = len(order) - 1.0
        mean = math.fsum(rank * count for rank, count in enumerate(counts)) / cells if cells else top / 2
        return (Feature(column.name, self.name, 0.0, top, mean, order, empty=column.rows - cells),)

    def reader(self, feature: Feature) -> Reader:
        ranks = _ranks(feature.words)
        return lambda value, _: ranks.get(word := as_word(value), ranks.get(fold(word), math.nan))

    def describe(self, feature: Feature) -> str:
        return "ordered: " + " < ".join(feature.words)

    def describe_mean(self, feature: Feature, mean: float, gap: float) -> str:
        return describe_rank(feature.words, mean)


def _ranks(order: tuple[str, ...]) -> dict[str, int]:
    return {key: rank for rank, word in enumerate(order) for key in (fold(word), word)}

"""What a kind of feature defines, and what it is given to work from."""

import math
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Protocol

from dpipe.space.features.feature import Embedding, Feature
from dpipe.space.numbers import stands_in
from dpipe.space.points import Floats
from dpipe_storage.experiences.contents import Notation
from dpipe_storage.store import Store

# From a cell to its unscaled number: NaN if it cannot be used, and None if it is wrong.
Reader = Callable[[object, Notation], float | None]
# The same for a cell that becomes a vector of float32.
Embedder = Callable[[object], Floats | None]


class StoredColumn(Protocol):
    """A summary of a column over all stored tables. A method refuses a column that it cannot read so."""

    @property
    def name(self) -> str: ...

    @property
    def rows(self) -> int: ...

    @property
    def empty(self) -> int: ...

    @property
    def text_model(self) -> str: ...

    def as_vector(self) -> Feature:
        """The length, the centre and the scale of its lists."""

    def as_number(self) -> Feature:
        """Its range, its mean and its count of empty cells."""

    def as_date(self) -> Feature | None:
        """The same in seconds, and its zone. None if it has no date at all."""

    def has_times_of_day(self) -> bool: ...

    def words(self) -> Counter[str]:
        """Spellings that look alike count as the commonest of them."""

    def spellings(self) -> Counter[str]: ...

    def has_digit_codes(self) -> bool: ...

    def order(self) -> tuple[str, ...]:
        """Its words from least to most, as declared or found."""


class TableCells(Protocol):
    """A table to encode. Each method reads one column, and names the cell that it cannot read."""

    def numbers(self, name: str, missing: tuple[str, ...]) -> Floats: ...

    def seconds(self, name: str, missing: tuple[str, ...], zone: str) -> Floats: ...

    def each(self, name: str, read: Reader, example: str) -> Floats: ...

    def check_percent(self, feature: Feature, stored: Notation) -> None: ...


class FeatureKind:
    """A new kind defines `name`, `example`, `features` and `reader`. The rest has defaults.

    If its features have an `embedding`, it defines `embedder` in place of `reader`.
    """

    name: str  # in schema files and in stores
    example: str  # of a cell, for errors
    aspects: tuple[str, ...] = ()  # what its features may take from a column, beside the value itself
    can_be_declared = True  # under [kinds] in a schema file
    has_notation = False  # whether tables differ in how they write one value, so that an export rewrites it
    has_range = False  # whether its values are described by the least and the greatest, and not listed
    builder = ""  # the function that puts its encoder in the store, if it needs one. Only a fit imports it.

    def features(self, column: StoredColumn) -> tuple[Feature, ...]:
        raise NotImplementedError

    def reader(self, feature: Feature) -> Reader:
        raise NotImplementedError

    def keeps_floats(self, feature: Feature, notation: Notation) -> bool:
        """Whether `reader_with_missing` would give any float back as it is."""
        return False

    def reader_with_missing(self, feature: Feature) -> Reader:
        read = self.reader(feature)
        if not feature.missing:
            return read
        return lambda value, notation: (
            math.nan if stands_in(value, feature.missing, notation) else read(value, notation)
        )

    def embedder(self, embedding: Embedding, store: Store | None) -> Embedder:
        raise NotImplementedError

    def embedder_with_missing(self, feature: Feature, store: Store | None) -> Embedder:
        embedding = feature.embedding
        assert embedding is not None
        embed = self.embedder(embedding, store)
        if not feature.missing:
            return embed
        return lambda value: embedding.empty if stands_in(value, feature.missing) else embed(value)

    def lenient_embedder(self, feature: Feature, store: Store) -> Callable[[object], Floats]:
        """For stored rows. Only a retired one can have a wrong cell, which counts as empty."""
        embedding = feature.embedding
        assert embedding is not None
        embed = self.embedder_with_missing(feature, store)
        return lambda value: embedding.empty if (vector := embed(value)) is None else vector

    def read_column(self, feature: Feature, cells: TableCells, stored: Notation) -> Floats:
        """What `reader` gives for each cell, bit for bit. A kind overrides this to be quicker."""
        return cells.each(feature.column, self.reader_with_missing(feature), self.example)

    def why_unreadable(self, feature: Feature, text: str, notation: Notation) -> str | None:
        """Completes "The situation has ..., but", if there is more to say than the example."""
        return None

    def range_end(self, feature: Feature, cell: object, notations: Mapping[str, Notation]) -> object:
        """A stored cell as the end of a range."""
        return cell

    def describe(self, feature: Feature) -> str:
        return f"{self.name}, {feature.low:g} to {feature.high:g}"

    def describe_mean(self, feature: Feature, mean: float, gap: float) -> str:
        """A group's unscaled mean, precisely enough to show a difference of `gap`."""
        decimals = max(0, 1 - math.floor(math.log10(gap)))
        return f"around {mean:z,.{decimals}f}" if decimals < 8 and abs(mean) < 1e15 else f"around {mean:.6g}"


def describe_rank(words: tuple[str, ...], rank: float) -> str:
    lower, upper = (words[min(max(round(rank + shift), 0), len(words) - 1)] for shift in (-0.25, 0.25))
    return f"around {lower}" if lower == upper else f"between {lower} and {upper}"

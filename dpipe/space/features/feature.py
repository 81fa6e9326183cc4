"""A feature as a version stores it."""

from dataclasses import dataclass

import numpy as np

from dpipe.space.points import Floats

LARGEST_SHARE = 2.0


@dataclass(frozen=True)
class Embedding:
    """How a feature whose cells become vectors is read. A point holds (vector − centre) / scale."""

    dimensions: int
    scale: float
    centre: tuple[float, ...] = ()  # without one, the origin
    model: str = ""  # the sentence model's name or folder
    # Of a kind that needs an encoder: its folder in the store, and the arrays there.
    encoder: str = ""
    arrays: tuple[str, ...] = ()
    checksum: str = ""  # of the model's files
    experiences: int = 0  # how many had come when the encoder was fitted
    vectors: tuple[tuple[str, str], ...] = ()  # a batch's folder, and that of its stored vectors

    @property
    def empty(self) -> Floats:
        return np.full(self.dimensions, np.nan, np.float32)

    @property
    def folders(self) -> list[str]:
        return [*filter(None, [self.encoder]), *(folder for _, folder in self.vectors)]


@dataclass(frozen=True)
class Feature:
    """A number from `low` to `high` is scaled to [0, 1]; so is a flag, a rank, and a date's seconds."""

    name: str
    kind: str  # a key of FEATURE_KINDS
    low: float = 0.0
    high: float = 1.0
    # What stands in for an empty cell, before scaling. Unordered words need none.
    mean: float = 0.5
    # Ordered words from least to most; unordered ones commonest first, with "" for the empty cell.
    # A flag has no and yes, unless its cells were numbers.
    words: tuple[str, ...] = ()
    empty: int = 0  # how many stored cells are
    weight: float | None = None  # in the distance, if the user has fixed it
    # Unordered words that came after the last full fit. They have codes, but no column in a sketch.
    later_words: tuple[str, ...] = ()
    exact: bool = False  # whether words that differ only in letter case or spacing differ
    aspect: str = ""  # what it takes from its column, such as a date's weekday, if not the value itself
    missing: tuple[str, ...] = ()  # values that the user has said mean missing
    # Of a date: the zone whose clock it is read on. Format 1 has none, and reads the clock as it is written.
    zone: str = ""
    digits: bool = False  # whether its words are codes such as 02134, which a tool may have made 2134
    # The least and the greatest stored value, if some lie far outside `low` to `high`.
    extremes: tuple[float, ...] = ()
    embedding: Embedding | None = None

    @property
    def width(self) -> int:
        """How many columns of a point it spans. After a vector's comes one that marks an empty cell."""
        return 1 if self.embedding is None else self.embedding.dimensions + 1

    @property
    def bounds(self) -> tuple[float, ...]:
        """As `Tails` takes them."""
        return (self.low, self.high, *self.extremes)

    @property
    def column(self) -> str:
        return self.name.removesuffix(f" ({self.aspect})") if self.aspect else self.name

    @property
    def holds_shares(self) -> bool:
        """Whether 12% would mean 0.12 among its numbers, as a workbook's percentages do, rather than 12."""
        return max(-self.low, self.high) <= LARGEST_SHARE

    @property
    def is_coded(self) -> bool:
        """Whether a point holds it as a code, which is equal or not, rather than as a scaled number."""
        return self.kind == "word"

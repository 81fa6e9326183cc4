"""What the user asked of a table's columns (`Roles`), and what was found in them (`Schema`)."""

from dataclasses import asdict, dataclass, field
from datetime import timedelta
from typing import Literal

from dpipe.space.dates import DAY, EPOCH, Aspect
from dpipe.space.values import ValueType
from dpipe.space.zones import NO_ZONE
from dpipe_storage.experiences.contents import Notation

Kind = Literal["number", "flag", "ordered", "word", "date"]
# A code is a word that is compared exactly as typed.
DeclaredKind = Literal["number", "flag", "word", "code", "date"]
EVERY_COLUMN = "*"
LARGEST_SHARE = 2.0


@dataclass(frozen=True)
class Feature:
    """A number from `low` to `high` is scaled to [0, 1]; so is a flag, a rank, and a date's seconds."""

    name: str
    kind: Kind
    low: float = 0.0
    high: float = 1.0
    # What stands in for an empty cell, before scaling. Unordered words need none.
    mean: float = 0.5
    # Ordered words from least to most; unordered ones commonest first, with "" for the empty cell.
    words: tuple[str, ...] = ()
    empty: int = 0  # how many stored cells are
    weight: float | None = None  # in the distance, if the user has fixed it
    # Unordered words that came after the last full fit. They have codes, but no column in a sketch.
    later_words: tuple[str, ...] = ()
    exact: bool = False  # whether words that differ only in letter case or spacing differ
    aspect: Aspect = ""  # what it takes from a date, if not the date itself
    missing: tuple[str, ...] = ()  # values that the user has said mean missing
    # Of a date: the zone whose clock it is read on. Format 1 has none, and reads the clock as it is written.
    zone: str = ""
    digits: bool = False  # whether its words are codes such as 02134, which a tool may have made 2134
    # The least and the greatest stored value, if some lie far outside `low` to `high`.
    extremes: tuple[float, ...] = ()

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

    def describe(self) -> str:
        if self.kind == "date":
            clock = "" if self.zone in ("", NO_ZONE) else f", on the clock of {self.zone}"
            span = f"{_moment(self.low)} to {_moment(self.high)}{clock}"
            return "from a date or time" if self.aspect else span
        if self.kind == "number":
            far = ", and a few far values" if self.extremes else ""
            return f"number, {self.low:g} to {self.high:g}{far}"
        if self.kind == "flag":
            return "yes or no"
        if self.kind == "ordered":
            return "ordered: " + " < ".join(self.words)
        return _some([word or "(empty)" for word in self.words], "word")


@dataclass(frozen=True)
class Part:
    """One part of the action. Its values are as typed, commonest first."""

    name: str
    values: tuple[str, ...]
    weight: float
    value_type: ValueType = "text"
    unknown: int = 0  # how many stored experiences leave it empty
    # The right value's code, the decided one's, and what that mistake costs. Any other mistake costs 1.
    costs: tuple[tuple[int, int, float], ...] = ()
    exact: bool = False
    missing: tuple[str, ...] = ()
    # If its cells are numbers and its values are bins: where each bin but the first begins.
    edges: tuple[float, ...] = ()

    def describe(self) -> str:
        return _some(list(self.values), "value")


@dataclass(frozen=True)
class Episodes:
    """The columns that make experiences transitions."""

    episode: str
    step: str
    reward: str
    ending: str


@dataclass(frozen=True)
class Schema:
    features: tuple[Feature, ...]  # in the table's order
    parts: tuple[Part, ...]  # their weights sum to 1
    id: str | None = None
    group: str | None = None
    time: str | None = None
    ignored: dict[str, str] = field(default_factory=dict)  # the reason for each column left out
    weight: str | None = None  # the column that weighs each experience's vote
    # What the stored tables agree on, which settles a cell that could mean two things.
    notations: dict[str, Notation] = field(default_factory=dict)
    episodes: Episodes | None = None

    @property
    def columns(self) -> tuple[str, ...]:
        """Those that are used."""
        names = [*(feature.column for feature in self.features), *(part.name for part in self.parts)]
        roles = [name for name in (self.id, self.group, self.time, self.weight) if name is not None]
        return tuple(dict.fromkeys(names + roles))


@dataclass(frozen=True)
class Roles:
    """The options and the schema file, with ranges of columns expanded."""

    action: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    id: str | None = None
    group: str | None = None
    time: str | None = None
    kinds: dict[str, DeclaredKind] = field(default_factory=dict)
    ordered: dict[str, tuple[str, ...]] = field(default_factory=dict)
    weights: dict[str, float] = field(default_factory=dict)  # a part that is not listed weighs 1
    weight: str | None = None
    distance: dict[str, float] = field(default_factory=dict)  # features whose weight is fixed
    costs: dict[str, dict[str, dict[str, float]]] = field(default_factory=dict)  # by part, right and decided
    missing: dict[str, tuple[str, ...]] = field(default_factory=dict)  # by column, or for EVERY_COLUMN
    bins: dict[str, tuple[float, ...]] = field(default_factory=dict)
    episodes: Episodes | None = None
    zones: dict[str, str] = field(default_factory=dict)  # of dates, where the user has named it
    no_group: bool = False  # whether the user has said that single rows may be held out

    @property
    def of_episodes(self) -> dict[str, str]:
        """The column under each of the schema file's keys for transitions."""
        return asdict(self.episodes) if self.episodes else {}

    def missing_in(self, column: str) -> tuple[str, ...]:
        if column in (self.id, self.group, self.time, self.weight, *self.of_episodes.values()):
            return ()
        return self.missing.get(EVERY_COLUMN, ()) + self.missing.get(column, ())

    def by_option(self) -> dict[str, tuple[str, ...]]:
        """The columns in each role. Every other column is a candidate feature."""
        single = {"id": self.id, "group": self.group, "time": self.time, "weight": self.weight}
        single |= self.of_episodes
        return {"action": self.action, "ignore": self.ignore} | {
            option: () if name is None else (name,) for option, name in single.items()
        }


def _moment(seconds: float) -> str:
    moment = EPOCH + timedelta(seconds=seconds)
    return str(moment.time() if 0 <= seconds < DAY else moment.date())


def _some(values: list[str], noun: str, shown: int = 4) -> str:
    listed = ", ".join(values[:shown]) + (", ..." if len(values) > shown else "")
    return f"{len(values):,} {noun}{'' if len(values) == 1 else 's'}: {listed}"

"""What the user asked of a table's columns (`Roles`), and what was found in them (`Schema`)."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Annotated, Final, Literal

import numpy as np

from dpipe.space.features.feature import Feature
from dpipe.space.features.registry import kind_of, require_known
from dpipe.space.parts.scale import AmountScale
from dpipe.space.points import Floats
from dpipe.space.values import ValueType, rename, spell
from dpipe_storage.experiences.contents import Notation
from dpipe_storage.records import FORMAT_3

EVERY_COLUMN = "*"
AMOUNT: Final = "amount"
PartKindName = Literal["category", "bins", "amount"]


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
    scale: AmountScale | None = None  # of an amount

    @property
    def kind(self) -> PartKindName:
        """`kind_of_part` gives its definition."""
        return AMOUNT if self.scale else "bins" if self.edges else "category"

    @property
    def amount_scale(self) -> AmountScale:
        assert self.scale is not None
        return self.scale

    @property
    def cost_matrix(self) -> Floats:
        """Right × decided value, in the user's units."""
        costs = 1 - np.eye(len(self.values))
        for right, decided, cost in self.costs:
            costs[right, decided] = cost
        return costs

    @property
    def dear_codes(self) -> set[int]:
        """The values that can cost more to decide than one without costs of its own does."""
        return {decided for _, decided, cost in self.costs if cost > 1}

    @property
    def credits(self) -> Floats:
        """Right × decided value: 1 less the cost over the dearest mistake's."""
        costs = self.cost_matrix
        return np.asarray(1 - costs / (costs.max() or 1))


@dataclass(frozen=True)
class Episodes:
    """The columns that make experiences transitions."""

    episode: str
    step: str
    reward: str
    ending: str


@dataclass(frozen=True)
class FixedFolds:
    """Folds that no longer follow the known actions, since `dpipe suggest` has chosen rows to label.

    It chooses none in fold 0 but at random, so the rows that are reported on stay a random sample.
    """

    edges: tuple[float, ...]
    seed: int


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
    # The action's columns, if they are empty in every row. There are no parts then.
    awaited: tuple[str, ...] = ()
    fixed_folds: FixedFolds | None = None
    # The features' columns that came after the first table. A table that lacks one has it empty.
    optional: Annotated[tuple[str, ...], FORMAT_3] = ()
    aliases: Annotated[dict[str, tuple[str, ...]], FORMAT_3] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for feature in self.features:
            require_known(feature.kind, feature.aspect)

    @property
    def width(self) -> int:
        """How many columns a plain point has."""
        return sum(feature.width for feature in self.features)

    @property
    def has_embeddings(self) -> bool:
        return any(feature.embedding for feature in self.features)

    def with_embeddings_of(self, other: "Schema") -> "Schema":
        theirs = {feature.name: feature.embedding for feature in other.features}
        return replace(self, features=tuple(replace(f, embedding=theirs[f.name]) for f in self.features))

    def without_encoders(self) -> "Schema":
        """With only the features that can be read without an encoder from the store."""
        return replace(self, features=tuple(each for each in self.features if not kind_of(each).builder))

    @property
    def columns(self) -> tuple[str, ...]:
        """Those that are used."""
        names = [*(feature.column for feature in self.features), *(part.name for part in self.parts)]
        roles = [name for name in (self.id, self.group, self.time, self.weight) if name is not None]
        return tuple(dict.fromkeys([*names, *self.awaited, *roles]))

    def spelled(self, keys: Iterable[object]) -> list[str]:
        """The keys of a situation, each as the column that it stands for."""
        return rename([spell(key) for key in keys], self.columns, self.aliases)

    def respelled(self, situation: Mapping[str, object]) -> dict[str, object]:
        """Return a situation with its keys spelled as the columns are."""
        return dict(zip(self.spelled(situation), situation.values(), strict=True))


@dataclass(frozen=True)
class Roles:
    """The options and the schema file, with ranges of columns expanded."""

    action: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    id: str | None = None
    group: str | None = None
    time: str | None = None
    kinds: dict[str, str] = field(default_factory=dict)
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
    fixed_folds: FixedFolds | None = None
    text_model: str = ""  # a sentence model's name or folder; without one, the built-in encoder reads text
    # Whether text and vectors are recognised. In a store from before those kinds, they must be declared.
    finds_embeddings: bool = True
    # The parts that have been fitted as categories. More whole numbers do not make amounts of them.
    categories: tuple[str, ...] = ()
    # The columns that came after the first table, and that a fit has taken up as candidate features.
    later_columns: Annotated[tuple[str, ...], FORMAT_3] = ()
    aliases: Annotated[dict[str, tuple[str, ...]], FORMAT_3] = field(default_factory=dict)  # other names

    def __post_init__(self) -> None:
        for kind in set(self.kinds.values()) - {AMOUNT}:
            require_known(kind)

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

"""The rounds that `auto` tries, in families. The first of each is its default."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import product

from dpipe.rounds.round import GRADED_SIZES, NEAREST, VOTE_SIZES, WAVELET_COUNTS, Round, Space
from dpipe.selection.choose import Family

# A field has a column for each value, and each sixteen of them cost a walk over the whole graph.
MOST_FIELD_VALUES = 256
BANDWIDTHS = (0.5, 1.0)
WALK_STEPS = (16, 4, 32)
POISSON_STEPS = (32, 256)
# Poisson learning is the default with up to so many known actions for each value.
HANDFUL = 3
GUIDED_SIZE = 20
NYSTROM_SIZES = (5, 20)
NYSTROM_BINDERS = 4


@dataclass(frozen=True)
class Circumstances:
    labelled: int
    experiences: int
    values: tuple[int, ...]  # how many each part has
    guide: bool
    guided_space: bool

    @property
    def scarce(self) -> bool:
        return 2 * self.labelled < self.experiences


def uniform_votes(space: Space) -> list[Round]:
    return [Round(kind=space, k=k) for k in VOTE_SIZES]


def direct_families(base: Circumstances) -> dict[str, Family]:
    families = {
        "euclidean": Family([*uniform_votes("euclidean"), *_graded("euclidean", NEAREST.k)]),
        "weighted": Family(_graded("weighted", NEAREST.k)),
    }
    if base.guide:
        guided = _graded("guided", GUIDED_SIZE) if base.guided_space else []
        families["guided"] = Family([*guided, *_graded("weighted", GUIDED_SIZE)])
    return families


def field_families(base: Circumstances, epsilon: float, eigenvectors: int) -> list[Family]:
    if sum(base.values) > MOST_FIELD_VALUES:
        return []
    narrow = BANDWIDTHS[0]
    families = [
        [Round(kind="walk", bandwidth=b, steps=steps) for b, steps in product(BANDWIDTHS, WALK_STEPS)]
    ]
    if base.scarce:
        # The fewer the labels, the further each must reach.
        reaches = sorted(POISSON_STEPS, reverse=100 * base.labelled < base.experiences)
        poisson = [Round(kind="poisson", bandwidth=narrow, steps=steps) for steps in reaches]
        families.insert(base.labelled > HANDFUL * max(base.values), poisson)
        counts = dict.fromkeys(
            min(count, eigenvectors) for count in (max(1, base.labelled // 5), 8, eigenvectors)
        )
        families.append(
            [
                Round(kind="regression", epsilon=epsilon, bandwidth=narrow, eigenvectors=count)
                for count in counts
            ]
        )
        families.append([Round(kind="adapted", bandwidth=narrow, steps=steps) for steps in WALK_STEPS])
    return [Family(rounds) for rounds in families]


def wavelet_families(base: Circumstances, epsilon: float) -> list[Family]:
    if sum(base.values) > MOST_FIELD_VALUES:
        return []
    counts = dict.fromkeys(min(count, base.experiences) for count in WAVELET_COUNTS)
    return [
        Family(
            [
                Round(kind="wavelet", epsilon=epsilon, bandwidth=BANDWIDTHS[0], functions=count)
                for count in counts
            ]
        )
    ]


def map_family(peak: Round, tried: int, trust: float) -> Family:
    """The best map, reached through binders or by Nyström's extension."""
    embedded = [replace(peak, kind="nystrom", k=k, binders=NYSTROM_BINDERS) for k in NYSTROM_SIZES]
    return trusting(Family([peak, *embedded], tried), dict.fromkeys([peak, *embedded], trust))


def trusting(family: Family, trusts: Mapping[Round, float]) -> Family:
    """Each round with the guide's say, if it has one, and then without."""
    rounds = (
        replace(round, trust=trust) for round in family.rounds for trust in (trusts.get(round, 0.0), 0.0)
    )
    return Family(list(dict.fromkeys(rounds)), family.tried)


def _graded(space: Space, default: int) -> list[Round]:
    return [Round(kind=space, k=k, graded=True) for k in sorted(GRADED_SIZES, key=lambda k: k != default)]

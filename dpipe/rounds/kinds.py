"""One definition for each kind of round: who votes in it, and which settings a fit tries."""

from dataclasses import dataclass
from itertools import product
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from dpipe.rounds.poll import Poll, VoterSearch, through_binders

if TYPE_CHECKING:
    from dpipe.rounds.round import Round

# The distance in which a round's search begins.
Space = Literal["euclidean", "weighted", "guided"]
# Fields of a `Round`, by name.
RoundSettings = dict[str, Any]

# The paper's grid of how many experiences vote.
VOTE_SIZES = (3, 5, 10, 20, 30, 40)
GRADED_SIZES = (3, 5, 10, 20, 40, 80)
DEFAULT_SIZE = 10
GUIDED_SIZE = 20
BANDWIDTHS = (0.5, 1.0)
WALK_STEPS = (16, 4, 32)
POISSON_STEPS = (32, 256)
WAVELET_COUNTS = (256, 16, 64, 1024)
# Poisson learning is the default with up to so many known actions for each value, unless they are chosen.
HANDFUL = 3


@dataclass(frozen=True)
class Circumstances:
    """What a fit knows when it picks its candidates."""

    labelled: int
    experiences: int
    values: tuple[int, ...]  # how many each part has
    guide: bool
    guided_space: bool
    epsilon: float  # of the widest map
    eigenvectors: int  # of that map
    wavelets: bool = False
    has_amounts: bool = False
    has_suggested: bool = False  # whether `dpipe suggest` has chosen rows to label

    @property
    def scarce(self) -> bool:
        return 2 * self.labelled < self.experiences

    @property
    def chosen(self) -> bool:
        """Whether the known actions are few, and spread over the situations on purpose."""
        return self.has_suggested and self.scarce


class RoundKind:
    """As it stands, a vote of the nearest experiences. A new kind defines its names and `candidates`."""

    name: str  # in stores, and first in a round's name
    title: str  # in a sentence
    step: str | None = None  # its row in the table of what each step adds
    space: Space = "weighted"

    uses_map = False  # whether it reads each binder's nearest in a diffusion map
    pools_binders = False  # whether each binder holds a vote of its own
    is_field = False
    joins_graph = False  # whether it needs the situation's edges to the graph
    keeps_fitted_actions = False  # whether a withdrawn experience's action lingers in it
    falls_back = False  # whether the fallback decides where it has no votes, rather than the prior

    @property
    def diffuses(self) -> bool:
        return self.uses_map or self.is_field

    @property
    def polls_nearest(self) -> bool:
        """Whether it is a vote of the nearest experiences, as it stands."""
        return type(self).poll is RoundKind.poll and not self.diffuses

    def candidates(self, base: Circumstances) -> list[RoundSettings]:
        """The rounds that `--method auto` tries, the default first."""
        return []

    def poll(self, round: "Round", search: VoterSearch) -> Poll:
        nodes, squared = search.nearest()
        return Poll.direct(search.ballots(nodes), squared if round.graded else None)


class MajorityKind(RoundKind):
    """Its votes are the prior. Its poll only names precedents."""

    name = "majority"
    title = "the most common action"
    step = "always the most common action"


class MatchKind(RoundKind):
    name = "match"
    title = "the experiences that match"
    space = "euclidean"


class EuclideanKind(RoundKind):
    name = "euclidean"
    title = "a plain vote of the nearest rows"
    step = title
    space = "euclidean"

    def candidates(self, base: Circumstances) -> list[RoundSettings]:
        return [*({"k": k} for k in VOTE_SIZES), *_graded(DEFAULT_SIZE)]


class WeightedKind(RoundKind):
    name = "weighted"
    title = "a vote of the nearest rows by weighted features"
    step = "with the features weighted"

    def candidates(self, base: Circumstances) -> list[RoundSettings]:
        return _graded(DEFAULT_SIZE)


class GuidedKind(RoundKind):
    name = "guided"
    title = "a vote of the nearest rows in the guided distance"
    step = "with the guide"
    space = "guided"
    keeps_fitted_actions = True
    falls_back = True

    def candidates(self, base: Circumstances) -> list[RoundSettings]:
        """The weighted votes among them are tried with the guide's trust."""
        if not base.guide:
            return []
        weighted = [{"kind": WeightedKind.name, **settings} for settings in _graded(GUIDED_SIZE)]
        return [*_graded(GUIDED_SIZE), *weighted] if base.guided_space else weighted


class DiffusionKind(RoundKind):
    """The paper's vote. Its candidates come from the race of all maps."""

    name = "diffusion"
    title = "a vote in a diffusion map"
    step = "with diffusion"
    uses_map = True
    pools_binders = True
    falls_back = True

    def poll(self, round: "Round", search: VoterSearch) -> Poll:
        binders = search.binders()
        return through_binders(
            binders, search.ballots(binders).known, lambda nodes: search.ballots(search.in_map(nodes))
        )


class NystromKind(RoundKind):
    """The binders' nearest in a map, ranked by the situation's own coordinates there."""

    name = "nystrom"
    title = DiffusionKind.title
    uses_map = True
    joins_graph = True
    falls_back = True

    def poll(self, round: "Round", search: VoterSearch) -> Poll:
        binders = search.binders()
        distinct, places = np.unique(binders, return_inverse=True)
        candidates = search.in_map(distinct)[places.ravel()].reshape(len(binders), -1)
        return Poll.direct(search.ballots(search.by_embedding(candidates)[:, : round.k]))


class FieldKind(RoundKind):
    """It spreads the known actions over the graph beforehand, into a field with a row for each node."""

    is_field = True
    joins_graph = True
    keeps_fitted_actions = True
    falls_back = True
    # The module with its `read_fields` and `write_field`. Only a fit imports it.
    builder = "dpipe.stages.fields"

    def is_default(self, base: Circumstances) -> bool:
        """Whether it goes before the other fields, which must then beat it beyond luck."""
        return False


class WalkKind(FieldKind):
    name = "walk"
    title = "a label walk"

    def candidates(self, base: Circumstances) -> list[RoundSettings]:
        return [{"bandwidth": width, "steps": steps} for width, steps in product(BANDWIDTHS, WALK_STEPS)]


class EvenWalkKind(WalkKind):
    """Among a few labels, some values are commoner than others by luck alone, and would spread too far."""

    name = "even"
    title = "a label walk that evens out how often each value was seen"

    def candidates(self, base: Circumstances) -> list[RoundSettings]:
        return [{"bandwidth": BANDWIDTHS[0], "steps": steps} for steps in WALK_STEPS] if base.scarce else []


class PoissonKind(FieldKind):
    name = "poisson"
    title = "Poisson learning"

    def candidates(self, base: Circumstances) -> list[RoundSettings]:
        # The fewer the labels, the further each must reach.
        reaches = sorted(POISSON_STEPS, reverse=100 * base.labelled < base.experiences)
        return [{"bandwidth": BANDWIDTHS[0], "steps": steps} for steps in reaches] if base.scarce else []

    def is_default(self, base: Circumstances) -> bool:
        return base.labelled <= HANDFUL * max(base.values) and not base.chosen


class RegressionKind(FieldKind):
    name = "regression"
    title = "a regression on the eigenvectors"

    def candidates(self, base: Circumstances) -> list[RoundSettings]:
        if not base.scarce:
            return []
        counts = _at_most(base.eigenvectors, (max(1, base.labelled // 5), 8, base.eigenvectors))
        return [{"epsilon": base.epsilon, "bandwidth": BANDWIDTHS[0], "eigenvectors": n} for n in counts]


class AdaptedKind(FieldKind):
    name = "adapted"
    title = "an adapted label walk"

    def candidates(self, base: Circumstances) -> list[RoundSettings]:
        return [{"bandwidth": BANDWIDTHS[0], "steps": steps} for steps in WALK_STEPS] if base.scarce else []


class WaveletKind(FieldKind):
    name = "wavelet"
    title = "a regression on diffusion wavelets"
    builder = "dpipe.extensions.wavelets.round"

    def candidates(self, base: Circumstances) -> list[RoundSettings]:
        if not base.wavelets:
            return []
        counts = _at_most(base.experiences, WAVELET_COUNTS)
        return [{"epsilon": base.epsilon, "bandwidth": BANDWIDTHS[0], "functions": n} for n in counts]


# Simplest first: a fit takes a later vote of the nearest unless an earlier one does as well.
ROUND_KINDS: dict[str, RoundKind] = {
    kind.name: kind
    for kind in (
        MajorityKind(),
        MatchKind(),
        EuclideanKind(),
        WeightedKind(),
        GuidedKind(),
        DiffusionKind(),
        NystromKind(),
        EvenWalkKind(),
        WalkKind(),
        PoissonKind(),
        RegressionKind(),
        AdaptedKind(),
        WaveletKind(),
    )
}


def _graded(default: int) -> list[RoundSettings]:
    return [{"k": k, "graded": True} for k in sorted(GRADED_SIZES, key=lambda k: k != default)]


def _at_most(limit: int, counts: tuple[int, ...]) -> list[int]:
    return list(dict.fromkeys(min(count, limit) for count in counts))

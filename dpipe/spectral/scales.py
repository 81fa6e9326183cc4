"""Which ε and which levels get a map."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from dpipe.spectral.affinity import LARGEST_EXPONENT, LEAST_AFFINITY, find_components
from dpipe.spectral.coordinates import EQUAL
from dpipe.spectral.share import Share
from dpipe.spectral.team import gather

RATIOS = (1.0, 0.70, 0.64, 0.50, 0.36, 0.25)
LEVELS = (1, 2, 4, 8, 16, 32, 64, 128)
HIGHEST_LEVEL = 4096
# Once the last coordinate has shrunk to this share of the first, higher levels add little.
FADED = 0.01


@dataclass(frozen=True)
class Survey:
    sound: tuple[float, ...]  # largest first
    flaws: dict[float, str]
    # The default grid, which is also the range to suggest.
    grid: tuple[float, ...]


def survey(share: Share, epsilons: Sequence[float] | None, reach: float, pairs: int) -> Survey:
    """Sort `epsilons`, or the default grid, into usable and degenerate ones, without finding eigenpairs."""
    longest = max((share.edges(tile).values.max(initial=0) for tile in share.tiles), default=0)
    longest = float(np.max(gather(share.team, np.array([longest], np.float64))))

    @cache
    def components(epsilon: float) -> int:
        return find_components(share, epsilon)[0]

    def too_small(epsilon: float) -> str | None:
        if longest * share.kernel.rate(epsilon) <= LARGEST_EXPONENT:
            return None
        if components(epsilon) == share.nodes:
            return f"it is too small: every affinity is below {LEAST_AFFINITY:g}, so no situations are linked"
        if components(epsilon) - components(math.inf) >= pairs / 2:
            return (
                f"it is too small: affinities below {LEAST_AFFINITY:g} break the graph into "
                f"{components(epsilon):,} components, from {components(math.inf):,}"
            )
        return None

    def too_large(epsilon: float) -> str | None:
        if longest > 0 and longest * share.kernel.rate(epsilon) < LEAST_AFFINITY:
            return "it is too large: every affinity is 1, whatever the distance"
        return None

    scale = 2 * (1.0 if share.kernel.local else reach or longest ** (1 / share.kernel.power)) or 1.0
    asked = {epsilon: too_small(epsilon) or too_large(epsilon) for epsilon in sorted(set(epsilons or ()))}
    # The grid costs passes over the graph, and is only wanted when no ε that was asked for will do.
    while all(asked.values()) and too_small(_rounded(scale)):
        scale *= 2
    grid = tuple(_rounded(scale * ratio) for ratio in RATIOS)
    all_votes = asked or {epsilon: too_small(epsilon) for epsilon in grid}
    sound = sorted((float(epsilon) for epsilon, flaw in all_votes.items() if not flaw), reverse=True)
    return Survey(tuple(sound), {float(epsilon): flaw for epsilon, flaw in all_votes.items() if flaw}, grid)


def extended_levels(eigenvalues: Sequence[float]) -> tuple[int, ...]:
    """Return the paper's levels, and keep doubling the last if the walk is too slow for them to differ."""
    levels = list(LEVELS)
    first = eigenvalues[0]
    last = eigenvalues[-1]
    if last > 0 and first - last > EQUAL:
        while levels[-1] < HIGHEST_LEVEL and (last / first) ** levels[-1] > FADED:
            levels.append(2 * levels[-1])
    return tuple(levels)


def _rounded(epsilon: float) -> float:
    return float(f"{epsilon:.3g}")

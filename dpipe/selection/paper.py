"""The paper's offline selection. A map's scores are row × k × λ, over the first so many held-out rows."""

from collections.abc import Mapping, Sequence

import numpy as np

from dpipe.rounds.kinds import VOTE_SIZES
from dpipe.rounds.round import BINDER_COUNTS, MAJORITY, Round
from dpipe.selection.choose import SAME_SCORE, mean_of
from dpipe.selection.intervals import Gain
from dpipe.space.points import Floats, Ints

MapKey = tuple[float, int]  # ε and level
Raced = Mapping[MapKey, Floats]


def best_maps(maps: Raced) -> list[MapKey]:
    """The maps that were scored on the most rows, highest peak first. Ties keep their order."""
    rows = max(len(row_scores) for row_scores in maps.values())
    finalists = [key for key, row_scores in maps.items() if len(row_scores) == rows]
    return sorted(finalists, key=lambda key: -mean_of(_at_best(maps[key])))


def is_hopeless(row_scores: Floats, baseline: Floats, units: Ints) -> bool:
    """Whether even a map's luckiest k and λ are clearly behind, so that more rows would be wasted on it."""
    rows = len(row_scores)
    return Gain.of(baseline[:rows] - _at_best(row_scores), units[:rows]).is_clear


def best_of(rounds: Sequence[Round], row_scores: Mapping[Round, Floats]) -> Round:
    return max(rounds, key=lambda round: mean_of(row_scores[round]))


def first_round(level_o: Round, row_scores: Mapping[Round, Floats]) -> Round:
    """Level O, unless the most common action beats it."""
    return best_of([level_o, MAJORITY], row_scores)


def find_peak(maps: Raced, level_o: Floats) -> tuple[Round, tuple[int, ...]]:
    """The highest peak, and tau: the levels that beat level O at its ε and k."""
    epsilon, level = best_maps(maps)[0]
    k, binders = _first_best(maps[epsilon, level])
    tau = tuple(
        t
        for (e, t), row_scores in maps.items()
        if e == epsilon and mean_of(_at_best(row_scores[:, k])) > mean_of(level_o[: len(row_scores)])
    )
    return Round(
        kind="diffusion", epsilon=epsilon, level=level, k=VOTE_SIZES[k], binders=BINDER_COUNTS[binders]
    ), tau


def refinements(maps: Raced, peak: Round, tau: Sequence[int], baseline: Floats) -> list[Round]:
    """Another level of tau with one binder, then the peak's with more and more. Each beats the one before."""
    others = [t for e, t in best_maps(maps)[1:] if e == peak.epsilon and t in tau][:1]
    widths = range(BINDER_COUNTS.index(peak.binders) + 1)
    rounds = []
    best = mean_of(baseline[: len(maps[peak.epsilon, peak.level])])
    for level, width in [*((t, 0) for t in others), *((peak.level, width) for width in widths)]:
        if (score := mean_of(maps[peak.epsilon, level][:, VOTE_SIZES.index(peak.k), width])) > best:
            rounds.append(
                Round(
                    kind="diffusion",
                    epsilon=peak.epsilon,
                    level=level,
                    k=peak.k,
                    binders=BINDER_COUNTS[width],
                )
            )
            best = score
    return rounds


def _at_best(row_scores: Floats) -> Floats:
    best: Floats = row_scores.reshape(len(row_scores), -1)[
        :, np.ravel_multi_index(_first_best(row_scores), row_scores.shape[1:])
    ]
    return best


def _first_best(row_scores: Floats) -> tuple[int, ...]:
    """Among equal means the first, which is the cheapest."""
    means = row_scores.mean(axis=0, dtype=np.float64)
    return tuple(np.argwhere(means >= means.max() - SAME_SCORE)[0].tolist())

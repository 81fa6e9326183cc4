"""The paper's offline selection, from each candidate's score on each held-out row."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from dpipe.rounds.round import BINDER_COUNTS, VOTE_SIZES, Round
from dpipe.selection.scores import Gain
from dpipe.space.points import Floats, Ints

MapKey = tuple[float, int]  # ε and level
# Rounding aside, two means that differ by less are the same.
SAME_SCORE = 1e-7


@dataclass(frozen=True)
class Choice:
    # What `decide` runs, in order. Each scored above the one before it.
    rounds: tuple[Round, ...]
    euclidean: Round
    # The highest peak, whether or not it is served, and the levels that beat level O at its ε and k.
    peak: Round | None
    tau: tuple[int, ...]
    rows: int


def best_maps(scores: Mapping[MapKey, Floats], count: int) -> list[MapKey]:
    """Of the maps that were scored on the most rows, those with the highest peaks. Ties keep their order."""
    rows = max(len(values) for values in scores.values())
    finalists = [key for key, values in scores.items() if len(values) == rows]
    return sorted(finalists, key=lambda key: -round(_means(scores[key]).max() / SAME_SCORE))[:count]


def first_round(euclidean: Floats, majority: Floats) -> Round:
    """Level O at its own best k, unless the most common action beats it."""
    if not len(majority):
        return Round("euclidean", VOTE_SIZES[0])
    (column,) = _first_best(euclidean)
    return Round("majority" if _beats(majority, euclidean[:, column]) else "euclidean", VOTE_SIZES[column])


def scores_of(first: Round, euclidean: Floats, majority: Floats) -> Floats:
    return majority if first.kind == "majority" else euclidean[:, VOTE_SIZES.index(first.k)]


def is_hopeless(scores: Floats, baseline: Floats, units: Ints) -> bool:
    """Whether even a map's luckiest k and λ are clearly behind, so that more rows would be wasted on it."""
    rows, (k, binders) = len(scores), _first_best(scores)
    return Gain.of(baseline[:rows] - scores[:, k, binders], units[:rows]).is_clear


def choose(
    euclidean: Floats, majority: Floats, maps: Mapping[MapKey, Floats], units: Ints, *, cautious: bool
) -> Choice:
    """`euclidean` is row × k, and each map is row × k × λ over the first so many rows.

    The paper takes any gain over level O. With `cautious`, a gain must be more than the noise in the best
    of so many maps, which is often ahead by luck.
    """
    first = first_round(euclidean, majority)
    level_o, column = Round("euclidean", first.k), VOTE_SIZES.index(first.k)
    if not maps:
        return Choice((first,), level_o, None, (), 0)
    rows = max(len(values) for values in maps.values())
    baseline, units = scores_of(first, euclidean, majority)[:rows], units[:rows]

    finalists = best_maps(maps, len(maps))
    epsilon, level = finalists[0]
    k, binders = _first_best(maps[epsilon, level])
    peak = Round("diffusion", VOTE_SIZES[k], epsilon, level, BINDER_COUNTS[binders])
    tau = tuple(
        t
        for (e, t), values in maps.items()
        if e == epsilon
        and _beats(values[:, k, _first_best(values[:, k])[0]], euclidean[: len(values), column])
    )

    rounds = [first]
    lead = Gain.of(maps[epsilon, level][:, k, binders] - baseline, units)
    if not cautious or lead.is_clear_among(len(maps)):
        others = [t for e, t in finalists[1:] if e == epsilon and t in tau][:1]
        for t, b in [*((t, 0) for t in others), *((level, b) for b in range(binders + 1))]:
            if _beats(scores := maps[epsilon, t][:, k, b], baseline):
                rounds.append(Round("diffusion", peak.k, epsilon, t, BINDER_COUNTS[b]))
                baseline = scores
    return Choice(tuple(rounds), level_o, peak, tau, len(majority))


def _means(scores: Floats) -> Floats:
    return np.asarray(scores.mean(axis=0, dtype=np.float64))


def _beats(challenger: Floats, holder: Floats) -> bool:
    return bool(_means(challenger) > _means(holder) + SAME_SCORE)


def _first_best(scores: Floats) -> tuple[int, ...]:
    """Among equal means the first, which is the cheapest."""
    means = _means(scores)
    return tuple(np.argwhere(means >= means.max() - SAME_SCORE)[0].tolist())

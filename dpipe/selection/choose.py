"""Choosing among rounds by their scores on the same rows: good defaults, and evidence to overturn them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import TypeVar

import numpy as np

from dpipe.rounds.round import MAJORITY, Round
from dpipe.selection.intervals import NORMAL_95, Gain
from dpipe.space.points import Floats, Ints

Candidate = TypeVar("Candidate")

# Rounding aside, two means that differ by less are the same.
SAME_SCORE = 1e-7
# At most this often does luck alone overturn a default.
LUCK = 0.25
# With fewer rows, an equal mean, or equal scores on every row, says too little to give up a default.
ROWS_FOR_A_TIE = 500
ROWS_FOR_A_MATCH = 50


@dataclass(frozen=True)
class Choice:
    # What `decide` may run, the best last.
    rounds: tuple[Round, ...]
    # What decides where a map or a field has nothing to say.
    fallback: Round
    # The best round with each further ingredient (majority, euclidean, weighted, guided, diffusion); served.
    steps: dict[str, Round]
    candidates: int
    # The best map's round, whether or not it is served, and the levels that beat level O at its ε and k.
    peak: Round | None
    tau: tuple[int, ...]
    rows: int

    @property
    def served_steps(self) -> dict[str, Round]:
        """Without a diffusion that was not published."""
        return {
            name: round for name, round in self.steps.items() if not round.diffuses or round in self.rounds
        }


@dataclass(frozen=True)
class Family:
    """Rounds of one kind. The first is the default, and `tried` were searched to find them."""

    rounds: Sequence[Round]
    tried: int = 0

    @property
    def size(self) -> int:
        return max(self.tried, len(self.rounds))


def champion(
    default: Candidate, among: Mapping[Candidate, int], row_scores: Mapping[Candidate, Floats], units: Ints
) -> Candidate:
    """The challenger whose gain over the default has the highest lower bound, if that is above 0.

    The bound is lower for a challenger that is the best `among` more candidates.
    """
    best = default
    bound = SAME_SCORE
    for challenger, count in among.items():
        gain = Gain.of(row_scores[challenger] - row_scores[default], units)
        if gain.margin is not None:
            least = gain.mean - NormalDist().inv_cdf(1 - LUCK / count) * gain.margin / NORMAL_95
            if least > bound:
                best = challenger
                bound = least + SAME_SCORE
    return best


def champion_of(
    candidates: Sequence[Candidate], row_scores: Mapping[Candidate, Floats], units: Ints
) -> Candidate:
    """The first is the default."""
    return champion(candidates[0], dict.fromkeys(candidates[1:], len(candidates)), row_scores, units)


def mean_of(row_scores: Floats) -> float:
    return round(float(row_scores.mean(dtype=np.float64)) / SAME_SCORE) * SAME_SCORE


def choose(
    direct: Mapping[str, Family],
    diffusing: Sequence[Family],
    row_scores: Mapping[Round, Floats],
    units: Ints,
    *,
    scarce: bool,
    plain_allowed: bool = True,
) -> tuple[tuple[Round, ...], dict[str, Round]]:
    """The rounds and the steps. `direct` is simplest first, and `diffusing` has its default first.

    The richest direct family holds the title, or where actions are `scarce` the diffusing one. Without
    `plain_allowed`, the plain vote is only a yardstick.
    """
    steps = {"majority": MAJORITY} | {
        name: champion_of(family.rounds, row_scores, units) for name, family in direct.items()
    }
    # The plain vote is the yardstick, so it gets its very best setting.
    steps["euclidean"] = max(direct["euclidean"].rounds, key=lambda round: mean_of(row_scores[round]))
    allowed = {name: round for name, round in steps.items() if plain_allowed or name != "euclidean"}
    simple = list(allowed.values())
    sizes = {round: direct[name].size if name in direct else 1 for name, round in allowed.items()}
    spreading = {champion_of(family.rounds, row_scores, units): family.size for family in diffusing}
    if spreading:
        steps["diffusion"] = champion(next(iter(spreading)), _others(spreading), row_scores, units)
    holder = steps["diffusion"] if scarce and spreading else simple[-1]
    winner = champion(holder, _others(sizes | spreading), row_scores, units)
    # A richer round must win beyond luck, but a simpler one need only tie.
    simpler = simple[: simple.index(winner)] if winner in simple else simple
    if len(units) >= ROWS_FOR_A_TIE:
        winner = max([*simpler, winner], key=lambda round: mean_of(row_scores[round]))
    elif len(units) >= ROWS_FOR_A_MATCH:
        winner = next(
            (round for round in simpler if np.array_equal(row_scores[round], row_scores[winner])), winner
        )
    if winner.diffuses:
        steps["diffusion"] = winner
    return _ladder(allowed, winner, row_scores), steps | {"served": winner}


def _others(sizes: Mapping[Round, int]) -> dict[Round, int]:
    return {round: max(size, len(sizes)) for round, size in sizes.items()}


def _ladder(
    steps: Mapping[str, Round], winner: Round, row_scores: Mapping[Round, Floats]
) -> tuple[Round, ...]:
    """One plain search first, then whatever scored between it and the winner."""
    if winner.kind in ("majority", "euclidean", "weighted") and not winner.trust:
        return (winner,)
    searches = [steps[name] for name in ("weighted", "euclidean") if name in steps]
    first = max(searches, key=lambda round: mean_of(row_scores[round]))
    scores = {
        round: mean_of(row_scores[round])
        for round in (first, steps.get("guided", first), winner.untrusting, winner)
    }
    return (
        first,
        *sorted((r for r in scores if scores[first] < scores[r] < scores[winner]), key=scores.__getitem__),
        winner,
    )

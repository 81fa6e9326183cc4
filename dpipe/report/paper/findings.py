"""Which of the paper's findings hold on a base, by paired differences on the rows that scored every map."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from dpipe.report.estimates import FEWEST_UNITS, Asked
from dpipe.report.maps.mixing import ALIKE, EQUAL_EIGENVALUES, SLOW_MIXING, Mixing
from dpipe.report.wording import signed
from dpipe.rounds.kinds import VOTE_SIZES
from dpipe.rounds.round import BINDER_COUNTS
from dpipe.selection.evidence import GridScores
from dpipe.selection.intervals import Gain
from dpipe.space.points import Floats

Status = Literal["holds", "does not hold", "cannot be told here"]
Ruling = tuple[Status, str]
HOLDS: Status = "holds"
FAILS: Status = "does not hold"
UNTOLD: Status = "cannot be told here"

# A difference that is surely below this counts as none.
NEGLIGIBLE = 0.01
RESAMPLES = 1000


@dataclass(frozen=True)
class Finding:
    claim: str
    status: Status
    evidence: str


@dataclass(frozen=True)
class Experiment:
    grid_scores: GridScores
    is_plain: bool  # whether the maps were built in the Euclidean distance
    mixing: Mixing  # of the widest ε

    @cached_property
    def asked(self) -> Asked:
        return Asked(self.grid_scores.units, self.grid_scores.row_weights)

    @cached_property
    def level_o(self) -> Floats:
        """The vote in the maps' own distance, so that they get no credit for learned weights."""
        if not self.is_plain:
            return self.grid_scores.level_o
        return _at_best(np.column_stack([self.grid_scores.euclidean, self.grid_scores.level_o]))

    @property
    def rival(self) -> str:
        return "the plain vote" if self.is_plain else "the weighted vote"


def judge(experiment: Experiment | None, lacking: str = "") -> list[Finding]:
    """Without an experiment, every finding gives what is `lacking` as its evidence."""
    if experiment is not None and experiment.asked.unit_count < FEWEST_UNITS:
        experiment = None
        lacking = f"It takes {FEWEST_UNITS} independent rows, groups or stretches of time."
    return [
        Finding(claim, *((UNTOLD, lacking) if experiment is None else rule(experiment)))
        for claim, rule in CLAIMS.items()
    ]


def is_positive(gain: Gain) -> Status:
    if gain.is_clear:
        return HOLDS
    return FAILS if gain.is_below(NEGLIGIBLE) else UNTOLD


def _all_of(statuses: Sequence[Status]) -> Status:
    return FAILS if FAILS in statuses else UNTOLD if UNTOLD in statuses else HOLDS


def _at_best(row_scores: Floats) -> Floats:
    """Each row's score under the candidate that is best on these very rows, and so is flattered."""
    row_scores = row_scores.reshape(len(row_scores), -1)
    return np.asarray(row_scores[:, row_scores.sum(axis=0, dtype=np.float64).argmax()])


def _best_beats(asked: Asked, row_scores: Floats, rival: Floats) -> Ruling:
    """It holds if it does without flattery, and fails if it does even with."""
    fair, flattered = (asked.gain(best - rival) for best in (asked.picked(row_scores), _at_best(row_scores)))
    status = HOLDS if fair.is_clear else FAILS if is_positive(flattered) == FAILS else UNTOLD
    return status, f"{signed(flattered)} points ({signed(fair)} if picked on other rows)"


def _beats_level_o(experiment: Experiment, row_scores: Floats) -> Ruling:
    status, gain = _best_beats(experiment.asked, row_scores, experiment.level_o)
    return status, f"Against {experiment.rival}, the best map scores {gain}."


def _falls_with_k(experiment: Experiment) -> Ruling:
    by_k = experiment.grid_scores.stored.mean(axis=(1, 2))
    gain = experiment.asked.gain(by_k[:, 0] - by_k[:, -1])
    return is_positive(gain), (
        f"Over all maps, {VOTE_SIZES[0]} voters score {signed(gain)} points against {VOTE_SIZES[-1]}."
    )


def _peaks_in_the_middle(experiment: Experiment) -> Ruling:
    asked = experiment.asked
    row_scores = experiment.grid_scores.stored
    levels = experiment.grid_scores.levels
    if len(levels) < 3:
        return UNTOLD, "It takes three levels."
    first, last = (
        _best_beats(asked, row_scores[:, :, 1:-1], _at_best(row_scores[:, :, end])) for end in (0, -1)
    )
    return _minding_slow_mixing(
        experiment,
        _all_of([first[0], last[0]]),
        f"The best middle level scores {first[1]} against level {levels[0]:,}, and {last[1]} against level "
        f"{levels[-1]:,}.",
    )


def _peak_moves_up(experiment: Experiment) -> Ruling:
    grid_scores = experiment.grid_scores
    asked = experiment.asked
    if len(grid_scores.epsilons) < 2 or len(grid_scores.levels) < 2:
        return UNTOLD, "It takes two ε and two levels."
    by_unit = np.zeros((asked.unit_count, 2, len(grid_scores.levels)))
    np.add.at(by_unit, asked.owners, grid_scores.stored[:, [0, -1]].mean(axis=3))
    chances = np.full(asked.unit_count, 1 / asked.unit_count)
    copies = np.random.default_rng(0).multinomial(asked.unit_count, chances, RESAMPLES)
    wide, narrow = _peaks(np.tensordot(copies, by_unit, 1)).T
    rises = float((narrow > wide).mean())
    peaks = grid_scores.levels[_peaks(by_unit.sum(axis=0)).astype(int)]
    return _minding_slow_mixing(
        experiment,
        HOLDS if rises >= 0.975 else FAILS if rises <= 0.025 else UNTOLD,
        f"Over all k, the peak is at level {peaks[0]:,} for ε = {grid_scores.epsilons[0]:g}, and at "
        f"{peaks[1]:,} for ε = {grid_scores.epsilons[-1]:g}. It rises in {rises:.0%} of resamples.",
    )


def _peaks(scores: Floats) -> Floats:
    """The place of the best level, on the last axis; of several, their mean."""
    best = np.isclose(scores, scores.max(axis=-1, keepdims=True), 1e-7)
    return np.asarray(best @ np.arange(scores.shape[-1]) / best.sum(axis=-1))


def _minding_slow_mixing(experiment: Experiment, status: Status, evidence: str) -> Ruling:
    levels = experiment.grid_scores.levels
    if status == HOLDS:
        return status, evidence
    if experiment.mixing.is_even:
        return UNTOLD, EQUAL_EIGENVALUES
    alike = levels[experiment.mixing.fading ** (levels - levels[0]) > ALIKE]
    if len(alike) == len(levels):
        return UNTOLD, f"{evidence} These levels give nearly the same map: try higher --levels. {SLOW_MIXING}"
    if len(alike) > 2:
        evidence += f" Levels {alike[0]:,} to {alike[-1]:,} give nearly the same map: the graph mixes slowly."
    return status, evidence


def _poor_epsilon_loses(experiment: Experiment) -> Ruling:
    asked = experiment.asked
    row_scores = experiment.grid_scores.stored
    if len(experiment.grid_scores.epsilons) < 2:
        return UNTOLD, "It takes two ε."
    at_best = np.column_stack([_at_best(row_scores[:, index]) for index in range(row_scores.shape[1])])
    loss = asked.gain(experiment.level_o - at_best[:, at_best.sum(axis=0).argmin()])
    return is_positive(loss), (
        f"At its best level, the poorest ε scores {signed(Gain(-loss.mean, loss.margin))} points against "
        f"{experiment.rival}."
    )


def _few_binders_do(experiment: Experiment) -> Ruling:
    binders = np.array(BINDER_COUNTS)
    row_scores = experiment.grid_scores.new
    few = row_scores[..., (binders >= 3) & (binders <= 7)]
    many = row_scores[..., binders > 7]
    gain = experiment.asked.gain(
        experiment.asked.picked(row_scores.mean(axis=4), many.mean(axis=4) - few.mean(axis=4))
    )
    opposite = {HOLDS: FAILS, FAILS: HOLDS, UNTOLD: UNTOLD}
    return opposite[is_positive(gain)], (
        f"In the best map, more binders score {signed(gain)} points against 3 to 7."
    )


def _new_follow_stored(experiment: Experiment) -> Ruling:
    asked = experiment.asked
    stored = experiment.grid_scores.stored.mean(axis=3)
    new = experiment.grid_scores.new.mean(axis=(3, 4))
    gaps = [
        asked.gain(asked.picked(stored, row_scores) - asked.picked(-stored, row_scores))
        for row_scores in (stored, new)
    ]
    if not gaps[0].is_clear:
        return UNTOLD, "On stored rows the maps do not differ beyond noise, so there is no pattern to follow."
    return is_positive(gaps[1]), (
        f"Over all k, the best map for stored rows scores {signed(gaps[0])} points against the worst. For "
        f"new situations the same two differ by {signed(gaps[1])}."
    )


CLAIMS: dict[str, Callable[[Experiment], Ruling]] = {
    "A map improves the vote for stored rows": lambda experiment: _beats_level_o(
        experiment, experiment.grid_scores.stored
    ),
    "A map improves the vote for new situations": lambda experiment: _beats_level_o(
        experiment, experiment.grid_scores.new
    ),
    "The score falls as more rows vote (k)": _falls_with_k,
    "The score peaks at a middle level": _peaks_in_the_middle,
    "The peak moves to higher levels as ε shrinks": _peak_moves_up,
    "A poor ε is worse than no diffusion": _poor_epsilon_loses,
    "Three to seven binders (λ) are enough": _few_binders_do,
    "New situations show the same pattern as stored ones": _new_follow_stored,
}

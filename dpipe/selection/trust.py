"""How much say the guide gets in a round: the blend with its vote that errs least on held-out rows."""

import numpy as np

from dpipe.rounds.votes import Votes
from dpipe.space.points import Floats, Ints

# An even blend is presumed, with the weight of so many rows on which the vote and the guide differ widely.
PRESUMED = 0.5
PRESUMED_ROWS = 3.0
# The precedents always keep a say.
MOST_TRUST = 0.9
SMALL_ERROR = 0.02


def trust_sums(votes: Votes, guided: Votes, truth: Ints, row_weights: Floats) -> Floats:
    """The two sums that regress the vote's errors on the guide's corrections. They add up over rows."""
    values = votes.values
    is_true = (values.of_actions(truth) + values.offsets)[:, values.parts] == np.arange(values.count)
    corrections = guided.totals - votes.totals
    staked = (row_weights * (truth >= 0))[:, values.parts] * corrections
    return np.array([(staked * (is_true - votes.totals)).sum(), (staked * corrections).sum()])


def amount_trust_sums(medians: Floats, guessed: Floats, truth: Floats, row_weights: Floats) -> Floats:
    """The same for an amount's positions, weighted so as to fit absolute and not squared errors."""
    errors = np.abs(truth - medians) + np.abs(truth - guessed)
    staked = row_weights * (guessed - medians) / (errors + SMALL_ERROR)
    return np.array([staked @ (truth - medians), staked @ (guessed - medians)])


def chosen_trust(fitted: float) -> float:
    """Halfway to full trust.

    Chosen rows have no stand-ins. A held-out one's guide lacks four folds of them, and its vote only two.
    """
    return round(min((1 + fitted) / 2, MOST_TRUST), 2)


def fitted_trust(sums: Floats) -> float:
    slope = (sums[0] + PRESUMED_ROWS * PRESUMED) / (sums[1] + PRESUMED_ROWS)
    return round(float(np.clip(slope, 0, MOST_TRUST)), 2)

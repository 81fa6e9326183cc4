"""The reduction of a vote to an amount: the weighted median of the voters' amounts, and their spread.

All of it is in positions on the amount's scale.
"""

from dataclasses import dataclass

import numpy as np

from dpipe.rounds.poll import Poll
from dpipe.rounds.votes import TINY, Ballots, seats
from dpipe.space.parts.scale import positions_of
from dpipe.space.points import Floats, Ints, Mask
from dpipe_storage.mapped import spans

# The median is the mean of this middle share of the votes, so that it moves smoothly with their weights.
MIDDLE = 0.2


@dataclass(frozen=True)
class Medians:
    """For each situation. Where nobody voted, `has_voters` is false and the rest is 0."""

    centres: Floats
    deviations: Floats  # the voters' mean distance from the centre
    has_voters: Mask

    def blended(self, share: Floats | Mask, other: "Medians") -> "Medians":
        """With `other` for this share of each vote, and for all of it where these have no voters."""
        share = np.where(self.has_voters, share * other.has_voters, 1.0)
        centres = (1 - share) * self.centres + share * other.centres
        deviations = (1 - share) * self.deviations + share * other.deviations
        return Medians(centres, deviations, self.has_voters | other.has_voters)


def medians_of(ballots: Ballots, portions: Floats, part: int) -> Medians:
    """For each list of the ballots. `part` is the amount's place among their parts."""
    count = len(ballots.known)
    weights = portions.ravel()[ballots.slots] * ballots.weights
    cast = np.flatnonzero(weights)
    lists = ballots.slots[cast] // ballots.known.shape[1]
    codes = ballots.actions[cast, part]
    order = (lists.astype(np.int64) << 31 | codes).argsort(kind="stable")
    positions = positions_of(codes[order])
    totals = np.bincount(lists, weights[cast], count)
    shares = weights[cast][order] / totals[lists]
    # Each earlier list that has voters has added 1.
    above = shares.cumsum() - (np.cumsum(totals > 0) - 1)[lists]
    low = (1 - MIDDLE) / 2
    high = (1 + MIDDLE) / 2
    inside = above.clip(low, high) - (above - shares).clip(low, high)
    centres = np.bincount(lists, inside * positions, count) / np.maximum(
        np.bincount(lists, inside, count), TINY
    )
    deviations = np.bincount(lists, shares * np.abs(positions - centres[lists]), count)
    return Medians(centres, deviations.astype(np.float64), totals > 0)


def pooled(poll: Poll, of_lists: Medians, binders: int) -> Medians:
    """The mean over each situation's binders. In a direct vote, its one binder is the situation itself."""
    lists = poll.binders[:, :binders]
    weights = seats(poll.known[:, :binders], binders) * poll.mapped[:, None] * of_lists.has_voters[lists]
    shares = weights / np.maximum(weights.sum(axis=1, keepdims=True), 1)
    centres = (shares * of_lists.centres[lists]).sum(axis=1)
    gaps = of_lists.deviations[lists] + np.abs(of_lists.centres[lists] - centres[:, None])
    return Medians(centres, (shares * gaps).sum(axis=1), np.asarray(weights.any(axis=1)))


def agreeing_range(
    poll: Poll, k: int, binders: int, part: int, decided: Ints, is_category: Mask
) -> tuple[Floats, Floats]:
    """The least and greatest amount of the voters that share most of each situation's decided categories.

    `part` is the amount's place in the whole action. With no voter, the least is above the greatest.
    """
    ballots = poll.ballots
    assert ballots.whole_actions is not None
    cast = np.flatnonzero(seats(ballots.known, k).ravel()[ballots.slots])
    bounds = ballots.slots[cast].searchsorted(np.arange(len(ballots.known) + 1) * ballots.known.shape[1])
    situations, ranks = np.nonzero(seats(poll.known[:, :binders], binders))
    lists = poll.binders[situations, ranks]
    lengths = np.diff(bounds)[lists]
    rows = situations.repeat(lengths)
    actions = ballots.whole_actions[cast[spans(bounds[lists], lengths)]]
    shared = (actions == decided[rows])[:, is_category].sum(axis=1)
    most = np.zeros(len(decided), shared.dtype)
    np.maximum.at(most, rows, shared)
    agrees = shared == most[rows]
    positions = positions_of(actions[agrees, part])
    least = np.full(len(decided), np.inf)
    greatest = np.full(len(decided), -np.inf)
    np.minimum.at(least, rows[agrees], positions)
    np.maximum.at(greatest, rows[agrees], positions)
    return least, greatest

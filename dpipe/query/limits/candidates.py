"""The actions that could be decided, best first, and the first of them that a caller accepts."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import count

import numpy as np

from dpipe.query.amounts import ranges_of, with_amounts
from dpipe.query.decider import Decider
from dpipe.query.limits.accepting import Accept
from dpipe.query.outcome import Outcome
from dpipe.rounds.confidence import PRIOR_VOTE
from dpipe.space.points import Ints

NONE_ACCEPTED = -1


def ranked(decider: Decider, outcome: Outcome, row: int) -> Ints:
    """One situation's candidates, from the decided action on."""
    values = decider.node_index.values
    totals = outcome.round_votes.votes.totals[row]
    # With the prior's say in the confidence, so that both put the other values in the same order.
    actions = decider.rule.ranked(
        totals + PRIOR_VOTE * decider.node_index.prior.totals[0], outcome.codes[row]
    )
    is_kept = (actions == outcome.codes[row])[:, decider.unknown_parts].all(axis=1)
    if values.amounts:
        # Only precedents can say which amount goes with a category.
        is_kept[1:] &= (totals[actions[1:] + values.offsets][:, values.is_category] > 0).all(axis=1)
    return np.asarray(actions[is_kept])


def with_codes(decider: Decider, outcome: Outcome, codes: Ints) -> Outcome:
    """The outcome with other values, and with the amounts that go with those."""
    estimates = with_amounts(outcome.query, outcome.round, outcome.round_votes, codes)
    ranges = ranges_of(outcome.query, estimates, decider.calibration(outcome.round), outcome.unfamiliar)
    return replace(outcome, codes=codes, actions=estimates.actions, ranges=ranges)


def first_accepted(decider: Decider, outcome: Outcome, accepts: Sequence[Accept]) -> tuple[Outcome, Ints]:
    """Return the outcome with the accepted actions, and their ranks. If none is, the best stays."""
    ranks = np.zeros(len(accepts), np.int64)
    refused = [row for row, accept in enumerate(accepts) if not accept(decider.action(outcome.actions[row]))]
    waiting = {row: ranked(decider, outcome, row) for row in refused}
    codes = outcome.codes.copy()
    final = outcome
    for rank in count(1):
        if not waiting:
            break
        for row, candidates in waiting.items():
            ranks[row] = rank if rank < len(candidates) else NONE_ACCEPTED
            codes[row] = candidates[max(ranks[row], 0)]
        final = with_codes(decider, outcome, codes)
        waiting = {
            row: candidates
            for row, candidates in waiting.items()
            if ranks[row] != NONE_ACCEPTED and not accepts[row](decider.action(final.actions[row]))
        }
    return final, ranks

"""The precedents of an action that lost the vote: the nearest experiences that took it."""

import numpy as np

from dpipe.query.decider import Decider
from dpipe.query.voting import Query
from dpipe.rounds.poll import LEADING_VOTERS, Poll
from dpipe.rounds.round import NEAREST
from dpipe.space.points import Ints
from dpipe.version.part_group import PartGroup


def poll_supporters(decider: Decider, query: Query, chosen: Ints, best: Ints) -> tuple[PartGroup, Poll]:
    """If none took the whole chosen action, they need agree with it only where it differs from the best."""
    decided = _voted_parts(decider)
    for parts in (decided, decided[chosen[decided] != best[decided]]):
        taking = tuple(zip(parts.tolist(), chosen[parts].tolist(), strict=True))
        takers, nodes, squared = query.node_index.nearest_taking(taking, query.placed("weighted"), NEAREST.k)
        poll = Poll.direct(takers.ballots(nodes), squared)
        if poll.ballots.known.any():
            break
    return takers, poll


def leading_supporters(decider: Decider, query: Query, chosen: Ints, best: Ints) -> Ints:
    """Return each situation's leading supporters. Those with the same actions share one search."""
    decided = _voted_parts(decider)
    leading = np.empty((len(query), LEADING_VOTERS), np.int64)
    kinds = np.unique(np.hstack([chosen[:, decided], best[:, decided]]), axis=0, return_inverse=True)[
        1
    ].ravel()
    for kind in range(kinds.max() + 1):
        rows = np.flatnonzero(kinds == kind)
        _, poll = poll_supporters(decider, query.of_rows(rows), chosen[rows[0]], best[rows[0]])
        leading[rows] = poll.leading_voters(NEAREST.k, LEADING_VOTERS)
    return leading


def _voted_parts(decider: Decider) -> Ints:
    return np.setdiff1d(np.flatnonzero(decider.node_index.values.is_category), decider.unknown_parts)

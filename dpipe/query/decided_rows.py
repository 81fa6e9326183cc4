"""Many situations' decisions, as arrays."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from dpipe.query.decider import Decider
from dpipe.query.limits.accepting import Accept
from dpipe.query.limits.candidates import NONE_ACCEPTED, first_accepted
from dpipe.query.limits.supporters import leading_supporters
from dpipe.query.outcome import Outcome
from dpipe.query.voting import Query, depth
from dpipe.rounds.poll import LEADING_VOTERS
from dpipe.rounds.round import MATCH
from dpipe.rounds.votes import UNDECIDED
from dpipe.space.points import Floats, Ints, Mask


@dataclass(frozen=True)
class DecidedRows:
    """A row for each situation. The first three have a column for each part."""

    codes: Ints
    seconds: Ints
    confidence: Floats
    unfamiliar: Mask
    rounds: NDArray[np.object_]
    precedents: Ints
    values: tuple[tuple[str, Floats], ...] = ()  # a named column for each action of a policy
    ranges: Ints | None = None  # situation × amount × (low, high)
    novelty: Floats | None = None


def decide_by_vote(decider: Decider, query: Query, accepts: Sequence[Accept] | None = None) -> DecidedRows:
    """`accepts` has a function for each situation."""
    shape = (len(query), len(decider.encoder.schema.parts))
    last = decider.rounds[-1]
    codes = np.empty(shape, np.int64)
    seconds = np.empty(shape, np.int64)
    confidence = np.empty(shape)
    unfamiliar = np.empty(len(query), bool)
    novelty = np.empty(len(query))
    deciding = np.empty(len(query), np.int8)
    voters = np.empty((len(query), LEADING_VOTERS), np.int64)
    ranges = np.empty((len(query), len(decider.node_index.values.amounts), 2), np.int32)
    for rows, best in decider.run_in_batches(last, query):
        outcome = best
        voters[rows] = _leading_voters(best)
        ranks: Ints = np.zeros(len(rows), np.int64)
        if accepts:
            outcome, ranks = first_accepted(decider, best, [accepts[row] for row in rows.tolist()])
        if len(moved := np.flatnonzero(ranks > 0)):
            actions = (outcome.codes[moved], best.codes[moved])
            voters[rows[moved]] = leading_supporters(decider, best.query.of_rows(moved), *actions)
        codes[rows] = np.where(ranks[:, None] == NONE_ACCEPTED, UNDECIDED, outcome.actions)
        ranges[rows] = outcome.ranges
        seconds[rows] = outcome.runners_up()
        confidence[rows] = outcome.confidence(outcome.codes)
        unfamiliar[rows] = outcome.unfamiliar
        novelty[rows] = outcome.novelty
        deciding[rows] = _deciding(outcome)
    codes[:, decider.unknown_parts] = UNDECIDED
    seconds[:, decider.unknown_parts] = UNDECIDED
    ranges[:, np.isin(decider.node_index.values.amounts, decider.unknown_parts)] = UNDECIDED
    rounds = np.array([str(last), str(query.fallback), str(MATCH)], object)[deciding]
    return DecidedRows(codes, seconds, confidence, unfamiliar, rounds, voters, ranges=ranges, novelty=novelty)


def _deciding(outcome: Outcome) -> Ints:
    """What decided each first part: 0 for the round, 1 for its fallback, and 2 for a match."""
    round_votes = outcome.round_votes
    deciding = round_votes.fell_back[:, 0].astype(np.int8)
    if round_votes.matches is not None:
        deciding[round_votes.matches[:, 0] > 0] = 2
    return deciding


def _leading_voters(outcome: Outcome) -> Ints:
    if outcome.leading_voters is not None:
        return outcome.leading_voters
    query = outcome.query
    deciding = _deciding(outcome)
    voters = np.empty((len(query), LEADING_VOTERS), np.int64)
    for index, round in enumerate([outcome.round, query.fallback, MATCH]):
        if (rows := deciding == index).any():
            poll = query.polls(round)[0]
            voters[rows] = poll.leading_voters(round.k or depth(round), LEADING_VOTERS)[rows]
    return voters

"""Each value's chance of being right, as it is served and as held-out rows score it."""

from dataclasses import replace

import numpy as np

from dpipe.query.voting import Query, RoundVotes
from dpipe.rounds.confidence import CONFIDENCE_DECIMALS, Calibration
from dpipe.rounds.novelty import Novelty
from dpipe.rounds.round import Round
from dpipe.space.points import Floats

# With features left out, a few voters may agree by luck, so the share among this many bounds the confidence.
WIDE_VOTE = 20
# A value that none of them has keeps a chance.
LEAST_BOUND = 0.02


def confidence_of(
    query: Query, round: Round, round_votes: RoundVotes, calibration: Calibration, novelty: Novelty
) -> tuple[Floats, Novelty]:
    """Each value's chance, situation × value, and the novelty that is left where experiences match."""
    probabilities = _probabilities(query, round, round_votes, calibration)
    prior = query.node_index.prior.totals
    part_groups = query.node_index.part_groups["weighted"]
    if round_votes.matches is not None:
        unmatched = round_votes.matches[:, [part_group.parts[0] for part_group in part_groups]] == 0
        novelty = Novelty(novelty.shares * unmatched, novelty.doubt * unmatched)
    # Far-off precedents may agree with each other and still say nothing about this situation.
    for index in np.flatnonzero(novelty.doubt.any(axis=0)):
        rows = np.flatnonzero(novelty.doubt[:, index])[:, None]
        columns = part_groups[index].columns
        own = probabilities[rows, columns]
        doubt = novelty.doubt[rows, index]
        probabilities[rows, columns] = (1 - doubt) * own + doubt * np.minimum(own, prior[0, columns])
    return probabilities.round(CONFIDENCE_DECIMALS), novelty


def _probabilities(query: Query, round: Round, round_votes: RoundVotes, calibration: Calibration) -> Floats:
    votes = round_votes.votes
    prior = query.node_index.prior.totals
    probabilities = calibration.probabilities(votes.values, votes.totals, votes.winners(), prior)
    if query.points.left_out is not None and (is_partial := query.points.left_out.any(axis=1)).any():
        bounds = query.round_votes(widened(round)).votes.totals[is_partial] + LEAST_BOUND
        probabilities[is_partial] = np.minimum(probabilities[is_partial], bounds)
    if round_votes.matches is not None:
        # Held-out rows say nothing of matches, so this is Laplace's rule of succession.
        counts = round_votes.matches[:, votes.values.parts]
        probabilities = np.where(
            counts > 0, ((counts + 1) * votes.totals + prior) / (counts + 2), probabilities
        )
    return probabilities


def widened(round: Round) -> Round:
    if round.diffuses:
        return Round(kind="weighted", k=WIDE_VOTE, graded=True, trust=round.trust)
    return replace(round, k=WIDE_VOTE, graded=True) if 0 < round.k < WIDE_VOTE else round

"""What a round decides for some situations."""

from dataclasses import dataclass

import numpy as np

from dpipe.query.voting import Query, RoundVotes
from dpipe.rounds.round import MATCH, Round
from dpipe.rounds.votes import Votes
from dpipe.space.points import Floats, Ints, Mask


@dataclass(slots=True)
class Outcome:
    """A round's decisions."""

    round: Round
    query: Query
    round_votes: RoundVotes
    codes: Ints  # the decided values. An amount's is only the range that most votes lie in.
    probabilities: Floats  # of every value
    unfamiliar: Mask
    actions: Ints  # the same, with the amounts themselves
    ranges: Ints  # situation × amount × (low, high)
    novelty: Floats  # in the part group where it is highest
    leading_voters: Ints | None = None  # if they are known already

    def confidence(self, codes: Ints) -> Floats:
        columns = codes + self.round_votes.votes.values.offsets
        confidence: Floats = self.probabilities[np.arange(len(self.probabilities))[:, None], columns]
        return confidence

    def runners_up(self) -> Ints:
        """Each part's likeliest value but for the decided one."""
        votes = self.round_votes.votes
        others = self.probabilities.copy()
        np.put_along_axis(others, self.codes + votes.values.offsets, 0, axis=1)
        return Votes(votes.values, others, votes.turns).winners()

    def deciding(self, row: int, part: int) -> Round:
        if self.round_votes.matches is not None and self.round_votes.matches[row, part]:
            return MATCH
        return self.query.fallback if self.round_votes.fell_back[row, part] else self.round

"""The amounts of a decision: the voters' median, moved towards the guide's estimate, with a range."""

from dataclasses import dataclass

import numpy as np

from dpipe.query.voting import Query, RoundVotes
from dpipe.rounds.confidence import Calibration
from dpipe.rounds.medians import Medians, agreeing_range, medians_of, pooled
from dpipe.rounds.round import MAJORITY, MATCH, Round
from dpipe.space.parts.scale import codes_at, positions_of
from dpipe.space.points import Floats, Ints, Mask


@dataclass(frozen=True)
class Estimates:
    """Decided actions, in which each amount has its code; and situation × amount, how unsure each is."""

    actions: Ints
    spreads: Floats


def with_amounts(query: Query, round: Round, round_votes: RoundVotes, decided: Ints) -> Estimates:
    """From the values that were decided. An amount stays among those of voters with the same categories."""
    values = query.node_index.values
    actions = decided.copy() if values.amounts else decided
    spreads = np.empty((len(query), len(values.amounts)))
    for place, part in enumerate(values.amounts):
        medians = voters_medians(query, round, part)
        estimates = medians.centres
        if round.trust and (guessed := guide_estimates(query, part)) is not None:
            trust = query.trust_in(round)[:, values.offsets[part]]
            estimates = (1 - trust) * estimates + trust * guessed
        if round.kind != MAJORITY.kind:
            estimates = _among_voters(query, round, round_votes, part, decided, estimates)
        if round_votes.matches is not None:
            matches = _medians(query, MATCH, part)
            estimates = np.where(matches.has_voters, matches.centres, estimates)
        actions[:, part] = codes_at(estimates)
        spreads[:, place] = medians.deviations + np.abs(estimates - medians.centres)
    return Estimates(actions, spreads)


def ranges_of(query: Query, estimates: Estimates, calibration: Calibration, unfamiliar: Mask) -> Ints:
    """Situation × amount × (low, high), as codes."""
    node_index = query.node_index
    ranges = np.empty((len(query), len(calibration.margins), 2), np.int32)
    for place, (part, margin) in enumerate(zip(node_index.values.amounts, calibration.margins, strict=True)):
        centres = positions_of(estimates.actions[:, part])
        reach = (margin.factor or 0) * (estimates.spreads[:, place] + margin.floor)
        own = codes_at(np.column_stack([centres - reach, centres + reach]))
        # Where held-out rows say nothing, the range also takes in that of most stored amounts.
        scale = node_index.schema.parts[part].amount_scale
        low, high = scale.codes(scale.usual)
        wide = np.column_stack([own[:, 0].clip(max=low), own[:, 1].clip(min=high)])
        ranges[:, place] = np.where((unfamiliar | (margin.factor is None))[:, None], wide, own)
    return ranges


def voters_medians(query: Query, round: Round, part: int) -> Medians:
    """Of the round's voters, or of whoever decides where it has none."""
    node_index = query.node_index
    scale = node_index.schema.parts[part].amount_scale
    centres = positions_of(scale.codes((scale.median,))).repeat(len(query))
    of_all = Medians(centres, np.zeros(len(query)), np.ones(len(query), bool))
    if round.kind == MAJORITY.kind:
        return of_all
    own = _medians(query, round, part)
    if round.definition.falls_back:
        fell_back = query.round_votes(round.untrusting).fell_back[:, part]
        own = own.blended(fell_back, voters_medians(query, query.fallback, part)) if fell_back.any() else own
    if round.diffuses and node_index.has_late:
        late = node_index.values.sums(query.late_shares(round))[:, node_index.values.offsets[part]]
        own = own.blended(late, _medians(query, query.late_round(round), part))
    return own.blended(np.zeros(len(query)), of_all)


def guide_estimates(query: Query, part: int) -> Floats | None:
    """The guide gives an amount's position in place of the chance of its first value."""
    columns = np.flatnonzero(query.node_index.guided == query.node_index.values.offsets[part])
    return query.guide_chances()[:, columns[0]].astype(np.float64) if len(columns) else None


def _medians(query: Query, round: Round, part: int) -> Medians:
    part_group = query.node_index.part_group_of(part)
    poll = query.polls(round)[part_group.index]
    of_lists = medians_of(
        poll.ballots, poll.ballots.portions(round.k, poll.squared), part_group.parts.index(part)
    )
    return pooled(poll, of_lists, round.binders) if round.definition.pools_binders else of_lists


def _among_voters(
    query: Query, round: Round, round_votes: RoundVotes, part: int, decided: Ints, estimates: Floats
) -> Floats:
    node_index = query.node_index

    def within(voting: Round) -> Floats:
        poll = query.polls(voting)[node_index.part_group_of(part).index]
        binders = voting.binders if voting.definition.pools_binders else 1
        least, greatest = agreeing_range(
            poll, voting.k, binders, part, decided, node_index.values.is_category
        )
        return np.where(least <= greatest, estimates.clip(least, greatest), estimates)

    # Late experiences have no place in a map, so its voters' amounts would leave theirs out.
    own = within(query.late_round(round) if node_index.has_late else round)
    fell_back = round_votes.fell_back[:, part]
    return np.where(fell_back, within(query.fallback), own) if fell_back.any() and query.fallback.k else own

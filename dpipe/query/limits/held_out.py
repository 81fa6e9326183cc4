"""The confidence and the novelty under `where`, measured on the matching experiences.

The fit's own figures would not hold: among fewer experiences, voters are further away and less often right.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from dpipe.query.decider import Decider, decide_plainly
from dpipe.query.limits.excluding import LimitedOverlay
from dpipe.query.voting import Query
from dpipe.rounds.confidence import Calibration
from dpipe.rounds.novelty import FAR_MARGIN, Familiarity, percentiles_of
from dpipe.rounds.round import MAJORITY, NEAREST, Round
from dpipe.selection.calibrate import calibrate, conformal_margin
from dpipe.space.hashing import uniform
from dpipe.space.parts.scale import positions_of
from dpipe.space.points import Ints
from dpipe.version.empties import stored_empties, without_unused
from dpipe.version.record import Version
from dpipe_storage.tables import Member

HELD_OUT_ROWS = 1000


def plain_round(version: Version) -> Round:
    """The fit's best round in which only the voters have a say.

    The guide and a field have learned from every action, and a map lists each node's voters beforehand.
    """
    steps = version.evaluated.choice.steps
    if steps["served"] == MAJORITY:
        return MAJORITY
    rounds = [steps[name] for name in ("served", "weighted", "euclidean") if name in steps]
    for round in rounds:
        is_allowed = round.space == "weighted" or (
            round.space == "euclidean" and not version.has_given_distance
        )
        if is_allowed and round.definition.polls_nearest and not round.trust:
            return round
    return NEAREST


def measure(decider: Decider, overlay: LimitedOverlay, round: Round) -> tuple[Calibration, Familiarity]:
    """Decide a sample of the matching experiences, each with its own fold hidden."""
    node_index = decider.node_index
    values = node_index.values
    groups = node_index.part_groups[round.space]
    nodes, members = _sample(overlay)
    truth = members[:, Member.ACTION :]
    shares = np.zeros(truth.shape)
    leaders = np.zeros_like(truth)
    actions = np.zeros_like(truth)
    spreads = np.zeros((len(truth), len(values.amounts)))
    distances = np.zeros((len(truth), len(groups)))
    for rows, query in _asked(decider, overlay, round, nodes, members[:, Member.FOLD]):
        votes = query.round_votes(round).votes
        estimates = decide_plainly(query, round, decider.rule)
        shares[rows] = np.maximum.reduceat(votes.totals, values.offsets, axis=1)
        leaders[rows] = votes.winners()
        actions[rows] = estimates.actions
        spreads[rows] = estimates.spreads
        distances[rows] = query.distances(round.space)
    owners = [node_index.part_group_of(part).index for part in range(len(values.sizes))]
    known = (truth >= 0) & np.isfinite(distances[:, owners])
    errors = np.abs(positions_of(actions) - positions_of(truth))
    margins = tuple(
        conformal_margin(errors[known[:, part], part], spreads[known[:, part], place])
        for place, part in enumerate(values.amounts)
    )
    calibration = replace(calibrate(shares, leaders == values.of_actions(truth), known), margins=margins)
    measured = [distances[known[:, group.parts[0]], group.index] for group in groups]
    graph = node_index.graph
    usual = [max(np.quantile(each, 0.99) if len(each) else graph.reach, graph.spacing) for each in measured]
    return calibration, Familiarity(
        [FAR_MARGIN * each for each in usual], list(map(percentiles_of, measured))
    )


def _sample(overlay: LimitedOverlay) -> tuple[Ints, Ints]:
    """Plain nodes and their members. Lower folds go first, since each fold needs a search of its own."""
    stored = overlay.stored
    ranks = np.empty(0)
    sample = np.empty((0, 1 + Member.ACTION + len(stored.schema.parts)), np.int32)
    for shard in range(len(stored.nodes.shards)):
        rows, members = overlay.matching_in(shard)
        starts = stored.rows("member_starts").chunk(shard)
        nodes = stored.offsets[shard] + starts.searchsorted(rows, "right") - 1
        is_labelled = (members[:, Member.ACTION :] >= 0).any(axis=1)
        own = members[:, Member.FOLD] + uniform(stored.member_keys(shard)[rows])
        ranks = np.append(ranks, own[is_labelled])
        sample = np.vstack([sample, np.column_stack([nodes, members])[is_labelled]], dtype=np.int32)
        first = ranks.argsort(kind="stable")[:HELD_OUT_ROWS]
        ranks = ranks[first]
        sample = sample[first]
    return sample[:, 0], sample[:, 1:]


def _asked(
    decider: Decider, overlay: LimitedOverlay, round: Round, nodes: Ints, folds: Ints
) -> Iterator[tuple[Ints, Query]]:
    encoder = overlay.stored.encoder
    for fold in np.unique(folds).tolist():
        rows = np.flatnonzero(folds == fold)
        points = overlay.stored.take(nodes[rows])
        points = without_unused(encoder, points, stored_empties(encoder, points), decider.empty_as_value)
        # With a time column, the lower folds are this one's future.
        hidden = 1 << fold if overlay.schema.time is None else (2 << fold) - 1
        query = replace(decider.new_query(points), node_index=decider.node_index.seeing(~hidden))
        for batch in query.in_batches([round]):
            yield rows[batch.rows], batch

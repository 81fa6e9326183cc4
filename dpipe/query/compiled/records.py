"""One round of a version, as the compiled kernel takes it."""

import numpy as np

from dpipe.compiled.records import (
    NO_SLOT,
    ChunkRecord,
    DonorsRecord,
    MatchesRecord,
    PartGroupRecord,
    RoundRecord,
    VoteRecord,
)
from dpipe.compiled.shards import PinnedShards
from dpipe.compiled.space import distance_record, scale_record
from dpipe.query.confidence import LEAST_BOUND, widened
from dpipe.query.precedents import LISTED_COPIES, SHARE_DECIMALS
from dpipe.query.voting import FAMILIAR_VOTERS, depth
from dpipe.rounds.confidence import Calibration
from dpipe.rounds.novelty import Familiarity
from dpipe.rounds.round import Round
from dpipe.version.empties import DONORS
from dpipe.version.matches import ENOUGH_COPIES, GAP, ISOLATION, MOST_MATCHES, SURROUNDING
from dpipe.version.node_index import NodeIndex


def round_record(
    node_index: NodeIndex, round: Round, calibration: Calibration, familiarity: Familiarity
) -> RoundRecord:
    shards = node_index.pinned_shards
    assert shards is not None
    distance = node_index.geometry.learned.distance
    is_guided = round.space == "guided"
    has_guide = is_guided or bool(round.trust)
    avoids_retired = node_index.has_retired and (round.trust or round.definition.keeps_fitted_actions)
    # The two votes share these, since each reads the shards that the other's search has pinned.
    part_groups = _part_groups(node_index, round, familiarity)
    return RoundRecord(
        scale=scale_record(node_index.situations["weighted"].encoder),
        distance=None if round.space == "euclidean" or distance.is_plain else distance_record(distance),
        guide=node_index.placer.served.pinned if has_guide else None,
        projection=node_index.placer.projection if is_guided else np.empty((0, 0)),
        donors=_donors(node_index, shards) if has_guide else None,
        vote=_vote(node_index, round, part_groups),
        wide_vote=_vote(node_index, widened(round), part_groups),
        least_bound=LEAST_BOUND,
        familiar_voters=FAMILIAR_VOTERS,
        beside_retired=node_index.search("weighted", None).pinned if avoids_retired else None,
        edge_count=node_index.edge_count,
        matches=_matches(node_index, shards),
        calibration_shares=calibration.curves[0],
        calibration_chances=calibration.curves[1],
        part_weights=np.array([part.weight for part in node_index.schema.parts]),
        listed_copies=LISTED_COPIES,
        share_decimals=SHARE_DECIMALS,
    )


def _part_groups(node_index: NodeIndex, round: Round, familiarity: Familiarity) -> list[PartGroupRecord]:
    return [
        PartGroupRecord(
            np.array(group.parts),
            node_index.search(round.space, group.index).pinned,
            *familiarity.curves[group.index],
            familiarity.limits[group.index],
            familiarity.widths[group.index],
        )
        for group in node_index.part_groups[round.space]
    ]


def _vote(node_index: NodeIndex, round: Round, part_groups: list[PartGroupRecord]) -> VoteRecord:
    return VoteRecord(
        k=round.k,
        graded=round.graded,
        trust=round.trust,
        depth=depth(round),
        value_starts=np.append(node_index.values.offsets, node_index.values.count),
        prior=node_index.prior.totals[0],
        prior_turns=node_index.prior.turns[0],
        guided_values=node_index.guided,
        first_late=node_index.overlay.start if node_index.overlay and node_index.has_late else 0,
        part_groups=part_groups,
    )


def _donors(node_index: NodeIndex, shards: PinnedShards) -> DonorsRecord:
    plain = node_index.search("euclidean", None).pinned
    if node_index.geometry.learned.distance.is_plain:
        return DonorsRecord(DONORS, plain, plain, NO_SLOT, np.empty(0))
    nodes = node_index.plain_nodes
    first_slot = shards.reserve(len(nodes.offsets) - 1, lambda chunk: ChunkRecord(nodes.chunk(chunk)))
    return DonorsRecord(DONORS, node_index.search("weighted", None).pinned, plain, first_slot, nodes.offsets)


def _matches(node_index: NodeIndex, shards: PinnedShards) -> MatchesRecord:
    groups = node_index.part_groups["euclidean"] if node_index.has_late else []
    return MatchesRecord(
        rare_values=node_index.rare_values,
        twins=node_index.twins.record(shards),
        plain=node_index.search("euclidean", None).pinned,
        plain_groups=[node_index.search("euclidean", group.index).pinned for group in groups],
        squared_gap=GAP**2,
        squared_isolation=ISOLATION**2,
        most_matches=MOST_MATCHES,
        surrounding=SURROUNDING,
        enough_copies=ENOUGH_COPIES,
    )

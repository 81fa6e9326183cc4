"""Experiences that match a situation, and that a vote of k would wrongly overrule.

They are several times nearer to it than any other, and either they lie far from the rest or their action is
too rare to win a vote. Held-out rows cannot show this, since hiding one leaves nothing like it.
"""

import numpy as np

from dpipe.rounds.kinds import Space
from dpipe.rounds.poll import Poll
from dpipe.rounds.round import MATCH
from dpipe.rounds.votes import Votes
from dpipe.space.points import NO_NODE, Floats, Ints, Mask, Points, squared_distances
from dpipe.version.node_index import NodeIndex

# The next situation is over this many times as far as those that match.
GAP = 4.0
MOST_MATCHES = 4
# Matches lie far from the rest if the next situations are so many times as far from them as from each other.
ISOLATION = 2.0
SURROUNDING = 12
# So many copies of a situation have their say in a vote, and held-out rows have measured it.
ENOUGH_COPIES = 10


def worth_a_search(
    node_index: NodeIndex, points: Points, space: Space, found: list[tuple[Ints, Floats]], votes: Votes
) -> Mask:
    """From what a round has `found` already: whether a match is likely, and would change its answer."""
    # In a learned distance a match need not be the nearest voter, but it is likely to be among them.
    worth = np.asarray(votes.totals[:, node_index.rare_values].any(axis=1))
    twins = node_index.twins.find(points)
    for index, (nodes, squared) in enumerate(found):
        squared = squared[:, : MOST_MATCHES + 1]
        stands_out = (squared[:, 1:] > GAP**2 * squared[:, :-1]).any(axis=1)
        if stands_out.any():
            worth |= _is_telling(node_index, space, index, np.where(stands_out, nodes[:, 0], NO_NODE), votes)
        if twins.max(initial=NO_NODE) != NO_NODE:
            worth |= _is_telling(node_index, "euclidean", index, twins, votes)
    return worth


def match_polls(node_index: NodeIndex, points: Points, sought: Mask) -> list[Poll]:
    """For each part group, the matches of the plain points that are `sought`."""
    points = points[sought]
    part_groups = node_index.part_groups["euclidean"]
    # Situations with no known action count too: a label's unlabelled neighbours show that it is not alone.
    found = node_index.nearest("euclidean", None, points, SURROUNDING)
    for part_group in part_groups if node_index.has_late else ():
        found = node_index.with_late("euclidean", part_group.index, points, found)
    nodes, squared = found
    is_rare = np.zeros(len(points), bool)
    for part_group in part_groups:
        totals = part_group.ballots(nodes[:, :1], node_index.visible).count(MATCH.k).totals
        is_rare |= ((totals > 0) & node_index.rare_values[part_group.columns]).any(axis=1)

    counts = np.zeros(len(points), int)
    for count in range(MOST_MATCHES, 0, -1):
        last = squared[:, count - 1]
        beyond = squared[:, count]
        spread = _spread(node_index, points, nodes[:, count:])
        is_match = (beyond > GAP**2 * last) & (last <= spread) & np.isfinite(beyond)
        is_isolated = beyond > ISOLATION**2 * spread
        counts[is_match & (is_isolated | (is_rare & (count == 1)))] = count
    matches = np.full((len(sought), MOST_MATCHES), NO_NODE, np.int32)
    matches[sought] = np.where(np.arange(MOST_MATCHES) < counts[:, None], nodes[:, :MOST_MATCHES], NO_NODE)
    return [Poll.direct(part_group.ballots(matches, node_index.visible)) for part_group in part_groups]


def _is_telling(node_index: NodeIndex, space: Space, index: int, nodes: Ints, votes: Votes) -> Mask:
    """Whether each node has an action that is rare, or that lost the vote."""
    part_group = node_index.part_groups[space][index]
    ballots = part_group.ballots(nodes[:, None], node_index.visible)
    taken = part_group.values.of_actions(ballots.actions)
    columns = taken + node_index.values.offsets[part_group.parts]
    is_odd = (taken != votes.winners()[ballots.slots][:, part_group.parts]) | node_index.rare_values[columns]
    telling = np.zeros(len(nodes), bool)
    telling[ballots.slots[is_odd.any(axis=1)]] = True
    return telling & (ballots.known[:, 0] < ENOUGH_COPIES)


def _spread(node_index: NodeIndex, points: Points, nodes: Ints) -> Floats:
    """The median squared distance from each row's first node to its others, in the features that count."""
    others = nodes.shape[1] - 1
    stored = node_index.situations["euclidean"]
    rows = np.arange(len(points)).repeat(others)
    firsts = stored.take(nodes[:, 0].clip(min=0))
    firsts = Points(firsts.numbers, firsts.codes, firsts.costs, points.left_out)
    squared = squared_distances(firsts[rows], stored.take(nodes[:, 1:].ravel().clip(min=0)))
    is_found = nodes[:, 1:] != NO_NODE
    ordered = np.sort(np.where(is_found, squared.reshape(-1, others), np.inf), axis=1)
    spread: Floats = ordered[np.arange(len(points)), is_found.sum(axis=1) // 2]
    return spread

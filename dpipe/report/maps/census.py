"""Passes over a version's shards, one at a time: the graph's health, and a sample of rows to draw."""

from dataclasses import dataclass

import numpy as np

from dpipe.report import limits
from dpipe.space.hashing import uniform
from dpipe.space.points import Ints
from dpipe.version.membership import nodes_of_members
from dpipe.version.situations import Situations
from dpipe_storage.experiences.retired import Retired
from dpipe_storage.layout import Eigenpairs
from dpipe_storage.mapped import Rows
from dpipe_storage.tables import Member

SAMPLE_SALT = 7


@dataclass(frozen=True)
class Census:
    """Counts of experiences, but for `disputed`."""

    largest_component: int
    unmapped: int
    most_copies: int
    disputed: int  # situations whose copies took different actions
    # The largest components that have a map, largest first, with their sizes.
    mapped: dict[int, int]


@dataclass(frozen=True)
class Drawn:
    """Experiences in a random order, so that the first few are a sample too."""

    experiences: Ints
    nodes: Ints
    components: Ints
    actions: Ints


def take_census(situations: Situations, pairs: Eigenpairs) -> Census:
    sizes = np.zeros(pairs.components, np.int64)
    most_copies = 0
    disputed = 0
    for shard in range(len(situations.nodes.shards)):
        starts = situations.rows("member_starts").chunk(shard)
        np.add.at(sizes, _components(situations, pairs, shard), np.diff(starts))
        most_copies = max(most_copies, int(np.diff(starts).max()))
        actions = situations.rows("members").chunk(shard)[:, Member.ACTION :]
        # As unsigned, an unknown part is above every value.
        least = np.minimum.reduceat(actions.view(np.uint32), starts[:-1])
        disputed += int((least < np.maximum.reduceat(actions, starts[:-1])).any(axis=1).sum())
    mapped = sorted(pairs.leading, key=lambda label: -sizes[label])
    largest = {label: int(sizes[label]) for label in mapped[: limits.COMPONENTS]}
    return Census(int(sizes.max()), int(sizes.sum() - sizes[mapped].sum()), most_copies, disputed, largest)


def draw_sample(
    situations: Situations, pairs: Eigenpairs, components: list[int], retired: Retired, size: int
) -> Drawn:
    """From these components. Rows with an action get at least half of the places, if they can fill them."""
    # A row is its node, its component and its row of `members`.
    pools = [np.empty((0, 2 + Member.ACTION + len(situations.schema.parts)), np.int32)] * 2
    totals = [0, 0]
    for shard in range(len(situations.nodes.shards)):
        members = situations.rows("members").chunk(shard)
        nodes = nodes_of_members(situations.rows("member_starts").chunk(shard))
        labels = _components(situations, pairs, shard)[nodes]
        eligible = np.isin(labels, components) & ~retired.holds(members[:, Member.EXPERIENCE])
        is_known = (members[:, Member.ACTION :] >= 0).any(axis=1)
        for pool, kind in enumerate((is_known, ~is_known)):
            rows = np.flatnonzero(eligible & kind)
            totals[pool] += len(rows)
            rows = rows[_first_drawn(members[rows, Member.EXPERIENCE], size)]
            found = np.column_stack([nodes[rows] + situations.offsets[shard], labels[rows], members[rows]])
            joined = np.concatenate([pools[pool], found])
            pools[pool] = joined[_first_drawn(joined[:, 2 + Member.EXPERIENCE], size)]
    known = pools[0][: max(size // 2, -(-size * totals[0] // max(1, sum(totals))))]
    unknown = pools[1][: size - len(known)]
    turns = np.concatenate([np.linspace(0, 1, len(pool)) for pool in (known, unknown)])
    table = np.concatenate([known, unknown])[turns.argsort(kind="stable")]
    return Drawn(table[:, 2 + Member.EXPERIENCE], table[:, 0], table[:, 1], table[:, 2 + Member.ACTION :])


def _first_drawn(experiences: Ints, size: int) -> Ints:
    return uniform(experiences, SAMPLE_SALT).argsort()[:size]


def _components(situations: Situations, pairs: Eigenpairs, shard: int) -> Ints:
    labels = Rows.of_array(situations.store, f"{pairs.folder}/component")
    return labels.between(*situations.offsets[shard : shard + 2].tolist())

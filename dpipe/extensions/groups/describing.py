"""Describing the groups, from sums that the workers take a shard at a time."""

import operator
from collections.abc import Iterator
from functools import partial, reduce

import numpy as np

from dpipe.cluster.run import Run
from dpipe.extensions.groups.hierarchy import Cut, Group, depth_of
from dpipe.extensions.groups.partition import Split
from dpipe.extensions.groups.totals import Totals, add_up, ancestor_matrix, dimension_sums
from dpipe.extensions.groups.traits import GroupProfile, find_traits, usual_actions
from dpipe.rounds.votes import Values
from dpipe.space.points import Floats
from dpipe.version.membership import nodes_of_members
from dpipe.version.record import Fit
from dpipe.version.situations import Situations
from dpipe_storage.layout import Graph, Nodes, Shards
from dpipe_storage.store import Store
from dpipe_storage.tables import Member


def describe_groups(run: Run, fit: Fit, shards: Shards, splits: list[Split]) -> tuple[Group, ...]:
    """Describe every group, listing each before its children."""
    store = run.store
    cuts = {split.group: _cut(split) for split in splits}
    count = 2 * max(cuts, default=0) + 2
    # The graph's nodes may be in a learned distance, which cannot be converted to the user's units.
    plain = Situations(store, fit.schema, fit.plain_nodes)
    adding = partial(_add_up_shard, plain, fit.nodes, shards, count)
    totals = reduce(operator.add, run.each("describing groups", adding, range(len(plain.nodes.shards))))
    measuring = partial(_dimension_sums_in_shard, store, fit.graph, shards, count)
    sums = np.sum(run.each("measuring dimensions", measuring, range(len(fit.graph.shards))), axis=0)
    totals = totals.mixed(ancestry := ancestor_matrix(count))
    sums = ancestry @ sums

    def descend(number: int) -> Iterator[Group]:
        neighbors, logs = sums[number]
        own = _profile(totals, number)
        yield Group(
            number,
            depth_of(number),
            int(own.size),
            dimension=float(neighbors / logs) if logs > 1e-3 * neighbors else None,
            features=find_traits(plain.encoder, own, _profile(totals, number ^ 1)) if number > 1 else (),
            actions=usual_actions(fit.schema, totals.actions[[number]].toarray()[0]),
            cut=cuts.get(number),
        )
        for child in (2 * number, 2 * number + 1) if number in cuts else ():
            yield from descend(child)

    return tuple(descend(1))


def _cut(split: Split) -> Cut:
    if split.eigenvalue is None:
        return Cut("components", None, None, True)
    return Cut("eigenvector", split.eigenvalue, split.residual, split.converged)


def _profile(totals: Totals, group: int) -> GroupProfile:
    size = float(totals.sizes[group])
    means = totals.sums[group] / size
    variances = (totals.squares[group] / size - np.square(means)).clip(min=0)
    return GroupProfile(size, means, variances, totals.words[[group]].toarray()[0] / size)


def _add_up_shard(plain: Situations, nodes: Nodes, shards: Shards, count: int, shard: int) -> Totals:
    members = plain.rows("members").chunk(shard)
    in_graph = nodes.of_experiences(plain.store).take(members[:, Member.EXPERIENCE])
    return add_up(
        count,
        shards.rows(plain.store, "group").take(in_graph),
        nodes_of_members(plain.rows("member_starts").chunk(shard)),
        plain.shard(shard),
        [len(feature.words + feature.later_words) for feature in plain.encoder.coded],
        Values.of(plain.schema).of_actions(members[:, Member.ACTION :]),
        [len(part.values) for part in plain.schema.parts],
    )


def _dimension_sums_in_shard(store: Store, graph: Graph, shards: Shards, count: int, shard: int) -> Floats:
    groups = shards.rows(store, "group").between(*graph.shards.offsets[shard : shard + 2])
    names = ("starts", "squared_distances", "radius")
    return dimension_sums(count, groups, *(graph.shards.rows(store, name).chunk(shard) for name in names))

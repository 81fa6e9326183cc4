"""Random experiences from all the shards. The same ones are drawn however the rows are ordered or sharded."""

from functools import partial

import numpy as np

from dpipe.cluster.run import Run
from dpipe.learn.sample import Sample
from dpipe.space.hashing import uniform
from dpipe.space.points import Floats
from dpipe.version.situations import Situations
from dpipe_storage.tables import Member


def draw(
    run: Run, situations: Situations, shares: Floats, salt: int, *, labelled: bool = True, start: int = 0
) -> Sample:
    """Each fold's share of the experiences from `start` on, or of those that can be scored."""
    task = partial(draw_shard, situations, shares, run.seed + salt, labelled, start)
    return Sample.join(run.each("drawing rows", task, range(len(situations.nodes.shards))))


def draw_shard(
    situations: Situations, shares: Floats, salt: int, labelled: bool, start: int, shard: int
) -> Sample:
    members = situations.rows("members").chunk(shard)
    draws = uniform(situations.member_keys(shard), salt)
    rows = np.flatnonzero(
        (draws < shares[members[:, Member.FOLD]]) & (members[:, Member.EXPERIENCE] >= start)
    )
    if labelled:
        rows = rows[
            (members[rows, Member.ACTION :] >= 0)
            @ np.array([part.weight for part in situations.schema.parts])
            > 0
        ]
    members = members[rows]
    nodes = situations.rows("member_starts").chunk(shard).searchsorted(rows, "right") - 1
    return Sample(
        points=situations.shard(shard)[nodes],
        experiences=members[:, Member.EXPERIENCE],
        draws=draws[rows],
        units=members[:, Member.UNIT],
        folds=members[:, Member.FOLD],
        actions=members[:, Member.ACTION :],
        weights=situations.rows("weights").chunk(shard)[rows],
    )

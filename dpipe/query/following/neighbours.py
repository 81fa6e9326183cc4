"""The experiences around one situation whose actions are known."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from dpipe.space.encoder import Encoder
from dpipe.space.points import Floats, Ints, Points
from dpipe.version.empties import stored_empties
from dpipe.version.node_index import NodeIndex
from dpipe.version.part_group import PartGroup


@dataclass(frozen=True)
class Neighbours:
    """The nearest come first. One experience stands for its copies with the same action and fold."""

    experiences: Ints
    copies: Floats
    actions: dict[int, Ints]  # for each part of one group, the values that are voted on
    cells: dict[str, Floats]  # for each feature, neighbour × its columns of a plain point, or NaN if empty

    @classmethod
    def at(cls, node_index: NodeIndex, part_group: PartGroup, nodes: Ints) -> Self:
        ballots = part_group.ballots(nodes[None])
        encoder = node_index.situations["euclidean"].encoder
        points = node_index.points_of("euclidean", ballots.firsts)
        cells = by_feature(encoder, points)
        for feature, is_empty in zip(encoder.schema.features, stored_empties(encoder, points).T, strict=True):
            cells[feature.name][is_empty] = np.nan
        actions = dict(zip(part_group.parts, part_group.values.of_actions(ballots.actions).T, strict=True))
        return cls(ballots.firsts, ballots.weights.astype(np.float64), actions, cells)

    def __getitem__(self, rows: Ints) -> "Neighbours":
        return Neighbours(
            self.experiences[rows],
            self.copies[rows],
            {part: values[rows] for part, values in self.actions.items()},
            {name: columns[rows] for name, columns in self.cells.items()},
        )


def by_feature(encoder: Encoder, points: Points) -> dict[str, Floats]:
    columns = np.hstack([points.numbers, points.codes], dtype=np.float64)
    names = (feature.name for feature in encoder.features)
    return dict(zip(names, np.split(columns, encoder.starts[1:], axis=1), strict=True))

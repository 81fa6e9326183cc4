"""The record of a version's groups. Group 1 holds everything, and group g is cut into 2g and 2g + 1."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from dpipe.space.points import Floats, Ints
from dpipe_storage.attachments import attached
from dpipe_storage.layout import Shards
from dpipe_storage.state import State
from dpipe_storage.store import Store

KIND = "groups"
# The smoothed functions are stored this many to an array.
HAAR_COLUMNS = 16


@dataclass(frozen=True)
class Trait:
    """How a feature sets a group apart from its sibling, in the user's units and words."""

    feature: str
    here: str
    sibling: str
    strength: float  # the share of the feature's variance between the two groups, at equal sizes


@dataclass(frozen=True)
class Usual:
    """A part's most common value, and its share of the group's experiences in which the part is known."""

    part: str
    value: str
    share: float
    known: int


@dataclass(frozen=True)
class Cut:
    by: Literal["eigenvector", "components"]
    eigenvalue: float | None
    residual: float | None
    converged: bool


@dataclass(frozen=True)
class Group:
    number: int
    depth: int
    size: int  # experiences
    dimension: float | None
    features: tuple[Trait, ...]
    actions: tuple[Usual, ...]
    cut: Cut | None  # None if it has no children


@dataclass(frozen=True)
class Hierarchy:
    epsilon: float
    depth: int
    min_size: int
    smoothing: int
    shards: Shards  # of the arrays `group` and `haar=…`, by node
    groups: tuple[Group, ...]  # each before its children

    @property
    def cuts(self) -> list[int]:
        """The groups that have a Haar function, in the order of its columns."""
        return sorted(group.number for group in self.groups if group.cut)


def read_hierarchy(store: Store, state: State, version: int) -> Hierarchy | None:
    return attached(store, state, version, KIND, Hierarchy)


def depth_of(group: int) -> int:
    return group.bit_length() - 1


def ancestors(groups: Ints, depth: int) -> Ints:
    """Return each group's ancestor at this depth, or the group itself if it is no deeper."""
    above: Ints = groups >> np.maximum(np.frexp(groups)[1] - 1 - depth, 0)
    return above


def haar_function(leaves: Ints, group: int, sizes: tuple[int, int]) -> Floats:
    """Return the function that is constant on each child and 0 elsewhere, with sum 0 and norm 1."""
    first, second = sizes
    children = ancestors(leaves, depth_of(group) + 1)
    height = math.sqrt(first * second / (first + second))
    return np.select([children == 2 * group, children == 2 * group + 1], [height / first, -height / second])

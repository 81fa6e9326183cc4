"""A decision, and the precedents behind it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from dpipe.query.decider import Decider, Outcome
from dpipe.space.points import Points, squared_distances
from storage.batches import Experiences

# One situation may have been stored a million times. All its copies vote, but only the first are listed.
LISTED_COPIES = 100


@dataclass(frozen=True)
class Precedent:
    """A stored experience that voted."""

    values: dict[str, object]  # every column, as it was typed
    experience: int  # its place in the order added, from 0: its row in a map
    source: str
    row: int  # counted from 1, without the header
    share: float  # of the vote
    distance: float  # from the situation, in the original space


@dataclass(frozen=True)
class Decision:
    action: dict[str, object]
    confidence: dict[str, float]
    version: int
    round: str
    # Whether the situation is far from every experience with a known action.
    unfamiliar: bool
    # The features that were empty, or had a word that no experience has.
    unused: tuple[str, ...]
    _load_precedents: Callable[[], list[Precedent]] = field(repr=False, compare=False)

    @cached_property
    def precedents(self) -> list[Precedent]:
        """The experiences that voted, largest share first. They are read when first asked for."""
        return self._load_precedents()

    def __getstate__(self) -> dict[str, object]:
        # Another process gets the precedents themselves, not the open store behind them.
        return vars(self) | {"precedents": self.precedents, "_load_precedents": None}


def load_precedents(
    decider: Decider, stored: Experiences, situation: Points, outcome: Outcome
) -> list[Precedent]:
    shares: dict[int, float] = {}
    distances: dict[int, float] = {}
    for electorate in decider.electorates:
        deciding = outcome.deciding(electorate.index, 0)
        voted, weights = deciding.polls[electorate.index].voters(
            0, deciding.round.k, deciding.round.binders or 1
        )
        nodes, repeats = np.unique(voted, return_inverse=True)
        places, experiences = electorate.members(nodes)
        weight = sum(decider.version.schema.parts[part].weight for part in electorate.parts)
        each = weight * np.bincount(repeats, weights) / np.bincount(places)
        squared = squared_distances(situation[np.zeros_like(nodes)], decider.situations.take(nodes))
        listed = np.arange(len(places)) - places.searchsorted(places) < LISTED_COPIES
        for place, experience in zip(places[listed].tolist(), experiences[listed].tolist(), strict=True):
            shares[experience] = shares.get(experience, 0.0) + float(each[place])
            distances[experience] = float(squared[place]) ** 0.5

    order = sorted(shares, key=lambda e: (-round(shares[e], 12), distances[e], e))
    sources, rows = stored.source(np.array(order))
    return [
        Precedent(values, experience, source, int(row), shares[experience], distances[experience])
        for experience, values, source, row in zip(
            order, stored.take(np.array(order)), sources, rows, strict=True
        )
    ]

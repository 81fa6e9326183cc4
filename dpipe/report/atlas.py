"""A sample of experiences with their places in one ε's maps, and the colour of each one's action."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from dpipe.errors import counted
from dpipe.query.coordinates import level_scale
from dpipe.query.islands import find_islands
from dpipe.report import limits
from dpipe.report.census import Drawn
from dpipe.space.points import Floats, Ints, Mask
from dpipe.space.schema import Part, Schema
from dpipe_storage.layout import Eigenpairs
from dpipe_storage.mapped import Rows
from dpipe_storage.store import Store

# Values differ in shape as well as in colour, for colour-blind readers and for print.
DISC = "M-3.2 0a3.2 3.2 0 1 0 6.4 0a3.2 3.2 0 1 0-6.4 0"
SHAPES = (DISC, "M-2.8-2.8h5.6v5.6h-5.6z", "M0-4 3.8 2.8H-3.8z", "M0-4 4 0 0 4-4 0z", "M0 4 3.8-2.8H-3.8z")
SPECK = "M-1.6 0a1.6 1.6 0 1 0 3.2 0a1.6 1.6 0 1 0-3.2 0"


@dataclass(frozen=True)
class Symbol:
    name: str
    style: str
    shape: str


@dataclass(frozen=True)
class Colouring:
    name: str  # of the part
    legend: list[Symbol]
    symbols: Ints  # for each drawn experience, its place in the legend


@dataclass(frozen=True)
class Atlas:
    pairs: Eigenpairs
    drawn: Drawn
    psi: Floats
    colourings: list[Colouring]  # for the first parts
    isolating: Mask  # component × coordinate: whether it only singles out a few rows

    def scale(self, component: int, level: int) -> Floats:
        return level_scale(np.array(self.pairs.eigenvalues), self.pairs.leading[component], level)

    def variety(self, component: int) -> int:
        """How many of a component's rows are outside its commonest colour."""
        counts = np.bincount(self.colourings[0].symbols[self.drawn.components == component])
        return int(counts.sum() - counts.max())

    def coordinates_of(self, component: int) -> Ints:
        """An eigenvector of another component is 0 on this one. Those that show its shape come first."""
        own = np.flatnonzero(self.psi[self.drawn.components == component].any(axis=0))
        order: Ints = self.isolating[component, own].argsort(kind="stable")
        return own[order]


def make_atlas(store: Store, schema: Schema, pairs: Eigenpairs, drawn: Drawn) -> Atlas:
    psi = Rows.of_array(store, f"{pairs.folder}/psi").take(drawn.nodes)
    colourings = [_colour(part, drawn.actions[:, i]) for i, part in enumerate(schema.parts[: limits.PARTS])]
    return Atlas(pairs, drawn, psi, colourings, find_islands(store, pairs).isolating)


def _colour(part: Part, codes: Ints) -> Colouring:
    counts = Counter(codes[codes >= 0].tolist())
    shown = sorted((code for code, _ in counts.most_common(limits.VALUES)), key=part.values.__getitem__)
    legend = [
        Symbol(limits.clipped(part.values[code]), f"value{place}", SHAPES[place % len(SHAPES)])
        for place, code in enumerate(shown)
    ]
    places, other = {code: place for place, code in enumerate(shown)}, len(legend)
    if len(counts) > len(shown):
        legend.append(Symbol(counted(len(counts) - len(shown), "other value"), "other", DISC))
    if (codes < 0).any():
        places |= dict.fromkeys(codes[codes < 0].tolist(), len(legend))
        legend.append(Symbol("action not known", "unknown", SPECK))
    symbols = np.array([places.get(code, other) for code in codes.tolist()])
    return Colouring(limits.clipped(part.name), legend, symbols)
